import { $, fill, h, note } from "./dom.js";
import { count, percent, plural, whole } from "./format.js";

// A cell's heat is its load as a multiple of the average cell's, so even traffic looks calm.
const HEATS = [["usual", 0, "usual"], ["warm", 2, "2×"], ["hot", 4, "4×"], ["burning", 12, "12× the average"]];
// Below this many requests a second, a cell is never called warm.
const LEAST_WARM_LOAD = 10;

// A longer list of lanes scrolls, so it begins with the busiest.
const FEW_LANES = 12;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function showPartitions({ partitions, columns, shards, measured, lanes }) {
  if (lanes.length > FEW_LANES) lanes.sort((a, b) => sum(b.load) - sum(a.load));
  const average = sum(lanes.flatMap((lane) => lane.load)) / lanes.flatMap((lane) => lane.owned).filter(Boolean).length;
  const heatOf = (load) => HEATS.findLast(([, times]) => times === 0 || load >= Math.max(times * average, LEAST_WARM_LOAD))[0];
  const firstOf = (column) => Math.ceil((column * partitions) / columns);
  const describe = (lane, column) =>
    `${whole(lane.owned[column])} of partitions ${firstOf(column)}–${firstOf(column + 1) - 1}: ${count(lane.load[column])} requests a second`;
  fill($("partitions"),
    h("div.lanes", lanes.map((lane) => [
      h("b", { title: lane.shard }, lane.shard),
      h("div.lane", { role: "img", "aria-label": `Hottest: ${describe(lane, lane.load.indexOf(Math.max(...lane.load)))}` },
        lane.owned.map((owned, column) => (owned > 0 ? h(`i.${heatOf(lane.load[column])}`, { title: describe(lane, column) }) : h("i")))),
      h("span.quiet", percent(sum(lane.owned) / partitions)),
    ])),
    note(plural(partitions, "partition"),
      lanes.length < shards && `; the ${lanes.length} busiest of ${whole(shards)} shards`,
      measured ? h("span.legend", HEATS.map(([heat, , label]) => h("span", h(`i.${heat}`), label))) : "; heat is not measured while balance and the hot-key mode are both off"));
}
