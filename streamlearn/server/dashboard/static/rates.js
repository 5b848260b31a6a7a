// Measures how fast each stream grows, from the counts seen while the page is open. So it counts every writer.

import { connection } from "./api.js";
import { svg } from "./dom.js";

export const KEPT_SECONDS = 120;
const GAP_SECONDS = 5; // Nothing is known of the time between polls that lie further apart.
const SMOOTHED_SECONDS = 4;
const SMOOTHED_ARRIVALS = 4;
const LONE_SECONDS = 10; // Until a second arrival gives the pace, a first one counts for so long.

const seconds = () => performance.now() / 1000;

// For each stream's id, this has its last counts, and its `runs` of samples that follow each other without a gap.
let watched = new Map();
let interrupted = false;

/** Start a new run at the next poll, so that the graph shows a gap. */
export const interrupt = () => (interrupted = true);

export function record(streams) {
  const time = seconds();
  const isKept = (sample) => sample.time > time - KEPT_SECONDS;
  function extended({ id, version, position, arrived, rejected }) {
    const before = watched.get(id);
    let runs = (before?.runs ?? []).map((run) => run.filter(isKept)).filter((run) => run.length);
    const last = runs.at(-1)?.at(-1);
    const follows = last && !interrupted && time - last.time < GAP_SECONDS;
    if (!follows) runs = [...(before?.version === version ? runs : []), []];
    // Expiry forgets old retractions, which raises `arrived` and leaves the position as it is.
    const growth = follows ? Math.max(Math.min(arrived - before.arrived, position - before.position), 0) : 0;
    runs.at(-1).push({ time, events: (last?.events ?? 0) + growth, rejected });
    return [id, { version, position, arrived, runs }];
  }
  watched = new Map(streams.map(extended));
  interrupted = false;
}

/**
 * Give the pace at which a count, "events" or "rejected", grows in a second, or null if that is unknown. It is
 * measured between the last few polls that saw growth, so a slow stream has a steady rate, and it falls to 0 once the
 * next growth is long overdue.
 */
export function now(stream, count = "events") {
  const run = watched.get(stream.id).runs.at(-1);
  if (connection.isLost || interrupted || run.length < 2) return null;
  const arrivals = run.filter((sample, i) => i > 0 && sample[count] > run[i - 1][count]);
  if (!arrivals.length) return 0;
  const last = arrivals.at(-1);
  const silence = run.at(-1).time - last.time;
  if (arrivals.length === 1) {
    const from = run.find((sample) => sample.time > last.time - LONE_SECONDS);
    return silence > LONE_SECONDS
      ? 0
      : (last[count] - from[count]) / Math.min(run.at(-1).time - from.time, LONE_SECONDS);
  }
  const earlier = arrivals.slice(0, -SMOOTHED_ARRIVALS);
  const from = earlier.findLast((sample) => sample.time <= last.time - SMOOTHED_SECONDS) ?? arrivals[0];
  const usualWait = (last.time - from.time) / (arrivals.length - 1 - arrivals.indexOf(from));
  return silence > 3 * usualWait ? 0 : (last[count] - from[count]) / (last.time - from.time);
}

/** Give each run's steps from one poll to the next, as [start, end, events a second]. */
function steps(stream) {
  const step = (from, to) => [from.time, to.time, (to.events - from.events) / (to.time - from.time)];
  const runs = watched.get(stream.id).runs.filter((run) => run.length > 1);
  return runs.map((run) => run.slice(1).map((sample, i) => step(run[i], sample)));
}

export const peak = (stream) => Math.max(0, ...steps(stream).flatMap((run) => run.map(([, , rate]) => rate)));

export function sparkline(stream) {
  const [end, top] = [seconds(), peak(stream) || 1];
  const point = (time, rate) => `${(time - end).toFixed(1)},${(-rate / top).toFixed(3)}`;
  function shapes(run) {
    const points = run.flatMap(([from, to, rate]) => [point(from, rate), point(to, rate)]);
    return [
      svg("polygon", { points: [point(run[0][0], 0), ...points, point(run.at(-1)[1], 0)].join(" ") }),
      svg("polyline", { points: points.join(" ") }),
    ];
  }
  return svg(
    "svg",
    {
      class: "sparkline",
      viewBox: `${-KEPT_SECONDS} -1.05 ${KEPT_SECONDS} 1.1`,
      preserveAspectRatio: "none",
      "aria-hidden": "true",
    },
    svg("line", { x1: -KEPT_SECONDS }),
    steps(stream).map(shapes),
  );
}
