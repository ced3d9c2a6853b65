// The pool as a whole: what is wrong with it, its shards, and its proxies.

import { switchOver } from "./actions.js";
import { $, badge, fill, grid, h, listing, notice } from "./dom.js";
import { explain } from "./explain.js";
import { bytes, count, plural, whole } from "./format.js";

const FEW_SHARDS = 12;
const FEW_PROBLEMS = 3;

const describeDifference = ({ id }, { setting, here, there }) =>
  (here === there ? `Proxy ${id} differs from this one in ${setting}.` : `Proxy ${id} has ${setting}: ${there}, and this one ${here}.`);

function transactionProblems({ obstacle, off, joining, disconnected = [], dead = [], unfinished = [], unsettled = [], problems = [] } = {}, shards, prefix = "") {
  return [
    joining && ["bad", `Commands wait for ${joining}.`],
    ...unsettled.map((name) => ["bad", `Shard ${name} is not served until its records of transactions have been read.`]),
    ...unfinished.map((u) => ["bad", `A transaction of proxy ${u.proxy} waits for shard ${u.waiting.join(", ")}.`]),
    obstacle && !off && shards.length > 1 && ["warn", `No transactions across shards: ${obstacle}`],
    ...disconnected.map((p) => ["warn", `Proxy ${p.proxy} is not heard: ${p.problem ?? "it is silent"}`]),
    ...dead.map((id) => ["warn", `The recovery of proxy ${id} is not complete.`]),
    ...problems.map((problem) => ["warn", `A recovery has failed: ${problem}`]),
  ].filter(Boolean).map(([level, text]) => [level, prefix + text]);
}

function problemsOf({ shards, proxies = [], strays = [], outage, job, failover_frozen, no_hotkey_relief, transactions }) {
  return [
    ...shards.filter((s) => !s.up && !s.busy).map((s) => ["bad", `Shard ${s.name} is down: ${s.problem}`]),
    outage && ["bad", `Changes and failover wait for etcd: ${outage}`],
    ...transactionProblems(transactions, shards),
    ...proxies.flatMap((p) => transactionProblems(p.transactions, shards, `At proxy ${p.id}: `)),
    ...shards.filter((s) => s.busy).map((s) => ["warn", `Shard ${s.name} is busy: ${s.problem}`]),
    ...proxies.filter((p) => p.problem).map((p) => ["warn", `Proxy ${p.id}: ${p.problem}`]),
    ...shards.filter((s) => s.alone).map((s) => ["warn", `Shard ${s.name} runs alone: its writes are answered without a replica.`]),
    ...proxies.flatMap((p) => (p.differences ?? []).map((d) => ["warn", describeDifference(p, d)])),
    ...proxies.filter((p) => p.uncompared && !p.problem).map((p) => ["warn", `The settings of proxy ${p.id} may differ: ${p.uncompared}`]),
    ...shards.filter((s) => s.no_failover).map((s) => ["warn", `Shard ${s.name} cannot fail over: ${s.no_failover}`]),
    ...shards.flatMap((s) => (s.replicas ?? []).filter((r) => r.problem).map((r) => ["warn", `Replica ${r.address} of shard ${s.name}: ${r.problem}`])),
    failover_frozen && ["warn", "Automatic failover is frozen."],
    no_hotkey_relief && ["warn", `No hot key is relieved: ${no_hotkey_relief}`],
    strays.length > 0 && !job && ["warn", `To be swept once they answer: ${strays.join(", ")}`],
  ].filter(Boolean);
}

export function showHealth(status) {
  const problems = problemsOf(status);
  const down = status.shards.filter((shard) => !shard.up && !shard.busy).length;
  const shards = plural(status.shards.length, "shard");
  fill($("verdict"),
    down > 0 ? badge("bad", `${down} of ${shards} down`)
      : problems.length > 0 ? badge(problems[0][0], plural(problems.length, "problem"))
        : badge("good", `${shards} up`));
  if (problems.length === 0) fill($("problems"));
  else listing($("problems"), { items: problems, few: FEW_PROBLEMS, draw: (shown) => shown.map(([tone, text]) => notice(tone, explain(text))) });
}

// A bar compares shards and says nothing of their capacity, so even ones are half full.
const fullBar = (values) => Math.max(1, ...values, (2 * values.reduce((sum, value) => sum + value, 0)) / values.length);
const gauge = (value, max, text) => h("span.gauge", h("span", text), h("progress", { value, max, "aria-hidden": "true" }));
const errorRate = (rate) => h(rate > 0 ? "span.bad" : "span.quiet", count(rate));

function roleOf({ shard, replica }) {
  if (replica) return badge(replica.problem || replica.out_of_sync ? "warn" : "calm", replica.out_of_sync ? "replica, not in sync" : "replica");
  return shard.busy ? badge("warn", "busy") : badge(shard.up ? "good" : "bad", shard.up ? "primary" : "down");
}

export function showShards(pool, { shards }, rates) {
  if (shards.length === 0) return; // The rates may come before the first status.
  const requests = (shard) => rates.of(shard.name, "requests");
  const errors = (shard) => rates.of(shard.name, "errors");
  const load = (shard) => requests(shard) || 0;
  const trouble = (shard) => (!shard.up ? 2 : shard.replicas?.some((replica) => replica.problem) ? 1 : 0);
  const topLoad = fullBar(shards.map(load));
  const topMemory = fullBar(shards.map((shard) => shard.memory_bytes));
  const up = shards.filter((shard) => shard.up).length;
  const sum = (figure) => shards.reduce((total, shard) => total + figure(shard), 0);
  // A row is a shard's primary, one of its replicas, or the pool's totals.
  const cell = (ofShard, ofPool) => ({ shard, replica }) => (shard ? !replica && ofShard(shard) : ofPool);
  const columns = [
    ["Shard", cell((s) => h("b", s.name), h("b", "Total")), "name"],
    ["Role", (row) => (row.shard ? roleOf(row) : up < shards.length && badge("warn", `${up} of ${shards.length} up`)), "plain"],
    ["Requests/s", cell((s) => gauge(load(s), topLoad, count(requests(s))), h("span.gauge", h("span", count(sum(requests)))))],
    ["Errors/s", cell((s) => errorRate(errors(s)), errorRate(sum(errors))), "number"],
    ["Memory", cell((s) => gauge(s.memory_bytes, topMemory, s.up ? bytes(s.memory_bytes) : "–"), h("span.gauge", h("span", bytes(sum((s) => s.memory_bytes))))), "memory"],
    ["Keys", cell((s) => (s.up ? whole(s.keys) : "–"), whole(sum((s) => s.keys))), "number"],
    ["Address", ({ shard, replica }) => replica?.address ?? (shard?.embedded ? "embedded" : shard?.address), "address.quiet"],
  ];
  const replicated = shards.some((shard) => shard.replicas);
  document.body.classList.toggle("replicated", replicated);
  if (replicated) {
    columns.push(
      ["Lag", ({ replica }) => replica && (replica.problem ? h("span.warn", "unknown") : bytes(replica.lag_bytes)), "number"],
      // Only a replica that Keyway itself fails over has this field.
      ["", ({ shard, replica }) => replica?.standing && h("button.small",
        { onclick: () => switchOver(pool, shard, replica), disabled: Boolean(replica.problem), "aria-label": `Switch over ${shard.name} to ${replica.address}` },
        "Switch over…"), "number"]);
  }
  listing($("shards"), {
    // A short list keeps its order. A long one begins with what matters.
    items: shards.length <= FEW_SHARDS ? shards : shards.toSorted((a, b) => trouble(b) - trouble(a) || load(b) - load(a)),
    few: FEW_SHARDS,
    draw: (shown) => grid(columns, shown.flatMap((shard) => [{ shard }, ...(shard.replicas ?? []).map((replica) => ({ shard, replica }))]), shards.length > 1 && {}),
  });
}

export function showProxies({ proxies = [] }, ownID, rates) {
  document.body.classList.toggle("fleet", proxies.length > 1);
  listing($("proxies"), {
    items: proxies,
    draw: (shown) => grid([
      ["Proxy", (p) => [h("b", p.id), p.id === ownID && h("small", " this proxy")], "name"],
      ["State", (p) => badge(p.problem ? "warn" : "good", p.problem ? "silent" : p.controller ? "controller" : "up")],
      ["Admin address", (p) => p.admin, "address.quiet"],
      ["Version", (p) => p.version, "name.quiet"],
      ["Epoch", (p) => p.epoch, "number"],
      ["Clients", (p) => whole(p.problem ? NaN : p.clients), "number"],
      ["Requests/s", (p) => count(rates.of(p.id, "requests")), "number"],
      ["Errors/s", (p) => errorRate(rates.of(p.id, "errors")), "number"],
    ], shown),
  });
}
