// What balancing makes of the pool, and the plan that it advises.

import { runAdvice } from "./actions.js";
import { $, badge, fill, grid, h, note } from "./dom.js";
import { explain } from "./explain.js";
import { bytes, count } from "./format.js";

export const VERDICT_TONES = { even: "good", advised: "warn", moving: "calm", waiting: "calm", stuck: "bad" };

export function showBalance(pool, { balance }) {
  $("balancing").hidden = !balance;
  if (!balance) return;
  const { mode, verdict, reason, plan } = balance;
  fill($("balance-mode"), `mode ${mode}`);
  $("run-advice").hidden = !plan;
  $("run-advice").onclick = () => runAdvice(pool, plan);
  fill($("balance"),
    h("p", badge(VERDICT_TONES[verdict], verdict), " ", explain(reason)),
    plan && [
      grid([
        ["Shard", (s) => s.shard, "name"],
        ["Requests/s", (s) => count(s.load_before), "number"],
        ["Requests/s after", (s) => count(s.load_after), "number"],
        ["Memory", (s) => bytes(s.bytes_before), "number"],
        ["Memory after", (s) => bytes(s.bytes_after), "number"],
      ], plan.shards.filter((s) => s.load_before !== s.load_after || s.bytes_before !== s.bytes_after)),
      note(`About ${bytes(plan.bytes)} would move.`),
    ]);
}
