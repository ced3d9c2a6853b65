const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = (value) => Number(value.toPrecision(3));

// orDash makes a format show a figure that is not known as a dash.
const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");

export const count = orDash((value) => short.format(value < 10 ? Math.round(value * 10) / 10 : Math.round(value)));
export const whole = orDash((value) => value.toLocaleString("en"));
export const percent = orDash((share) => `${Number((100 * share).toFixed(1))}%`);
export const plural = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export const bytes = orDash((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${threeDigits(value / 1024 ** power)}\u00a0${["B", "KB", "MB", "GB", "TB"][power]}`;
});

export const duration = orDash((seconds) => {
  if (seconds <= 0) return "0";
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? units.at(-1);
  return `${size >= 60 ? Math.floor(seconds / size) : threeDigits(seconds / size)}\u00a0${unit}`;
});

// clock gives the local time, and the day unless it is today.
export function clock(when) {
  const date = new Date(when);
  const day = date.toDateString() === new Date().toDateString() ? "" : date.toLocaleDateString("en", { month: "short", day: "numeric" });
  return `${day} ${date.toLocaleTimeString("en-GB")}`.trim();
}
