// A model's picture, with a choice of its kinds. Titles, legend and notes are HTML, which wraps on a phone.

import { fill, h } from "./dom.js";
import { notes, worded } from "./parts.js";
import { clear, draw } from "./plot.js";
import * as view from "./view.js";

export function pictureSection() {
  const [heading, kinds] = [
    h("div", { class: "title" }, h("h2", {}, "Picture")),
    h("div", { class: "tabs", role: "group", "aria-label": "Kind of picture" }),
  ];
  const [status, legend, remarks] = [
    h("div", { class: "status" }),
    h("ul", { class: "legend" }),
    h("div", { class: "stack" }),
  ];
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
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  const resized = new ResizeObserver(() => requestAnimationFrame(plot));
  let [chart, offered] = [null, []];

  function update() {
    const current = view.get("kind") || chart?.kind;
    const tab = (kind) => h("a", { href: view.changed({ kind }), "aria-current": kind === current && "true" }, kind);
    const usual =
      !offered.length && view.get("kind") && h("a", { href: view.changed({ kind: "" }) }, "the usual picture");
    fill(kinds, offered.length > 1 && offered.map(tab), usual);
  }

  async function show(answer) {
    [chart, offered] = [answer, answer?.kinds ?? offered];
    const panels = chart?.panels ?? [];
    update();
    while (grid.children.length > panels.length) {
      clear(grid.lastChild.lastChild);
      grid.lastChild.remove();
    }
    while (grid.children.length < panels.length)
      grid.append(h("figure", {}, h("figcaption"), h("div", { role: "img" })));
    grid.style.setProperty("--columns", chart?.columns ?? 1);
    fill(heading, h("h2", {}, h("bdi", {}, chart?.title ?? "Picture")), chart && notes([chart.subtitle]));
    fill(legend, entries(panels));
    fill(remarks, chart && notes(chart.notes.map(worded)));
    await plot();
  }

  function plot() {
    const drawn = (chart?.panels ?? []).map((panel, place) => {
      const [caption, canvas] = grid.children[place].children;
      fill(caption, panel.title && h("bdi", {}, panel.title));
      canvas.setAttribute("aria-label", `${panel.title || chart.title}: ${panel.y.label} against ${panel.x.label}`);
      return draw(canvas, panel, chart.panels.length > 1);
    });
    return Promise.all(drawn);
  }

  function close() {
    scheme.removeEventListener("change", plot);
    resized.disconnect();
    show(null);
  }

  scheme.addEventListener("change", plot);
  resized.observe(status); // As wide as the panels, and unlike them never changed by drawing
  return { element, status, show, update, close };
}

/** One for each distinct label. */
function entries(panels) {
  const marks = panels.flatMap((panel) => panel.marks).filter((mark) => mark.label);
  const swatch = ({ mark, role, colour }) => h("span", { class: `swatch ${mark} ${role} colour-${colour ?? "none"}` });
  const lasts = new Map(marks.map((mark) => [mark.label, mark]));
  return [...lasts.values()].map((mark) => h("li", {}, swatch(mark), h("bdi", { title: mark.label }, mark.label)));
}
