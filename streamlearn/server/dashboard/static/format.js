// Figures as text. They have the digits that the command line shows, and "?" where they are unknown.

const DIGITS = 6;

export const count = (value) => value.toLocaleString("en-US");

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Six digits, or as many more as it takes to show the first three of `spread`. */
export function number(value, spread) {
  if (value === null || value === undefined) return "?";
  if (Number.isSafeInteger(value)) return String(value);
  const order = (of) => Math.floor(Math.log10(Math.abs(of)));
  const digits = Math.min(Math.max(spread ? order(value) - order(spread) + 3 : 0, DIGITS), 15);
  const rounded = Number(value.toPrecision(digits));
  return order(rounded) < -4 || order(rounded) >= digits ? rounded.toExponential() : String(rounded);
}

/** A probability, which rounding never turns into a certainty. */
export function chance(value) {
  if (value === null) return "?";
  return value < 0.0005 ? "< 0.1%" : value > 0.9995 ? "> 99.9%" : `${(100 * value).toFixed(1)}%`;
}

export const change = (value) =>
  value === null ? "?" : `${value > 0 ? "+" : ""}${Number((100 * value).toPrecision(3))}%`;

export const span = (ends, form) => `${form(ends[0])} to ${form(ends[1])}`;

export const interval = (ends, spread) => span(ends, (end) => number(end, spread));

export const level = (value) => `${number(100 * (value || 0.95))}%`;

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

export const rate = (perSecond) => `${compact.format(perSecond)}/s`;

export function bytes(size) {
  const step = Math.min(Math.floor(Math.log10(size || 1) / 3), 4);
  return `${Number((size / 1000 ** step).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

export function definition(spec) {
  const names = ["weight", "trials", "exposure", "time", "half_life", "where", "unit", "start", "horizon"];
  const options = names.filter((name) => spec[name]).map((name) => `${name.replace("_", "-")} ${spec[name]}`);
  const lets = Object.entries(spec.let ?? {}).map(([name, text]) => `let ${name} = ${text}`);
  const by = spec.by.length ? [`by ${spec.by.join(", ")}`] : [];
  return [spec.formula, ...by, ...lets, ...options].join(" · ");
}
