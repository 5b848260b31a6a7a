// Makes the prediction form. Its values are part of the view, so a prediction follows the slider and new events.

import { fill, h, setValue } from "./dom.js";
import * as format from "./format.js";
import { byTerm, estimateColumns, termColumn } from "./keys.js";
import { card, field, keyColumns, notes, stack, table, text, warnings } from "./parts.js";
import * as view from "./view.js";

const HINTS = { key: "all listed", optional: "optional" };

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
  const body = stack();
  const element = card("Prediction", null, form, body);

  /** The sections above are drawn first. They may have grown with the answer, which is then brought back into view. */
  function draw(figures) {
    for (const { name, input } of controls) setValue(input, view.get(`input.${name}`));
    fill(body, figures && answer(model, figures));
    if (figures === shown) return;
    if (asked) body.scrollIntoView({ block: "nearest" });
    shown = figures;
    asked = false;
    const known = new Map(Object.entries(figures?.levels ?? {}));
    for (const name of model.spec.by) known.set(name, new Set(figures?.posteriors.rows.map(({ key }) => key[name])));
    const option = (value) => h("option", { value });
    for (const { name, levels } of controls) fill(levels, [...(known.get(name) ?? [])].map(option));
  }
  return { element, draw };
}

/** A note on a value that the model has never met is a warning, and goes before the figures. */
function answer(model, { predictions: { rows, notes: remarks }, level }) {
  const isWarning = (note) => note.includes("has learned nothing about");
  return [
    warnings(remarks.filter(isWarning)),
    predictions(model, rows, level),
    notes(remarks.filter((note) => !isWarning(note))),
  ];
}

function predictions({ spec, quantity }, rows, level) {
  const has = (name) => rows.some((row) => typeof row[name] === "number");
  const scores = [
    has("log_density") && { title: "Log density", cell: (row) => format.number(row.log_density) },
    has("cdf") && { title: "P(at most that)", cell: (row) => format.chance(row.cdf) },
  ];
  const keys = keyColumns(spec.by);
  if (rows[0]?.terms) {
    const estimates = estimateColumns(format.ofScale(quantity.scale), level);
    const terms = table("Predictions", [...keys, termColumn, ...estimates], rows.flatMap(byTerm));
    return [terms, has("log_density") && table("Scores", [...keys, ...scores], rows)];
  }
  const share = format.level(level);
  const isChance = has("probability") && rows.every((row) => row.mean === row.probability);
  const form = isChance ? format.percent : format.number;
  const [title, centre] = has("median") ? ["Median", "median"] : [isChance ? "Probability" : "Mean", "mean"];
  const ends = (row) => row[`${centre}_interval`];
  const spread = (row) => format.spreadOf(ends(row));
  const next = (row) => format.span(row.interval, format.number, format.spreadOf(row.interval));
  const columns = [
    { title, cell: (row) => h("strong", {}, form(row[centre], spread(row))) },
    {
      title: `${share} interval of the ${title.toLowerCase()}`,
      cell: (row) => format.span(ends(row), form, spread(row)),
    },
    !isChance && { title: `${share} of next observations`, cell: next },
  ];
  return table("Predictions", [...keys, ...columns, ...scores], rows);
}
