// The actions that need only a yes. Those that are previewed first are in planner.js.

import { post } from "./api.js";
import { confirm } from "./dialog.js";
import { bytes } from "./format.js";

export const switchOver = (pool, shard, replica) => confirm({
  title: `Switch shard ${shard.name} over?`,
  text: `${replica.address} becomes its primary, and ${shard.address} a replica. Its commands wait while the replica catches up; no write is lost.`,
  verb: "Switch over",
  working: "Switching over…",
  action: (visit) => visit.startJob("switchover", { pool, shard: shard.name, address: replica.address }, { toItsEnd: true }),
});

export const abort = (pool, job) => confirm({
  title: `Abort “${job.description}”?`,
  text: "A move that is not yet committed is undone: its copies are deleted, and every key stays where it was.",
  verb: "Abort",
  action: () => post("abort", { pool, job: job.id }),
});

export const runAdvice = (pool, plan) => confirm({
  title: "Run the advised plan?",
  text: `About ${bytes(plan.bytes)} moves to other shards. The plan is worked out again at the start. Plain commands see a short pause and no error.`,
  verb: "Move the keys",
  working: "Starting…",
  action: (visit) => visit.startJob("move", { pool, rebalance: { advised: true } }),
});
