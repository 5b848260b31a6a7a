// Whether a stream's events still arrive, and whether its models still learn from them.

import { ask, contact } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { Lane } from "./lane.js";
import { stacked, table, text } from "./parts.js";
import * as view from "./view.js";

const KINDS = { http: "requests", followed: "followed", topic: "Kafka topic", file: "fed" };

/** This changes with each new entry of a stream's log. */
export const versionOf = ({ chain, position }) => `${chain} ${position}`;

/** Keep the health of a stream's models up to date, and call `draw` when it changes. */
export function healthOfModels({ stream: name }, draw) {
  const status = h("div", { class: "status" });
  let models = [];
  const send = (_, signal) => ask(`streams/${encodeURIComponent(name)}/health`, undefined, signal);
  const lane = new Lane(send, status, (answer) => {
    models = answer?.models ?? [];
    draw();
  });
  const update = (stream) => lane.want(() => null, null, versionOf(stream));
  return { status, models: () => models, update, close: () => lane.close() };
}

/** List what needs attention among a stream's sources and these of its models. */
export const troubles = ({ sources }, healths) =>
  [...sources, ...healths].map(({ warning }) => warning).filter(Boolean);

/** Give the seconds since the last event of a stream or a source, or Infinity if it has had none. */
export const idle = ({ last_event: last }) => (last ? (Date.parse(contact.now) - Date.parse(last)) / 1000 : Infinity);

export function lastEvent(streamOrSource) {
  if (contact.lost) return "–";
  const seconds = idle(streamOrSource);
  if (seconds === Infinity) return "none";
  return seconds < 2 ? "just now" : `${format.duration(seconds)} ago`;
}

export function sourceTable({ sources }) {
  const lag = ({ lag, lag_unit: unit }) =>
    lag === null ? "" : unit === "bytes" ? format.bytes(lag) : format.counted(lag, "message");
  const counts = (name, title) => ({ title, cell: (source) => format.count(source[name]) });
  const error = ({ error, failed, warning }) =>
    error && stacked(h("bdi", { class: warning && "warning" }, error), failed && `${format.time(failed)} UTC`);
  const columns = [
    { title: "Source", kind: "key", cell: ({ name, kind }) => stacked(text(name), KINDS[kind]) },
    { title: "Last event", cell: lastEvent },
    { title: "Lag", cell: lag },
    counts("accepted", "Accepted"),
    counts("duplicates", "Duplicates"),
    counts("rejected", "Rejected"),
    sources.some(({ refused }) => refused) && counts("refused", "Failures"),
    { title: "Last error", kind: "prose", cell: error },
  ];
  return table("Sources", columns, sources);
}

export function modelTable({ models }, healths) {
  const rows = models.map((model) => ({ ...healths.find((health) => health.model === model.model), ...model }));
  const count = (value) => (typeof value === "number" ? format.count(value) : "");
  const name = ({ model, spec }) =>
    stacked(h("a", { href: view.link({ model }) }, text(model)), text(`${spec.family} ${format.definition(spec)}`));
  const columns = [
    { title: "Model", kind: "key", cell: name },
    { title: "Learned from", cell: ({ n, spec }) => (spec.unit && n ? format.counted(n, "unit") : count(n)) },
    {
      title: "Skipped",
      cell: (row) => row.skipped && h("span", { class: row.warning && "warning" }, count(skips(row))),
    },
    { title: "Ignored", cell: ({ ignored, n }) => count(ignored ?? (n && 0)) },
    rows.some(({ spec }) => spec.horizon) && { title: "Pending", cell: ({ pending }) => count(pending) },
  ];
  return table("Models", columns, rows);
}

export const skips = ({ skipped }) => Object.values(skipped ?? {}).reduce((sum, events) => sum + events, 0);
