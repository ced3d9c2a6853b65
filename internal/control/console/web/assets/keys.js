import { $, badge, fill, grid, h, key, listing, note } from "./dom.js";
import { bytes, count, percent } from "./format.js";

function treatmentOf(hot) {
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
    footer: silent.length > 0 && note(`Without ${silent.join("; ")}`),
    draw: (shown) => grid([
      ["Key", nameOf, "text"],
      ["Treatment", treatmentOf],
      ["Reads/s", (k) => count(k.reads_per_second), "number"],
      ["Writes/s", (k) => count(k.writes_per_second), "number"],
      ["Shard", (k) => [k.shard, h("small", { title: "of the requests for this shard's keys" }, ` ${percent(k.share_of_shard)}`)], "name"],
      ["Top client", (k) => k.clients?.[0]?.name, "name.quiet"],
    ], shown),
  });
}

// showBigKeys lists what a scan has found, and what traffic has shown besides.
export function showBigKeys({ hot, big }, scan) {
  const id = (k) => `${k.database} ${k.key}`;
  const hotKeys = new Map(hot.map((k) => [id(k), k]));
  const keys = new Map([...big, ...scan.keys].map((k) => [id(k), k]));
  listing($("big"), {
    items: [...keys.values()].sort((a, b) => b.bytes - a.bytes),
    empty: "No big key has been seen.",
    footer: note(scan.news),
    draw: (shown) => grid([
      ["Key", nameOf, "text"],
      ["Size", (k) => bytes(k.bytes), "number"],
      ["Members", (k) => count(k.members), "number"],
      ["Treatment", (k) => (hotKeys.has(id(k)) ? treatmentOf(hotKeys.get(id(k))) : badge("calm", "none: not hot"))],
    ], shown),
  });
}
