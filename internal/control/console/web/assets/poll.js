import { Refusal, Silence } from "./api.js";
import { $, fill, notice } from "./dom.js";
import { explain } from "./explain.js";
import { clock } from "./format.js";

const RETRY_MS = 2000;

const failures = new Map(); // by polling step
let answeredAt = null;

// poll runs step again and again, one at a time and only while the tab can be seen.
// pauseMs() is the time between two. Calling the result cuts a pause short.
export function poll(step, pauseMs) {
  let hurried = false;
  let wake = () => {};
  const hurry = () => {
    hurried = true;
    wake();
  };
  document.addEventListener("visibilitychange", hurry);
  (async () => {
    for (;;) {
      hurried = false;
      if (!document.hidden) await attempt(step);
      if (hurried) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, failures.has(step) ? RETRY_MS : pauseMs());
      });
    }
  })();
  return hurry;
}

// persist runs step until it has succeeded once.
export async function persist(step) {
  while (!await attempt(step)) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
}

async function attempt(step) {
  try {
    await step();
    failures.delete(step);
    if (failures.size === 0) answeredAt = Date.now();
  } catch (error) {
    failures.set(step, error);
    if (!(error instanceof Refusal || error instanceof Silence)) reportError(error);
  }
  const [error] = failures.values();
  document.body.classList.toggle("stale", Boolean(error));
  fill($("silence"), error && notice("bad", describe(error), answeredAt && ` What is shown is from ${clock(answeredAt)}.`, " Trying again."));
  return !failures.has(step);
}

function describe(error) {
  if (error instanceof Refusal) return `The proxy refuses: ${explain(error.message)}.`;
  if (error instanceof Silence) return `The proxy does not answer: ${error.message}.`;
  return "The console cannot show the proxy's answer. If the proxy has been upgraded, reload the page.";
}
