// How fast each stream grows, from the positions seen since the page was opened. So it counts every writer's events.

import { svg } from "./dom.js";

export const KEPT_SECONDS = 120;
const SMOOTHED_SECONDS = 4;

let samples = new Map(); // By the stream's id

export function record(streams) {
  const time = performance.now() / 1000;
  samples = new Map(
    streams.map(({ id, position, rejected }) => {
      const kept = (samples.get(id) ?? []).filter((sample) => sample.time > time - KEPT_SECONDS);
      const from = kept.findLast((sample) => sample.time <= time - SMOOTHED_SECONDS) ?? kept[0];
      const per = (growth) => (from ? Math.max(growth, 0) / (time - from.time) : null);
      const rates = { events: per(position - from?.position), rejects: per(rejected - from?.rejected) };
      return [id, [...kept, { time, position, rejected, ...rates }]];
    }),
  );
}

/** `events` and `rejects` a second, which are null until the second poll. */
export const now = (stream) => samples.get(stream.id).at(-1);

export const peak = (stream) => Math.max(...samples.get(stream.id).map((sample) => sample.events));

export function sparkline(stream) {
  const [end, top] = [now(stream).time, peak(stream) || 1];
  const known = samples.get(stream.id).filter((sample) => sample.events !== null);
  const points = known.map(({ time, events }) => [(time - end).toFixed(1), (-events / top).toFixed(3)]);
  return svg(
    "svg",
    {
      class: "sparkline",
      viewBox: `${-KEPT_SECONDS} -1.05 ${KEPT_SECONDS} 1.1`,
      preserveAspectRatio: "none",
      "aria-hidden": "true",
    },
    svg("line", { x1: -KEPT_SECONDS }),
    svg("polygon", { points: [[points[0]?.[0] ?? 0, 0], ...points, [0, 0]].join(" ") }),
    svg("polyline", { points: points.join(" ") }),
  );
}
