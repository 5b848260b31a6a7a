// Writes figures as people read them, with "?" for one that is unknown. The daemon's answers keep every digit.

const DIGITS = 3;
const SMALLEST = 1e-5;
const LARGEST = 1e15; // Beyond these two, a figure is written with a power of ten.
const MILLION = 1e6;
const MOST_COMPACT_DIGITS = 5;

const order = (value) => Math.floor(Math.log10(Math.abs(value)));

const unknown = (value) => value === null || value === undefined;

const written = (value, options) => value.toLocaleString("en-US", options).replace("-", "−");

export const count = (value) => written(value);

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Write so many significant digits, and drop the zeros at the end unless they are `kept`. */
export function significant(value, digits, kept = false) {
  const options = { maximumSignificantDigits: digits, minimumSignificantDigits: kept ? digits : 1 };
  const size = Math.abs(value);
  if (!size) return "0";
  if (size < SMALLEST || size >= LARGEST) {
    const [mantissa, exponent] = value.toExponential(digits - 1).split("e");
    const raised = String(Number(exponent)).replace(/./g, (sign) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[sign] ?? "⁻");
    return `${written(Number(mantissa), options)}×10${raised}`;
  }
  if (size >= MILLION && digits <= MOST_COMPACT_DIGITS) return written(value, { ...options, notation: "compact" });
  return written(value, order(value) >= digits ? { maximumFractionDigits: 0 } : options);
}

/** Count the digits of a value down to the first one of `spread`. */
export const digitsDownTo = (value, spread) => Math.min(Math.max(order(value || 1) - order(spread) + 1, 1), 15);

/** Write three digits, or as many more as it takes to reach the first digit of `spread`. */
export function number(value, spread) {
  if (unknown(value)) return "?";
  const digits = spread > 0 ? Math.max(digitsDownTo(value, spread), DIGITS) : DIGITS;
  return significant(value, digits, !Number.isInteger(value));
}

export function percent(share, spread) {
  if (unknown(share)) return "?";
  const digits = spread > 0 ? Math.max(digitsDownTo(share, spread), DIGITS) : DIGITS;
  return `${significant(100 * share, digits, share !== 1)}%`;
}

/** Give the way to write what a model estimates, which on a "percent" scale is a share. */
export const ofScale = (scale) => (scale === "percent" ? percent : number);

/** Write a gap between two such estimates. Between shares, it is in percentage points. */
export function gap(value, scale, spread = 0) {
  if (unknown(value)) return "?";
  const [factor, unit] = scale === "percent" ? [100, " points"] : [1, ""];
  const least = 10 ** (order(factor * spread) - 1); // What is smaller than this has no bearing beside the spread.
  const size = factor * value;
  if (size && Math.abs(size) < least) return `< ${significant(least, 1)}${unit}`;
  return significant(size, least ? Math.min(digitsDownTo(size, least), DIGITS) : DIGITS, true) + unit;
}

/** Write a probability, which rounding never turns into a certainty. */
export function chance(value) {
  if (unknown(value)) return "?";
  return value < 0.001 ? "< 0.1%" : value > 0.999 ? "> 99.9%" : `${(100 * value).toFixed(1)}%`;
}

export const signed = (value, text) => (value > 0 && /^\d/.test(text) ? `+${text}` : text);

export function lift(value) {
  if (unknown(value)) return "?";
  const size = Math.abs(100 * value);
  const decimals = { minimumFractionDigits: 1, maximumFractionDigits: 1 };
  return `${signed(value, size < 0.1 || size >= 100 ? significant(100 * value, 2) : written(100 * value, decimals))}%`;
}

export const span = (ends, form, spread) => `${form(ends[0], spread)} to ${form(ends[1], spread)}`;

/** Give about the standard deviation that an interval stands for. */
export const spreadOf = ([low, high]) => (unknown(low) || unknown(high) ? 0 : (high - low) / 4);

export const level = (share) => `${significant(100 * share, 10)}%`;

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: DIGITS });

export function rate(perSecond) {
  if (unknown(perSecond)) return "–";
  return `${perSecond < 10 ? significant(perSecond, perSecond < 1 ? 1 : 2) : compact.format(perSecond)}/s`;
}

export function bytes(size) {
  const step = Math.min(Math.floor(Math.log10(size || 1) / 3), 4);
  return `${Number((size / 1000 ** step).toPrecision(DIGITS))} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

export function duration(seconds) {
  if (seconds < 100) return `${Math.max(Math.round(seconds), 0)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : counted(Math.round(seconds / 86400), "day");
}

/** Write a time in UTC, given in milliseconds since 1970 or as the daemon writes it. */
export const time = (when) => new Date(when).toJSON()?.replace("T", " ").slice(0, -".000Z".length) ?? "?";

/** Compare texts as a reader would, so that 9 comes before 10. */
export const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

export function definition(spec) {
  const names = ["weight", "trials", "exposure", "time", "half_life", "where", "unit", "start", "horizon"];
  const options = names.filter((name) => spec[name]).map((name) => `${name.replace("_", "-")} ${spec[name]}`);
  const lets = Object.entries(spec.let ?? {}).map(([name, text]) => `let ${name} = ${text}`);
  const by = spec.by.length ? [`by ${spec.by.join(", ")}`] : [];
  return [spec.formula, ...by, ...lets, ...options].join(" · ");
}
