// The page shows one pool, named in its address. This module asks for the pool's data, each
// kind at a pace that suits its cost, and hands it to the modules that draw it.

import { showClients, showCrossings, showEvents, showJob, showSlowLog } from "./activity.js";
import { get, Refusal } from "./api.js";
import { showBalance } from "./balance.js";
import { BigKeys } from "./bigkeys.js";
import { addSamples, latestSampleTime } from "./charts.js";
import { acted } from "./dialog.js";
import { $, fill, h } from "./dom.js";
import { keepFocus } from "./focus.js";
import { duration } from "./format.js";
import { showHealth, showProxies, showShards } from "./health.js";
import { showHotKeys } from "./keys.js";
import { showPartitions } from "./partitions.js";
import { planAddition, planRebalance, planRemoval } from "./planner.js";
import { persist, poll } from "./poll.js";
import { Rates } from "./rates.js";

const SECOND_MS = 1000;
// A status opens a connection to every server. This keeps those to 50 a second.
const PROBE_MS_PER_SERVER = 20;

let pool = new URLSearchParams(location.search).get("pool");

// identify asks what the proxy serves, which a restart or a reload may change.
async function identify() {
  const { version, proxy, pools } = await get("pools");
  pool ??= pools[0].name;
  fill($("pools"), pools.map(({ name }) => h("a", { href: `?${new URLSearchParams({ pool: name })}`, "aria-current": name === pool && "page" }, name)));
  const found = pools.find(({ name }) => name === pool);
  if (!found) throw new Refusal(`it has no pool named “${pool}”`);
  const kind = found.cluster ? "Redis Cluster" : found.twemproxy ? "twemproxy file" : found.sentinels && "behind Sentinels";
  document.title = `${pool} · Keyway`;
  document.querySelector("h1").title = `Version ${version}`;
  $("moves").hidden = found.cluster || found.twemproxy;
  $("add-shard").onclick = () => planAddition(found);
  fill($("no-moves"), found.cluster ? "The cluster moves its own keys" : found.twemproxy && "To move keys, see keyway adopt");
  return { kind, proxyID: proxy };
}

keepFocus();
await persist(identify);
document.querySelector("main").hidden = false;
watch();

function watch() {
  const shardRates = new Rates();
  const proxyRates = new Rates();
  let status = { shards: [] };
  let jobs = { outcomes: [] };
  let keys = { hot: [], history: [], big: [] };
  const probePauseMs = () => Math.max(3 * SECOND_MS, PROBE_MS_PER_SERVER * status.shards.flatMap((shard) => [shard, ...(shard.replicas ?? [])]).length);
  const bigKeys = new BigKeys(pool, probePauseMs);

  $("scan").onclick = () => bigKeys.toggleScan();
  $("remove-shard").onclick = () => planRemoval(pool, status.shards);
  $("rebalance").onclick = () => planRebalance(pool);

  const refreshStatus = poll(async () => {
    const { kind, proxyID } = await identify();
    const { uptime_seconds, pools } = await get("status", { pool });
    [status] = pools;
    proxyRates.update((status.proxies ?? []).filter((proxy) => !proxy.problem).map((proxy) => [proxy.id, proxy]));
    fill($("about"), [status.listen, kind, status.strategy, `epoch ${status.epoch}`, `up ${duration(uptime_seconds)}`].filter(Boolean).join(" · "));
    $("remove-shard").disabled = status.shards.length < 2;
    showHealth(status);
    showShards(pool, status, shardRates);
    showBalance(pool, status);
    showProxies(status, proxyID, proxyRates);
    showEvents(status, jobs, keys);
  }, probePauseMs);

  const refreshPartitions = poll(async () => showPartitions(await get("partitions", { pool })), () => 3 * SECOND_MS);

  const refreshJobs = poll(async () => {
    const earlier = jobs;
    jobs = await get("jobs", { pool });
    showJob(pool, jobs);
    if (jobs.outcomes.at(-1)?.job !== earlier.outcomes.at(-1)?.job) {
      refreshStatus();
      refreshPartitions();
    }
  }, () => (jobs.running ? SECOND_MS / 4 : SECOND_MS));
  acted.addEventListener("change", refreshJobs);

  poll(async () => addSamples((await get("history", { pool, after: latestSampleTime() })).samples), () => SECOND_MS);

  poll(async () => {
    shardRates.update(Object.entries((await get("traffic", { pool })).shards));
    showShards(pool, status, shardRates);
  }, () => 2 * SECOND_MS);

  poll(async () => {
    keys = await get("hotkeys", { pool });
    showHotKeys(keys);
    bigKeys.noteTraffic(keys);
    showEvents(status, jobs, keys);
  }, () => SECOND_MS * Math.max(1, (status.proxies?.length ?? 0) / 10));

  poll(async () => showSlowLog(await get("slowlog", { pool })), () => 3 * SECOND_MS);
  poll(async () => showCrossings(await get("crossings", { pool })), () => 3 * SECOND_MS);
  poll(async () => showClients(await get("clients", { pool })), () => 3 * SECOND_MS);
}
