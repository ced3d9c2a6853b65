// What an operator can do. Each action is confirmed in a dialog, which also shows a refusal.

import { get, post, Refusal } from "./api.js";
import { $, fill, grid, h, note, notice } from "./dom.js";
import { bytes, count, percent, plural } from "./format.js";

const SCAN_POLL_MS = 1000;

// acted fires "change" after every action, so that its effect is shown at once.
export const acted = new EventTarget();
const changed = () => acted.dispatchEvent(new Event("change"));

const failureOf = (error) => notice("bad", error instanceof Refusal ? error.message : `No answer came, so it may or may not have begun (${error.message}).`);

function confirm({ title, text, verb, action }) {
  fill($("confirm-title"), title);
  fill($("confirm-text"), text);
  fill($("confirm-failure"));
  const yes = $("confirm-yes");
  fill(yes, verb);
  yes.disabled = false;
  yes.onclick = async () => {
    yes.disabled = true; // It stays so: a second try starts from what the page then shows.
    try {
      await action();
      $("confirm").close();
    } catch (error) {
      fill($("confirm-failure"), failureOf(error));
    }
    changed();
  };
  $("confirm").showModal();
}

export const switchOver = (pool, shard, replica) => confirm({
  title: `Switch shard ${shard.name} over?`,
  text: `${replica.address} becomes its primary, and ${shard.address} a replica. Its commands wait while the replica catches up; no write is lost.`,
  verb: "Switch over",
  action: () => post("switchover", { pool, shard: shard.name, address: replica.address }),
});

export const abort = (pool, job) => confirm({
  title: `Abort “${job.description}”?`,
  text: "A move that is not yet committed is undone: its copies are deleted, and every key stays where it was.",
  verb: "Abort",
  async action() {
    // The API aborts whatever runs, and this dialog may have been open for long.
    if ((await get("jobs", { pool })).running?.id !== job.id) throw new Refusal("That job has ended meanwhile.");
    await post("abort", { pool });
  },
});

export const runAdvice = (pool, plan) => confirm({
  title: "Run the advised plan?",
  text: `About ${bytes(plan.bytes)} moves to other shards. The plan is worked out again at the start. Plain commands see a short pause and no error.`,
  verb: "Move the keys",
  async action() {
    if (!(await post("move", { pool, rebalance: { advised: true } })).job) throw new Refusal("Nothing needs to move any more.");
  },
});

export function planRebalance(pool) {
  const form = $("plan-form");
  const start = $("plan-start");
  let previewing = new AbortController();
  const request = () => ({
    pool,
    rebalance: { by: form.elements.by.value },
    bytes_per_second: Math.ceil(form.elements.bandwidth.value * 2 ** 20),
  });
  const dropPlan = (...instead) => {
    previewing.abort();
    previewing = new AbortController();
    start.disabled = true;
    fill($("plan"), instead);
  };
  form.querySelector("fieldset").onchange = $("planner").onclose = () => dropPlan();
  $("plan-cancel").onclick = () => $("planner").close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    dropPlan(note("Working out the plan…"));
    const { signal } = previewing;
    try {
      const { plan } = await post("move", { ...request(), dry_run: true }, signal);
      fill($("plan"), describePlan(plan, form.elements.by.value));
      start.disabled = plan.moved === 0 || Boolean(plan.refusal);
    } catch (error) {
      if (!signal.aborted) dropPlan(notice("bad", error.message));
    }
  };
  start.onclick = async () => {
    if (!form.reportValidity()) return;
    dropPlan(note("Starting…"));
    try {
      if ((await post("move", request())).job) $("planner").close();
      else dropPlan(notice("good", "Nothing needs to move any more."));
    } catch (error) {
      dropPlan(failureOf(error));
    }
    changed();
  };
  $("planner").showModal();
}

function describePlan({ moved, estimated, keys, bytes: size, shares, warnings = [], refusal }, by) {
  if (moved === 0) return notice("good", "The shards are as even as they can be. Nothing needs to move.");
  return [
    h("p", h("b", `${estimated ? "At a guess, " : ""}${percent(moved)} of the ${by === "partitions" ? "pool" : by} moves`), keys > 0 && `: about ${count(keys)} keys, ${bytes(size)}`),
    grid([["Shard", (s) => s.shard, "name"], ["Before", (s) => percent(s.before), "number"], ["After", (s) => percent(s.after), "number"]], shares),
    warnings.map((warning) => notice("warn", warning)),
    refusal ? notice("bad", `It would be refused: ${refusal}`) : note("The plan is worked out again at the start. Plain commands see a short pause and no error."),
  ];
}

// BigKeyScan runs when asked, for as long as its request: closing the tab ends it.
export class BigKeyScan {
  keys = [];
  news = "Seen in traffic. A scan looks at every key.";
  #running = null;

  constructor(pool, onNews) {
    this.pool = pool;
    this.onNews = onNews;
  }

  toggle() {
    if (this.#running) return this.#running.abort();
    confirm({
      title: "Scan every shard for big keys?",
      text: "It asks each shard for the size of every key, which adds to its load until it is done. You can stop it at any time.",
      verb: "Scan",
      action: () => void this.#run(),
    });
  }

  #tell(news) {
    this.news = news;
    fill($("scan"), this.#running ? "Stop the scan" : "Scan…");
    this.onNews();
  }

  async #run() {
    const running = (this.#running = new AbortController());
    this.#tell("Scanning…");
    const watcher = setInterval(async () => {
      const progress = await get("bigkeys").catch(() => null); // The scan's own request reports a failure.
      if (progress && this.#running === running) this.#tell(`Scanning: ${count(progress.scanned)} of ${count(progress.total)} keys`);
    }, SCAN_POLL_MS);
    const news = await post("bigkeys", { pool: this.pool }, running.signal).then(({ keys, scanned, found }) => {
      this.keys = keys;
      return `A scan of ${plural(scanned, "key")} found ${plural(found, "big one")}.`;
    }, (error) => (running.signal.aborted ? "The scan was stopped." : `The scan failed: ${error.message}`));
    clearInterval(watcher);
    this.#running = null;
    this.#tell(news);
  }
}
