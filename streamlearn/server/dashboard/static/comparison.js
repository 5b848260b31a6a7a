// Which key is best, or in a model without keys which level, and how each stands against a control.

import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { card, keyColumns, meter, notes, table } from "./parts.js";
import * as view from "./view.js";

export function comparisonSection({ spec }) {
  const minimize = h("input", {
    type: "checkbox",
    onchange: () => view.change({ minimize: minimize.checked ? 1 : "" }),
  });
  const control = h("select", { onchange: () => view.change(view.regroup("against", JSON.parse(control.value))) });
  const controls = h(
    "div",
    { class: "row" },
    h("label", {}, minimize, "Lower is better"),
    h("label", {}, "Control", control),
  );
  const body = h("div", { class: "stack" });
  const element = card("Comparison", controls, body);
  element.hidden = true;

  function show(figures) {
    if (figures) element.hidden = !figures.comparison;
    const { rows = [], notes: remarks = [], verdict } = figures?.comparison ?? {};
    const [chosen, filter] = [JSON.stringify(view.group("against")), view.group("key")];
    const keyed = spec.by.length > 0;
    const whole = keyed && spec.by.every((name) => Object.hasOwn(filter, name));
    const fields = keyed ? spec.by : Object.keys(view.group("against"));
    const open = whole ? fields.slice(-1) : fields.filter((name) => !Object.hasOwn(filter, name));
    const keys = rows.map(({ key }) => Object.fromEntries(open.map((name) => [name, key[name]])));
    const named = (keyed ? keys : levels(figures)).map((key) => JSON.stringify(key));
    const label = (key) => Object.entries(key).map(([name, value]) => (keyed ? value : `${name}=${value}`));
    const option = (value) => h("option", { value }, label(JSON.parse(value)).join(", ") || "none");
    fill(control, [...new Set(["{}", ...[chosen, ...named].sort()])].map(option)).value = chosen;
    const marked = ({ key }) => whole && spec.by.every((name) => key[name] === filter[name]);
    const standings = table("Standings", [...keyColumns(open), ...columns(rows)], rows, marked);
    fill(body, verdict && sentence(verdict), standings, notes(remarks));
  }
  return { element, show, update: () => (minimize.checked = Boolean(view.get("minimize"))) };
}

const levels = (figures) =>
  Object.entries(figures?.levels ?? {}).flatMap(([field, values]) => values.map((value) => ({ [field]: value })));

const sentence = ({ decided, text }) => h("p", { class: decided ? "verdict decided" : "verdict" }, text);

function columns(rows) {
  const interval = `${format.level(view.get("level"))} interval`;
  const spread = ({ interval: [low, high] }) => (high - low) / 4;
  const standing = [
    { title: "P(best)", cell: (row) => [format.chance(row.p_best), meter(row.p_best)] },
    { title: "Expected loss", cell: (row) => format.number(row.expected_loss) },
    { title: "Mean", cell: (row) => format.number(row.mean, spread(row)) },
  ];
  if (!rows.some((row) => row.control)) {
    return [...standing, { title: interval, cell: (row) => format.interval(row.interval, spread(row)) }];
  }
  const against = (title, cell, own = "") => ({ title, cell: (row) => (row.control ? own : cell(row)) });
  return [
    ...standing,
    against("P(beats control)", (row) => format.chance(row.p_beats_control), "control"),
    against("Difference", (row) => format.number(row.difference)),
    against("Lift", (row) => format.change(row.lift)),
    against(`${interval} of the lift`, (row) => format.span(row.lift_interval, format.change)),
  ];
}
