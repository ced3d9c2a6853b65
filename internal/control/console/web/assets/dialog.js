// What the dialogs share: each opening is a Visit, which may start a job and take it back.

import { get, post, Refusal } from "./api.js";
import { $, fill, h, notice } from "./dom.js";
import { explain } from "./explain.js";

// acted fires "change" after every action, so that its effect is shown at once.
export const acted = new EventTarget();
const changed = () => acted.dispatchEvent(new Event("change"));

const describeFailure = (error) => (error instanceof Refusal ? explain(error.message) : `The proxy did not answer (${error.message}), so it may or may not have acted.`);

// Visit is one opening of a dialog. An answer that comes after its end must not touch the next.
export class Visit {
  static #latest;
  #dialog;

  constructor(dialog) {
    Visit.#latest = this;
    this.#dialog = dialog;
    dialog.showModal();
  }

  get ended() {
    return Visit.#latest !== this || !this.#dialog.open;
  }

  // act closes the dialog once action has succeeded. A failure is shown in the element
  // report, or at the top of the page if the dialog has been closed meanwhile.
  async act(action, report) {
    try {
      await action(this);
      if (!this.ended) this.#dialog.close();
    } catch (error) {
      const dismiss = h("button.small", { onclick: () => fill($("failure")) }, "Dismiss");
      if (this.ended) fill($("failure"), notice("bad", h("span", describeFailure(error)), dismiss));
      else fill(report, notice("bad", describeFailure(error)));
    }
    changed();
  }

  // startJob returns when the job has started, or with toItsEnd when it has succeeded. If the dialog
  // is cancelled before that, the job is aborted. Dropping the request instead would leave
  // open whether the proxy had taken it.
  async startJob(path, request, { toItsEnd = false } = {}) {
    const { pool, job } = await post(path, request);
    if (!job) throw new Refusal("Nothing needs to move any more.");
    changed();
    while (toItsEnd && !this.ended) {
      const { outcome } = await get("job", { pool, id: job }); // It waits a moment for the end.
      if (outcome?.problem) throw new Refusal(`It has failed: ${outcome.problem}`);
      if (outcome) return;
    }
    if (!this.ended) return;
    await post("abort", { pool, job }).catch((error) => {
      throw error instanceof Refusal ? new Refusal(`It could not be cancelled: ${error.message}`) : error;
    });
  }
}

// confirm asks before it runs action, and shows the text working meanwhile.
export function confirm({ title, text, verb, working, action }) {
  fill($("confirm-title"), title);
  fill($("confirm-text"), text);
  fill($("confirm-report"));
  const yes = $("confirm-yes");
  fill(yes, verb);
  yes.disabled = false;
  const visit = new Visit($("confirm"));
  yes.onclick = () => {
    yes.disabled = true; // It stays so: a second try starts from what the page then shows.
    fill($("confirm-report"), working && h("p.note", working));
    visit.act(action, $("confirm-report"));
  };
}
