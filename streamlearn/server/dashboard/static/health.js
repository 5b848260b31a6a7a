// Shows whether a stream's events still arrive, and whether its models still learn from them.

import { ask, connection } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { pageLink, stacked, table, text } from "./parts.js";
import { LiveQuery } from "./query.js";

const KINDS = { http: "requests", followed: "followed files", topic: "Kafka topic", file: "fed file or pipe" };

/** This changes with each new entry of a stream's log. */
export const versionOf = ({ chain, position }) => `${chain} ${position}`;

/** Keep the health of a stream's models up to date, and call `draw` when it changes. */
export function healthOfModels({ stream: name }, draw) {
  let models = [];
  const send = (_, signal) => ask(`streams/${encodeURIComponent(name)}/health`, undefined, signal);
  const query = new LiveQuery(send, (answer) => {
    models = answer?.models ?? [];
    draw();
  });
  const update = (stream) => query.update(versionOf(stream));
  return { status: query.status, models: () => models, update, close: () => query.close() };
}

export const warningsOf = (sourcesOrModels) => sourcesOrModels.map(({ warning }) => warning).filter(Boolean);

/** Give the seconds since the last event of a stream or a source, or Infinity if it has had none. */
export const secondsIdle = ({ last_event: last }) =>
  last ? (Date.parse(connection.now) - Date.parse(last)) / 1000 : Infinity;

export function lastEvent(streamOrSource) {
  if (connection.isLost) return "–";
  const seconds = secondsIdle(streamOrSource);
  if (seconds === Infinity) return "none";
  return seconds < 2 ? "just now" : `${format.duration(seconds)} ago`;
}

export function sourceTable({ sources }) {
  function lag({ lag: amount, lag_unit: unit }) {
    if (amount === null) return null;
    if (connection.isLost) return "–";
    return unit === "bytes" ? format.bytes(amount) : format.counted(amount, "message");
  }
  const counts = (name, title) => ({ title, cell: (source) => format.count(source[name]) });
  function lastError({ error, failed, refused, warning }) {
    const when = failed && `${format.time(failed)} UTC`;
    const howOften = refused > 1 && `${format.count(refused)} refusals in all`;
    return error && stacked(h("bdi", { class: warning && "warning" }, error), when, howOften);
  }
  const columns = [
    { title: "Source", kind: "key", cell: ({ name, kind }) => stacked(text(name), KINDS[kind]) },
    { title: "Last event", cell: lastEvent },
    { title: "Lag", cell: lag },
    counts("accepted", "Accepted"),
    counts("duplicates", "Duplicates"),
    counts("rejected", "Rejected"),
    { title: "Last error", kind: "prose", cell: lastError },
  ];
  return table("Sources", columns, sources);
}

export function modelTable({ models }, healths) {
  const rows = models.map((model) => ({ ...healths.find((health) => health.model === model.model), ...model }));
  const count = (value) => (typeof value === "number" ? format.count(value) : "");
  const name = ({ model, spec }) =>
    stacked(pageLink({ model }, model), text(`${spec.family} ${format.definition(spec)}`));
  const skipped = (row) => row.skipped && h("span", { class: row.warning && "warning" }, count(total(row.skipped)));
  const columns = [
    { title: "Model", kind: "key", cell: name },
    { title: "Learned from", cell: ({ n, spec }) => (spec.unit && n ? format.counted(n, "unit") : count(n)) },
    { title: "Skipped", cell: skipped },
    { title: "Ignored", cell: ({ ignored, n }) => count(ignored ?? (n && 0)) },
    rows.some(({ spec }) => spec.horizon) && { title: "Pending", cell: ({ pending }) => count(pending) },
  ];
  return table("Models", columns, rows);
}

/** Add up counts that are kept by reason. */
export const total = (counts) => Object.values(counts ?? {}).reduce((sum, count) => sum + count, 0);
