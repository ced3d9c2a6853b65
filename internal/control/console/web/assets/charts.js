import { $, fill, h } from "./dom.js";
import { clock, count, duration, percent } from "./format.js";

const WINDOW_MS = 15 * 60_000;
const SHORTEST_SPAN_S = 60;
// A longer wait between samples means that the proxy was away, and breaks the line.
const GAP_MS = 5000;
const HEIGHT_PX = 116;

const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);

let samples = [];
let charts;

export const latestSampleTime = () => samples.at(-1)?.unix_ms ?? 0;

export function addSamples(fresh) {
  for (const sample of fresh) {
    if (samples.length > 0 && sample.unix_ms - latestSampleTime() > GAP_MS) samples.push({ unix_ms: sample.unix_ms - 1 });
    samples.push(sample);
  }
  samples = samples.filter((sample) => sample.unix_ms > latestSampleTime() - WINDOW_MS);
  document.body.classList.toggle("failing", samples.some((sample) => sample.errors_per_second > 0));
  charts ??= [
    chart("requests", count, 10, { requests_per_second: "accent" }, (s) => [count(s.requests_per_second)]),
    chart("latency", duration, 0.001, { p99_seconds: "accent", p50_seconds: "second" },
      (s) => [duration(s.p99_seconds), h("small.line.accent", "p99"), duration(s.p50_seconds), h("small.line.second", "median")]),
    chart("errors", count, 1, { errors_per_second: "errors" },
      (s) => [count(s.errors_per_second), s.errors_per_second > 0 && h("small", `${percent(Math.min(1, s.errors_per_second / s.requests_per_second))} of requests`)]),
  ];
  for (const redraw of charts) redraw();
}

// chart plots lines, which map a sample's fields to colours, and returns what redraws it.
// Its figures are those under the pointer, or else the latest.
function chart(id, format, leastTop, lines, figures) {
  const box = $(id).querySelector(".plot");
  const showFigures = (plot) => {
    const pointed = samples[plot.cursor.idx];
    fill($(id).querySelector(".figures"), figures(pointed ?? samples.at(-1) ?? {}), pointed && h("small.when", clock(pointed.unix_ms)));
  };
  const axis = { stroke: colour("quiet"), font: `11px ${getComputedStyle(box).fontFamily}`, ticks: { show: false } };
  const plot = new uPlot({
    width: box.clientWidth,
    height: HEIGHT_PX,
    padding: [8, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: "time" } },
    hooks: { setCursor: [showFigures] },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - SHORTEST_SPAN_S), last] },
      y: { range: (_, __, top) => [0, Math.max(leastTop, top * 1.1)] },
    },
    axes: [
      { ...axis, size: 22, space: 80, grid: { show: false }, values: (_, ticks) => ticks.map((s) => new Date(s * 1000).toLocaleTimeString("en-GB")) },
      { ...axis, size: 52, space: 26, grid: { stroke: colour("line"), width: 1 }, values: (_, ticks) => ticks.map(format) },
    ],
    series: [{}, ...Object.values(lines).map((name) => ({ stroke: colour(name), fill: () => `${colour(name)()}18`, width: 1.5, points: { show: false } }))],
  }, [], box);
  new ResizeObserver(() => plot.setSize({ width: box.clientWidth, height: HEIGHT_PX })).observe(box);
  return () => {
    plot.setData([samples.map((s) => s.unix_ms / 1000), ...Object.keys(lines).map((field) => samples.map((s) => s[field] ?? null))]);
    showFigures(plot);
  };
}
