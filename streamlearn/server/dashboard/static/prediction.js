// The prediction form. Its values are part of the view, so a prediction follows the slider and new events.

import { fill, h, put } from "./dom.js";
import * as format from "./format.js";
import { estimateColumns, termColumn } from "./keys.js";
import { byTerm, card, field, keyColumns, notes, table, text } from "./parts.js";
import * as view from "./view.js";

const HINTS = { key: "the keys listed", optional: "optional" };

export function predictionSection({ spec, inputs }) {
  const controls = inputs.map(({ name, type, role }, place) => ({
    name,
    levels: h("datalist", { id: `levels-${place}` }),
    input: h("input", {
      list: type === "text" && `levels-${place}`,
      placeholder: HINTS[role] ?? type,
      required: role === "needed",
      autocomplete: "off",
      dir: "auto",
    }),
  }));
  function onsubmit(event) {
    event.preventDefault();
    view.change(
      view.regroup("input", Object.fromEntries(controls.map(({ name, input }) => [name, input.value.trim()]))),
    );
  }
  const fields = controls.map(({ name, input, levels }) => [field(text(name), input), levels]);
  const form = h("form", { class: "row", onsubmit }, fields, h("button", { class: "primary" }, "Predict"));
  const body = h("div", { class: "stack" });

  function show(figures) {
    fill(body, figures && [predictions(spec, figures.predictions.rows), notes(figures.predictions.notes)]);
    const known = new Map(Object.entries(figures?.levels ?? {}));
    for (const name of spec.by) known.set(name, new Set(figures?.posteriors.rows.map(({ key }) => key[name])));
    for (const { name, levels } of controls)
      fill(
        levels,
        [...(known.get(name) ?? [])].map((value) => h("option", { value })),
      );
  }
  const update = () => controls.forEach(({ name, input }) => put(input, view.get(`input.${name}`)));
  return { element: card("Prediction", null, form, body), show, update };
}

function predictions(spec, rows) {
  const has = (name) => rows.some((row) => typeof row[name] === "number");
  const optional = (name, title) => has(name) && { title, cell: (row) => format.number(row[name], row.scale) };
  const scores = [optional("log_density", "Log density"), optional("cdf", "P(at most that)")];
  if (rows[0]?.terms) {
    const terms = table(
      "Predictions",
      [...keyColumns(spec.by), termColumn, ...estimateColumns()],
      rows.flatMap(byTerm),
    );
    return [terms, has("log_density") && table("Scores", [...keyColumns(spec.by), ...scores], rows)];
  }
  const level = format.level(view.get("level"));
  const columns = [
    ...keyColumns(spec.by),
    optional("median", "Median") || { title: "Mean", cell: (row) => format.number(row.mean, row.scale) },
    { title: `Next observation, ${level}`, cell: (row) => format.interval(row.interval, row.scale) },
    {
      title: `${has("median") ? "Median" : "Mean"}, ${level}`,
      cell: (row) => format.interval(row.median_interval ?? row.mean_interval, row.scale),
    },
    ...scores,
  ];
  return table("Predictions", columns, rows);
}
