// The moves that are previewed before they start: a rebalance, a new shard, and one shard fewer.

import { post, Refusal } from "./api.js";
import { Visit } from "./dialog.js";
import { $, fill, grid, h, note, notice } from "./dom.js";
import { explain } from "./explain.js";
import { bytes, percent, plural } from "./format.js";

const form = $("plan-form");
const field = (name) => form.elements[name].value.trim();

export const planRebalance = (pool) => plan(pool, {
  title: "Rebalance",
  fields: $("rebalance-fields"),
  verb: "Move the keys",
  change: () => ({ rebalance: { by: field("by") } }),
});

export function planAddition({ name: pool, embedded, sentinels }) {
  for (const input of $("add-fields").elements) input.value = "";
  $("add-servers").hidden = sentinels;
  $("add-by-name").hidden = !sentinels;
  Object.assign(form.elements.address, { required: !embedded && !sentinels, placeholder: embedded ? "none, to start an embedded shard" : "host:port" });
  plan(pool, {
    title: "Add a shard",
    fields: $("add-fields"),
    verb: "Add the shard",
    change: () => ({ add: { name: field("added"), address: field("address"), replicas: field("replicas").split(/[\s,]+/).filter(Boolean) } }),
  });
}

export function planRemoval(pool, shards) {
  const choice = form.elements.removed;
  fill(choice, h("option", { value: "" }, "Choose one"), shards.map(({ name }) => h("option", { value: name }, name)));
  choice.value = "";
  plan(pool, {
    title: "Remove a shard",
    fields: $("remove-fields"),
    verb: "Remove the shard",
    change: () => ({ remove: { name: choice.value } }),
  });
}

// plan opens the dialog with one set of fields. Only what has just been previewed can be started.
function plan(pool, { title, fields, verb, change }) {
  const start = $("plan-start");
  let previewing = new AbortController();
  const request = () => ({ pool, ...change(), bytes_per_second: Math.ceil(field("bandwidth") * 2 ** 20) });
  const dropPlan = (...instead) => {
    previewing.abort();
    previewing = new AbortController();
    start.disabled = true;
    fill($("plan"), instead);
  };
  const allowEdits = (allowed) => {
    for (const set of form.querySelectorAll("fieldset")) {
      set.hidden = set !== fields;
      set.disabled = set.hidden || !allowed;
    }
    $("plan-preview").disabled = !allowed;
  };
  fill($("planner-title"), title);
  fill(start, verb);
  dropPlan();
  allowEdits(true);
  const visit = new Visit($("planner"));

  fields.oninput = () => dropPlan();
  $("plan-cancel").onclick = () => $("planner").close();
  $("planner").addEventListener("close", () => visit.ended && previewing.abort(), { once: true });
  form.onsubmit = async (event) => {
    event.preventDefault();
    dropPlan(note("Working out the plan…"));
    const { signal } = previewing;
    const asked = request();
    const answer = await post("move", { ...asked, dry_run: true }, signal).catch((error) => ({ error }));
    if (signal.aborted || visit.ended) return;
    if (answer.error) {
      dropPlan(notice("bad", answer.error instanceof Refusal ? explain(answer.error.message) : `The proxy did not answer (${answer.error.message}).`));
    } else if (asked.rebalance && answer.plan.moved === 0) {
      dropPlan(notice("good", "The shards are as even as they can be. Nothing needs to move."));
    } else {
      fill($("plan"), describePlan(answer.plan, asked.rebalance?.by));
      start.disabled = Boolean(answer.plan.refusal);
    }
  };
  start.onclick = async () => {
    if (!form.reportValidity()) return;
    const asked = request();
    dropPlan(note("Starting…"));
    allowEdits(false);
    await visit.act(() => visit.startJob("move", asked), $("plan"));
    if (!visit.ended) allowEdits(true);
  };
}

function describePlan({ moved, estimated, keys, bytes: size, shares, warnings = [], refusal }, by = "partitions") {
  return [
    h("p",
      h("b", `${estimated ? "At a guess, " : ""}${percent(moved)} of the ${by === "partitions" ? "pool" : by} moves`),
      keys > 0 && `: about ${plural(keys, "key")}, which take ${bytes(size)} of memory`),
    grid([["Shard", (s) => s.shard, "name"], ["Before", (s) => percent(s.before), "number"], ["After", (s) => percent(s.after), "number"]], shares),
    warnings.map((warning) => notice("warn", explain(warning))),
    refusal ? notice("bad", `It would be refused: ${explain(refusal)}`) : note("The plan is worked out again at the start. Plain commands see a short pause and no error."),
  ];
}
