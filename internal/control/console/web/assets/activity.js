// What has happened and who is connected: the job, events, the slow log, what crosses shards, and clients.

import { abort } from "./actions.js";
import { VERDICT_TONES } from "./balance.js";
import { $, badge, fill, grid, h, key, listing, note, notice } from "./dom.js";
import { explain } from "./explain.js";
import { bytes, clock, count, duration, plural, whole } from "./format.js";
import { nameOf } from "./keys.js";

const MOVES = ["add", "remove", "rebalance", "split", "merge", "reshard", "route"];
const MOVE_PHASES = ["checking", "copying", "holding", "sweeping"];

function describeOutcome({ description, problem, started, ended, keys, bytes: size, held_ns }) {
  return `${description}: ${problem ? explain(problem) : [
    `done in ${duration((new Date(ended) - new Date(started)) / 1000)}`,
    keys > 0 && `${plural(keys, "key")}, ${bytes(size)} sent`,
    held_ns && `clients held for ${duration(held_ns / 1e9)}`,
  ].filter(Boolean).join(", ")}`;
}

let dismissed; // the ID of the latest job whose outcome is old news

export function showJob(pool, jobs) {
  const { running } = jobs;
  const outcome = jobs.outcomes.at(-1);
  dismissed ??= outcome?.job ?? 0;
  const dismiss = () => {
    dismissed = outcome.job;
    showJob(pool, jobs);
  };
  fill($("job"), running ? runningJob(pool, running) : outcome && outcome.job !== dismissed
    && notice(outcome.problem ? "warn" : "good", h("span", { role: "status" }, describeOutcome(outcome)), h("button.small", { onclick: dismiss }, "Dismiss")));
}

function runningJob(pool, job) {
  const { stage, keys, total_keys, bytes: size, total_bytes, lag_bytes } = job.progress;
  const done = total_keys > 0 ? keys / total_keys : total_bytes > 0 ? size / total_bytes : undefined;
  const phases = MOVES.includes(job.kind) && MOVE_PHASES.includes(job.phase) ? MOVE_PHASES : [job.phase];
  const final = job.abort_asked || job.phase === "sweeping" || job.phase === "undoing";
  return h("section.running",
    h("header",
      h("h2", job.description, h("small", ` since ${clock(job.started)}`)),
      h("button", { id: "abort", disabled: final, onclick: () => abort(pool, job) }, job.abort_asked ? "Aborting" : "Abort…")),
    h("progress", { value: done, "aria-label": "Progress" }),
    h("div.steps",
      h("ol", phases.map((phase) => h("li", { "aria-current": phase === job.phase && "step" }, phase))),
      h("span.quiet", [
        stage !== job.phase && stage,
        keys > 0 && `${whole(keys)}${total_keys > 0 ? ` of about ${whole(total_keys)}` : ""} keys`,
        size > 0 && `${bytes(size)} sent`,
        lag_bytes > 0 && `${bytes(lag_bytes)} behind`,
      ].filter(Boolean).join(" · "))));
}

export function showEvents({ events = [], balance }, { outcomes }, { hot, history }) {
  const all = [
    ...events.map((e) => [e.time, e.kind === "switchover" ? "good" : "bad", e.kind, `shard ${e.shard}: ${e.from === e.to ? e.to : `${e.from} → ${e.to}`}`, e.reason && `; ${explain(e.reason)}`]),
    ...(balance?.decisions ?? []).map((d) => [d.time, VERDICT_TONES[d.verdict], "balance", `${d.verdict}: ${explain(d.reason)}`]),
    ...outcomes.map((o) => [o.ended, o.problem ? "warn" : "good", "job", describeOutcome(o)]),
    ...[...hot, ...history].filter((k) => k.since).map((k) => [k.since, "warn", "hot", nameOf(k), ` on ${k.shard}`]),
    ...history.map((k) => [k.until, "calm", "cooled", nameOf(k), ` after a peak of ${count(k.peak_requests_per_second)}/s`]),
  ];
  listing($("events"), {
    items: all.sort(([a], [b]) => new Date(b) - new Date(a)),
    empty: "No failover, job or hot key so far.",
    draw: (shown) => h("ol.events", shown.map(([time, tone, kind, ...text]) => h("li", h("time.quiet", clock(time)), badge(tone, kind), h("span", text)))),
  });
}

export function showSlowLog({ commands }) {
  listing($("slow"), {
    items: commands,
    empty: "No command has been slow.",
    draw: (shown) => grid([
      ["Time", (c) => clock(c.time), "quiet"],
      ["Took", (c) => duration(c.seconds), "number"],
      ["Command", (c) => c.words.map((word) => [key(word), " "]), "text"],
      ["Client", (c) => `${c.client_name} ${c.client_address}`, "address.quiet"],
    ], shown),
  });
}

export function showCrossings({ crossings }) {
  listing($("crossings"), {
    items: crossings,
    empty: "No script or transaction has crossed shards.",
    draw: (shown) => grid([
      ["Script or transaction", (c) => key(c.name), "text"],
      ["A second", (c) => count(c.per_second), "number"],
      ["Mean", (c) => duration(c.seconds), "number"],
      ["Top client", (c) => c.top_client, "address.quiet"],
      ["To keep it on one shard", (c) => (c.pin ? h("code", c.pin) : "No route would."), "text"],
    ], shown),
  });
}

export function showClients({ total, clients }) {
  fill($("client-count"), whole(total));
  listing($("clients"), {
    items: clients,
    empty: "No client is connected.",
    footer: total > clients.length && note(`The ${clients.length} with the most bytes buffered, then the oldest. CLIENT LIST has them all.`),
    draw: (shown) => grid([
      ["Address", (c) => c.address],
      ["Name", (c) => c.name, "name"],
      ["Library", (c) => c.library, "name.quiet"],
      ["Last command", (c) => [c.last_command, " ", c.blocked && badge("calm", "blocked"), c.subscribed && badge("calm", "subscribed")]],
      ["Buffered", (c) => bytes(c.buffered_bytes), "number"],
      ["Idle", (c) => duration(c.idle_seconds), "number"],
      ["Age", (c) => duration(c.age_seconds), "number"],
      ["ID", (c) => c.id, "number.quiet"],
    ], shown),
  });
}
