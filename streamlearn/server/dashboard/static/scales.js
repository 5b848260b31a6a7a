// Computes the axes of a picture: where they end, where a value lies on them, and where their ticks stand.

import * as format from "./format.js";

const MARGIN = 0.04; // An axis that fits its marks runs on by this share at each open end.
const LARGEST = 1e300; // The length of an axis must be a finite number.
const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const MONTH = (365.2425 / 12) * DAY;
const CLOCK_STEPS = [
  ...[1, 5, 15],
  ...[1, 5, 15].map((minutes) => minutes * MINUTE),
  ...[1, 3, 6].map((hours) => hours * HOUR),
  ...[1, 2, 7, 14].map((days) => days * DAY),
];

/** A scale is an axis of streamlearn/plots/chart.py, fitted to the values that lie on it. */
export class Scale {
  constructor({ scale = "linear", low = null, high = null, categories = [] }, values) {
    this.kind = scale;
    this.categories = categories;
    if (scale === "category") {
      [this.low, this.high] = [categories.length - 0.5, -0.5];
      return;
    }
    const known = values.filter((value) => value !== null && (scale !== "log" || value > 0)).map(this.#linear, this);
    const least = low === null ? known.reduce((a, b) => Math.min(a, b), known[0] ?? 0) : this.#linear(low);
    const most = high === null ? known.reduce((a, b) => Math.max(a, b), least) : this.#linear(high);
    const margin = MARGIN * (most - least) || Math.abs(least) / 10 || 1;
    this.low = low === null || least === most ? least - margin : least;
    this.high = high === null || least === most ? most + margin : most;
  }

  #linear(value) {
    const bounded = Math.min(Math.max(value, this.kind === "log" ? 1 / LARGEST : -LARGEST), LARGEST);
    return this.kind === "log" ? Math.log10(bounded) : bounded;
  }

  /** Tell how far along the axis a value lies, from 0 at its low end to 1 at its high one. */
  share(value) {
    return (this.#linear(value) - this.low) / (this.high - this.low);
  }

  /** Write a value as closely as a reader can point at it. */
  text(value) {
    if (value === null) return "?";
    if (this.kind === "category") return this.categories[Math.round(value)] ?? "";
    if (this.kind === "time") return format.time(1000 * value);
    if (this.kind === "count") return format.count(Math.round(value));
    return format.ofScale(this.kind)(value, this.kind === "log" ? 0 : (this.high - this.low) / 100);
  }

  /** Give at most about so many ticks, each as [value, text]. */
  ticks(most) {
    if (this.kind === "category") return this.categories.map((name, row) => [row, name]);
    if (this.kind === "time") return timeTicks(this.low, this.high, most);
    if (this.kind === "log") return logTicks(this.low, this.high, most);
    const step = Math.max(roundStep((this.high - this.low) / most), this.kind === "count" ? 1 : 0);
    const [factor, unit] = this.kind === "percent" ? [100, "%"] : [1, ""];
    const text = (value) => format.significant(factor * value, format.digitsDownTo(value, step)) + unit;
    return multiples(this.low, this.high, step).map((value) => [value, text(value)]);
  }
}

/** Give the least of 1, 2, 5, 10, 20 and so on that is at least `step`. */
function roundStep(step) {
  const power = 10 ** Math.floor(Math.log10(step));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= step);
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, place) => (first + place) * step);
}

/** `low` and `high` are the logarithms of the ends. */
function logTicks(low, high, most) {
  if (high - low < 1) return new Scale({ low: 10 ** low, high: 10 ** high }, []).ticks(most);
  const factors = 3 * (high - low) <= most + 1 ? [1, 2, 5] : [1];
  return multiples(Math.floor(low), high, Math.ceil((high - low) / most))
    .flatMap((exponent) => factors.map((factor) => factor * 10 ** exponent))
    .filter((value) => Math.log10(value) >= low && Math.log10(value) <= high)
    .map((value) => [value, format.significant(value, 1)]);
}

function timeTicks(low, high, most) {
  const least = (high - low) / most;
  const tick = (seconds, options) => [
    seconds,
    new Date(1000 * seconds).toLocaleString("en-GB", { timeZone: "UTC", ...options }),
  ];
  const step = CLOCK_STEPS.find((seconds) => seconds >= least);
  if (step) {
    const clock = { hour: "2-digit", minute: "2-digit", second: step < MINUTE ? "2-digit" : undefined };
    return multiples(low, high, step).map((at) => tick(at, at % DAY ? clock : { day: "numeric", month: "short" }));
  }
  const months =
    [1, 2, 3, 6].find((length) => length * MONTH >= least) ?? 12 * Math.ceil(roundStep(least / MONTH / 12));
  return multiples(low / MONTH - 1, high / MONTH + 1, months)
    .map((month) => Date.UTC(1970, month) / 1000)
    .filter((at) => at >= low && at <= high)
    .map((at) => tick(at, { year: "numeric", month: months < 12 ? "short" : undefined }));
}
