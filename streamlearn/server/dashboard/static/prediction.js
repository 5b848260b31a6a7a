// The prediction form. Its values are part of the view, so a prediction follows the slider and new events.

import { fill, h, put } from "./dom.js";
import * as format from "./format.js";
import { estimateColumns, termColumn } from "./keys.js";
import { byTerm, card, field, keyColumns, notes, table, text, warnings } from "./parts.js";
import * as view from "./view.js";

const HINTS = { key: "the keys listed", optional: "optional" };

export function predictionSection(model) {
  const controls = model.inputs.map(({ name, type, role }, place) => ({
    name,
    levels: h("datalist", { id: `levels-${place}` }),
    input: h("input", {
      list: type === "text" && `levels-${place}`,
      placeholder: HINTS[role] ?? type,
      required: role === "needed",
      autocomplete: "off",
      autocapitalize: "off",
      dir: "auto",
    }),
  }));
  let [shown, asked] = [null, false];
  function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(controls.map(({ name, input }) => [name, input.value.trim()]));
    asked = view.changed(view.regroup("input", values)) !== view.changed({});
    view.change(view.regroup("input", values));
  }
  const fields = controls.map(({ name, input, levels }) => [field(text(name), input), levels]);
  const form = h("form", { class: "row", onsubmit }, fields, h("button", { class: "primary" }, "Predict"));
  const body = h("div", { class: "stack" });
  const element = card("Prediction", null, form, body);

  /** The sections above are drawn first. They may have grown with the answer, which is then brought back into view. */
  function draw(figures) {
    for (const { name, input } of controls) put(input, view.get(`input.${name}`));
    fill(body, figures && answer(model, figures.predictions));
    if (figures === shown) return;
    if (asked) body.scrollIntoView({ block: "nearest" });
    [shown, asked] = [figures, false];
    const known = new Map(Object.entries(figures?.levels ?? {}));
    for (const name of model.spec.by) known.set(name, new Set(figures?.posteriors.rows.map(({ key }) => key[name])));
    const option = (value) => h("option", { value });
    for (const { name, levels } of controls) fill(levels, [...(known.get(name) ?? [])].map(option));
  }
  return { element, draw };
}

/** A note on a value that the model has never met is a warning, and goes before the figures. */
function answer(model, { rows, notes: remarks }) {
  const isWarning = (note) => note.includes("has learned nothing about");
  return [
    warnings(remarks.filter(isWarning)),
    predictions(model, rows),
    notes(remarks.filter((note) => !isWarning(note))),
  ];
}

function predictions({ spec, quantity }, rows) {
  const has = (name) => rows.some((row) => typeof row[name] === "number");
  const scores = [
    has("log_density") && { title: "Log density", cell: (row) => format.number(row.log_density) },
    has("cdf") && { title: "P(at most that)", cell: (row) => format.chance(row.cdf) },
  ];
  const keys = keyColumns(spec.by);
  if (rows[0]?.terms) {
    const estimates = estimateColumns(format.ofScale(quantity.scale));
    const terms = table("Predictions", [...keys, termColumn, ...estimates], rows.flatMap(byTerm));
    return [terms, has("log_density") && table("Scores", [...keys, ...scores], rows)];
  }
  const level = format.level(view.level());
  const isChance = has("probability") && rows.every((row) => row.mean === row.probability);
  const form = isChance ? format.percent : format.number;
  const [title, centre] = has("median") ? ["Median", "median"] : [isChance ? "Probability" : "Mean", "mean"];
  const ends = (row) => row[`${centre}_interval`];
  const spread = (row) => format.spreadOf(ends(row));
  const next = (row) => format.span(row.interval, format.number, format.spreadOf(row.interval));
  const columns = [
    { title, cell: (row) => h("strong", {}, form(row[centre], spread(row))) },
    {
      title: `${level} interval of the ${title.toLowerCase()}`,
      cell: (row) => format.span(ends(row), form, spread(row)),
    },
    !isChance && { title: `${level} of next observations`, cell: next },
  ];
  return table("Predictions", [...keys, ...columns, ...scores], rows);
}
