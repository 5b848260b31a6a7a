// Shows a model's picture, with a choice of its kinds. Titles, legend and notes are HTML, which wraps on a phone.

import { fill, h, isInUse } from "./dom.js";
import { notes, stack, worded } from "./parts.js";
import { markClasses, plot } from "./plot.js";
import * as view from "./view.js";

/** `status` is that of the query which fetches the chart. */
export function pictureSection(status) {
  const heading = h("div", { class: "title" }, h("h2", {}, "Picture"));
  const kinds = h("div", { class: "tabs", role: "group", "aria-label": "Kind of picture" });
  const [legend, remarks] = [h("ul", { class: "legend" }), stack()];
  const grid = h("div", { class: "panels" });
  const element = h(
    "section",
    { class: "card", "aria-label": "Picture" },
    h("div", { class: "head" }, heading, kinds),
    status,
    grid,
    legend,
    remarks,
  );
  const plots = [];
  const resized = new ResizeObserver(() => requestAnimationFrame(drawPanels));
  let [chart, offered, deferred] = [null, [], null];

  /** The page shows the notes of `figures`, which the chart has too, though perhaps with newer counts. */
  function draw(figures) {
    if (deferred) show(deferred);
    const said = new Set(figures?.notes.map(gist));
    fill(remarks, chart && notes(chart.notes.filter((note) => !said.has(gist(note))).map(worded)));
    const current = view.get("kind") || chart?.kind;
    const tab = (kind) => h("a", { href: view.changed({ kind }), "aria-current": kind === current && "true" }, kind);
    const usual =
      !offered.length && view.get("kind") && h("a", { href: view.changed({ kind: "" }) }, "the usual picture");
    fill(kinds, offered.length > 1 && offered.map(tab), usual);
  }

  /** A chart with a row for each key waits while the reader points at it, since its rows may change places. */
  function show(answer) {
    const hasRows = answer?.panels.some((panel) => panel.y.scale === "category");
    deferred = hasRows && isInUse(grid) ? answer : null;
    if (deferred) return;
    chart = answer;
    offered = answer?.kinds ?? offered;
    const panels = chart?.panels ?? [];
    while (plots.length < panels.length) plots.push(plot());
    while (grid.children.length > panels.length) grid.lastChild.remove();
    while (grid.children.length < panels.length)
      grid.append(h("figure", {}, h("figcaption"), plots[grid.children.length].element));
    grid.style.setProperty("--columns", chart?.columns ?? 1);
    fill(heading, h("h2", {}, h("bdi", {}, chart?.title ?? "Picture")), chart && notes([chart.subtitle]));
    fill(legend, legendEntries(panels));
    drawPanels();
  }

  function drawPanels() {
    if (!grid.clientWidth) return;
    chart?.panels.forEach((panel, place) => {
      fill(grid.children[place].firstChild, panel.title && h("bdi", {}, panel.title));
      plots[place].draw(panel, panel.title || chart.title, chart.panels.length > 1);
    });
  }

  resized.observe(status); // It is as wide as the panels, and unlike them never changed by drawing.
  const hasPanels = () => chart?.panels.length > 0;
  return { element, show, draw, hasPanels, close: () => resized.disconnect() };
}

/** Give the start of a note without its figures. */
const gist = (note) => note.replace(/[\d,]+/g, "").slice(0, 100);

/** Make an entry for each distinct label. */
function legendEntries(panels) {
  const marks = panels.flatMap((panel) => panel.marks).filter((mark) => mark.label);
  const swatch = (mark) => h("span", { class: `swatch ${markClasses(mark)}` });
  const lasts = new Map(marks.map((mark) => [mark.label, mark]));
  return [...lasts.values()].map((mark) => h("li", {}, swatch(mark), h("bdi", { title: mark.label }, mark.label)));
}
