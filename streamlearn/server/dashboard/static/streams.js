// The page of all streams, and that of one.

import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { Lane } from "./lane.js";
import { card, facts, meter, notes, table, text } from "./parts.js";
import * as rates from "./rates.js";
import * as view from "./view.js";

const REJECTS_SHOWN = 20;
const RECORD_CHARACTERS = 1000;

const rate = (perSecond) => (perSecond === null ? "…" : format.rate(perSecond));

export function homePage() {
  const tiles = h("div");
  const welcome = () =>
    card(
      "No streams yet",
      null,
      h("p", {}, "Create a model and feed it, and it will appear here."),
      h("pre", {}, "streamlearn create clicks beta clicked --by version\nstreamlearn feed clicks events.csv"),
    );
  return {
    element: h("div", { class: "page" }, h("h1", {}, "Streams"), tiles),
    update(streams) {
      tiles.classList.toggle("tiles", streams.length > 0);
      fill(tiles, streams.length ? streams.map(tile) : welcome());
    },
  };
}

function tile(stream) {
  const href = view.link({ stream: stream.stream });
  const rejected = format.count(stream.rejected);
  return h(
    "section",
    { class: "card", "aria-label": stream.stream },
    h("h2", {}, h("a", { href }, text(stream.stream))),
    facts([
      ["Position", format.count(stream.position)],
      ["Event rate", rate(rates.now(stream).events)],
      ["Rejected", stream.rejected ? h("a", { href, class: "warning" }, rejected) : rejected],
    ]),
    rates.sparkline(stream),
    modelList(stream),
  );
}

function modelList({ models }) {
  const item = ({ model, spec }) =>
    h(
      "li",
      {},
      h("a", { href: view.link({ model }) }, text(model)),
      h("span", { class: "tag" }, spec.family),
      text(format.definition(spec)),
    );
  return models.length ? h("ul", { class: "models" }, models.map(item)) : notes(["No model reads this stream."]);
}

export function streamPage({ stream: name, id }) {
  const [top, rejects, status] = [
    h("div", { class: "page" }),
    h("div", { class: "stack" }),
    h("div", { class: "status" }),
  ];
  const path = `streams/${encodeURIComponent(name)}/rejects?limit=${REJECTS_SHOWN}`;
  const lane = new Lane(path, status, (answer) => fill(rejects, answer && rejectTables(answer)));
  return {
    element: h("div", { class: "page" }, top, card("Rejects", null, status, rejects)),
    close: () => lane.close(),
    update(streams) {
      const stream = streams.find((found) => found.id === id);
      fill(top, summary(stream));
      lane.want(() => undefined, null, stream.rejected);
    },
  };
}

function summary(stream) {
  const fields = Object.entries(stream.fields).map(([name, type]) =>
    h("li", { class: "tag" }, text(name), `: ${type}`),
  );
  const peak = `The last ${rates.KEPT_SECONDS / 60} minutes, while this page was open. Peak: ${rate(rates.peak(stream))}`;
  return [
    h("h1", {}, text(stream.stream), h("span", { class: "tag" }, "stream")),
    card(
      "Flow",
      null,
      facts([
        ["Position", format.count(stream.position)],
        ["Event rate", rate(rates.now(stream).events)],
        ["Rejected", format.count(stream.rejected)],
        ["Reject rate", rate(rates.now(stream).rejects)],
        ["Retracted", format.count(stream.retracted)],
        ["Log", format.bytes(stream.bytes)],
      ]),
      rates.sparkline(stream),
      notes([peak]),
    ),
    card("Models", null, modelList(stream), h("ul", { class: "row", "aria-label": "Fields" }, fields)),
  ];
}

function rejectTables({ rejected, reasons, rejects }) {
  if (!rejected) return notes(["No record has been rejected."]);
  const start = (record) => record.slice(0, RECORD_CHARACTERS) + (record.length > RECORD_CHARACTERS ? "…" : "");
  const reasonColumns = [
    { title: "Reason", words: true, cell: ([reason]) => h("bdi", { class: "prose" }, reason) },
    { title: "Records", cell: ([, records]) => [format.count(records), meter(records / rejected)] },
  ];
  const recordColumns = [
    { title: "Arrived (UTC)", words: true, cell: (row) => row.arrival.slice(0, 19).replace("T", " ") },
    { title: "Source", words: true, cell: (row) => text(row.source) },
    { title: "Line", cell: (row) => format.count(row.line) },
    { title: "Reason", words: true, cell: (row) => h("bdi", { class: "prose" }, row.reason) },
    { title: "Record", words: true, cell: (row) => h("code", { class: "prose" }, start(row.record)) },
  ];
  return [
    table("Reasons", reasonColumns, Object.entries(reasons)),
    h("h3", {}, `The last ${format.counted(rejects.length, "record")}, newest first`),
    table("Rejected records", recordColumns, rejects.toReversed()),
  ];
}
