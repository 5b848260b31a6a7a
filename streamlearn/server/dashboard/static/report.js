// The report on a stream's experiment: every model's verdict, and its lifts over one control.

import { ask } from "./api.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { versionOf } from "./health.js";
import { Lane } from "./lane.js";
import { glossary, keyName, labelled, liftColumns, verdict } from "./lifts.js";
import { card, checkedLevel, choose, notes, stacked, table, text, worded } from "./parts.js";
import * as view from "./view.js";

export function reportSection({ stream: name, models }) {
  const control = h("select", { onchange: () => view.change(view.regroup("against", JSON.parse(control.value))) });
  const [status, body] = [h("div", { class: "status" }), h("div", { class: "stack" })];
  const element = card("Report", h("label", {}, "Control", control), status, body);
  element.hidden = true;
  let shown = null;

  function send({ against, minimize }, signal) {
    const [field = "", value = ""] = Object.entries(against)[0] ?? [];
    const query = [
      ["field", field],
      ["control", value],
      ["level", checkedLevel()],
      ...minimize.map((model) => ["minimize", model]),
    ];
    return ask(`streams/${encodeURIComponent(name)}/experiment?${new URLSearchParams(query)}`, undefined, signal);
  }
  const lane = new Lane(send, status, (answer) => {
    shown = answer;
    element.hidden = answer?.report === null;
    draw();
  });
  body.addEventListener("change", ({ target }) =>
    view.change({ [`minimize.${target.name}`]: target.checked ? 1 : "" }),
  );

  function draw() {
    const report = shown?.report;
    if (!report) return fill(body);
    const keys = Object.entries(shown.arms).flatMap(([field, values]) => values.map((value) => [field, value]));
    const pairs = keys.map(([field, value]) => [
      JSON.stringify({ [field]: value }),
      labelled(`${field}=${value}`, shown.labels),
    ]);
    choose(control, pairs, JSON.stringify(report.against));
    fill(body, metrics(shown, models), notes(report.notes.map(worded)), glossary(view.level()));
    for (const box of body.querySelectorAll("input")) box.checked = view.isOn(`minimize.${box.name}`);
  }

  function update(stream) {
    models = stream.models;
    const minimize = Object.keys(view.group("minimize")).filter((model) => view.isOn(`minimize.${model}`));
    const question = () => ({ against: view.group("against"), minimize, level: view.get("level") });
    lane.want(question, null, versionOf(stream));
    draw();
  }
  return { element, update, close: () => lane.close() };
}

/** Give each model its verdicts, and then one table for all, so that their lifts share a scale. */
function metrics({ report: { metrics: rows, against }, labels }, models) {
  const form = (row) => format.ofScale(models.find(({ model }) => model === row.model)?.quantity.scale);
  const spread = (row) => format.spreadOf(row.difference_interval);
  const value = (row, mean, n) => stacked(form(row)(mean, spread(row)), n !== null && `of ${format.count(n)}`);
  const [[field, control]] = Object.entries(against);
  function link({ model }) {
    const minimize = view.isOn(`minimize.${model}`) && { minimize: 1 };
    return h("a", { href: view.link({ model, [`against.${field}`]: control, ...minimize }) }, text(model));
  }
  function sentence(row) {
    const group = Object.entries(row.key).filter(([name]) => name !== field);
    const scope = group.map(([name, value]) => `, ${name}=${value}`).join("");
    return verdict(row.decided, link(row), `${scope}: ${labelled(row.verdict, labels)}`);
  }
  const groupOf = (row) => JSON.stringify([row.model, { ...row.key, [field]: "" }]);
  const verdicts = [...new Map(rows.map((row) => [groupOf(row), row])).values()];
  const compared = rows.filter((row) => row.n !== null);
  const lower = (row) =>
    h("input", { type: "checkbox", name: row.model, "aria-label": `Lower is better for ${row.model}` });
  const columns = [
    {
      title: "Metric",
      kind: "key",
      cell: (row) => stacked(link(row), keyName(Object.values(row.key).join(", "), labels)),
    },
    ...liftColumns(compared, view.level()),
    { title: "Control", cell: (row) => value(row, row.control_value, row.control_n) },
    { title: "Value", cell: (row) => value(row, row.value, row.n) },
    { title: "Lower is better", cell: lower },
  ];
  return [h("div", { class: "stack verdicts" }, verdicts.map(sentence)), table("Metrics", columns, compared)];
}
