// Makes a stream's page: what needs attention, the report on its experiment, and where its events come from and go.

import { ask } from "./api.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { healthOfModels, lastEvent, modelTable, sourceTable, total, warningsOf } from "./health.js";
import { card, facts, meter, notes, stack, stacked, table, text, warnings, withCommand } from "./parts.js";
import { LiveQuery } from "./query.js";
import * as rates from "./rates.js";
import { reportSection } from "./report.js";

const RECORDS_SHOWN = 20;
const RECORD_CHARACTERS = 1000;
const SKIPPED_OR_IGNORED = "A model skips an event that it cannot use, and ignores one that its filter leaves out.";

export function streamPage(stream) {
  const [summary, attention, flow, sources, models] = [stack(), stack(), stack(), stack(), stack()];
  const [report, skipped, rejects] = [reportSection(stream), skippedSection(), rejectsSection(stream)];
  const health = healthOfModels(stream, draw);

  function draw() {
    const tag = ([name, type]) => h("li", { class: "tag" }, text(name), `: ${type}`);
    fill(summary, headline(stream));
    fill(attention, warnings(warningsOf([...stream.sources, ...health.models()]).map(withCommand)));
    fill(flow, graph(stream));
    fill(sources, sourceTable(stream));
    fill(
      models,
      modelTable(stream, health.models()),
      notes([stream.models.length ? SKIPPED_OR_IGNORED : "No model reads this stream."]),
      h("ul", { class: "row", "aria-label": "Fields" }, Object.entries(stream.fields).map(tag)),
    );
    skipped.update(health.models());
  }

  function update(streams) {
    stream = streams.find(({ id }) => id === stream.id);
    draw();
    for (const part of [health, report, rejects]) part.update(stream);
  }

  const title = h("h1", {}, text(stream.stream), h("span", { class: "tag" }, "stream"));
  const element = h(
    "div",
    { class: "page" },
    h("div", { class: "head" }, title, summary),
    attention,
    report.element,
    card("Flow", null, flow, sources),
    card("Models", null, health.status, models),
    skipped.element,
    rejects.element,
  );
  flow.classList.add("flow");
  return { element, update, close: () => [health, report, skipped, rejects].forEach((part) => part.close()) };
}

const headline = (stream) =>
  facts([
    ["Position", format.count(stream.position)],
    ["Event rate", format.rate(rates.now(stream))],
    ["Last event", lastEvent(stream)],
  ]);

const graph = (stream) => [
  facts([
    ["Rejected", format.count(stream.rejected)],
    ["Reject rate", format.rate(rates.now(stream, "rejected"))],
    ["Retracted", format.count(stream.retracted)],
    ["Log", format.bytes(stream.bytes)],
  ]),
  rates.sparkline(stream),
  notes([
    `Events in the last ${rates.KEPT_SECONDS / 60} minutes, with a peak of ${format.rate(rates.peak(stream))}. ` +
      "The line is dotted where this page was not watching.",
  ]),
];

/** Finding a skipped event may take a search of the whole log, so it is done again only when their number changes. */
function skippedSection() {
  const body = stack();
  const pathOf = (model) => `models/${encodeURIComponent(model)}/skipped?limit=${RECORDS_SHOWN}`;
  const send = (models, signal) => Promise.all(models.map((model) => ask(pathOf(model), undefined, signal)));
  const place = (event) => `position ${format.count(event.position)}`;
  const tables = ({ model, reasons, events }) => [
    h("h3", {}, text(model)),
    recordTables(`Reasons of ${model}`, reasons, `Events skipped by ${model}`, events, place),
  ];
  const query = new LiveQuery(send, (answers) => fill(body, answers?.map(tables)));
  const element = card("Skipped events", null, query.status, body);
  const skips = ({ skipped }) => total(skipped);
  function update(healths) {
    const skipping = healths.filter(skips).sort((one, other) => Boolean(other.warning) - Boolean(one.warning));
    element.hidden = !skipping.length;
    query.update(skipping.map(skips).join(), () => skipping.map(({ model }) => model));
  }
  return { element, update, close: () => query.close() };
}

function rejectsSection({ stream: name }) {
  const body = stack();
  const path = `streams/${encodeURIComponent(name)}/rejects?limit=${RECORDS_SHOWN}&characters=${RECORD_CHARACTERS}`;
  const place = ({ source, line }) => text(`${source}, line ${format.count(line)}`);
  const tables = ({ rejected, reasons, rejects }) =>
    rejected
      ? recordTables("Reasons", reasons, "Rejected records", rejects, place)
      : notes(["No record has been rejected."]);
  const send = (_, signal) => ask(path, undefined, signal);
  const query = new LiveQuery(send, (answer) => fill(body, answer && tables(answer)));
  const update = ({ rejected }) => query.update(rejected);
  return { element: card("Rejects", null, query.status, body), update, close: () => query.close() };
}

/** Count records by their reasons, and list the last of them, each with the `place` where it was found. */
function recordTables(reasonsLabel, reasons, recordsLabel, records, place) {
  const all = total(reasons);
  const reason = { title: "Reason", kind: "prose", cell: (row) => text(row.reason) };
  const counted = { title: "Records", cell: ({ count }) => stacked(format.count(count), meter(count / all)) };
  const columns = [
    { title: "Arrived (UTC)", kind: "prose", cell: (row) => stacked(format.time(row.arrival), place(row)) },
    reason,
    { title: "Record", kind: "record", cell: (row) => h("code", {}, row.record) },
  ];
  const counts = Object.entries(reasons).map(([reason, count]) => ({ reason, count }));
  return [
    table(reasonsLabel, [reason, counted], counts),
    records.length > 0 && notes([`The last ${format.counted(records.length, "record")}, newest first:`]),
    table(recordsLabel, columns, records.toReversed()),
  ];
}
