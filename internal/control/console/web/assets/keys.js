import { $, badge, fill, grid, h, key, listing, note } from "./dom.js";
import { explain } from "./explain.js";
import { count, percent } from "./format.js";

export function treatmentOf(hot) {
  const [tone, text] = {
    split: [hot.copies > 0 ? "good" : "warn", `split, ${hot.copies} ${hot.copies === 1 ? "copy" : "copies"}`],
    cached: ["good", "cached in the proxy"],
    combined: ["good", "writes combined"],
    reported: ["warn", "reported only"],
    excluded: ["warn", "left alone: excluded"],
    unsupported: ["warn", "left alone: unsupported"],
    over_budget: ["warn", "left alone: over budget"],
    refills_cost_more: ["warn", "left alone: changes too often"],
  }[hot.treatment] ?? ["calm", hot.treatment];
  return [badge(tone, text), hot.pinned && h("small", " pinned")];
}

export const nameOf = (k) => [key(k.key), k.database > 0 && h("small", ` db ${k.database}`)];

export function showHotKeys({ mode, hot, silent = [] }) {
  fill($("mode"), `mode ${mode}`);
  listing($("hot"), {
    items: hot,
    empty: mode === "off" ? "Keys are not counted while the mode is off." : "No key is hot.",
    footer: silent.length > 0 && note(`Without ${silent.map(explain).join("; ")}`),
    draw: (shown) => grid([
      ["Key", nameOf, "text"],
      ["Treatment", treatmentOf, "wraps"],
      ["Reads/s", (k) => count(k.reads_per_second), "number"],
      ["Writes/s", (k) => count(k.writes_per_second), "number"],
      ["Shard", (k) => [k.shard, h("small", { title: "of the requests for this shard's keys" }, ` ${percent(k.share_of_shard)}`)], "name"],
      ["Top client", (k) => k.clients?.[0]?.name, "address.quiet"],
    ], shown),
  });
}
