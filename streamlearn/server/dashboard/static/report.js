// Shows the report on a stream's experiment: every model's verdict, and its lifts over one control.

import { ask } from "./api.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { versionOf } from "./health.js";
import { controlSelect, glossary, keyName, labelled, liftColumns, sampleSize, verdict } from "./lifts.js";
import {
  card,
  checkedLevel,
  notes,
  pageLink,
  setChoices,
  stack,
  stacked,
  table,
  withCommand,
  worded,
} from "./parts.js";
import { LiveQuery } from "./query.js";
import * as view from "./view.js";

export function reportSection({ stream: name, models }) {
  const [control, body] = [controlSelect(), stack()];
  const query = new LiveQuery(send, show);
  const element = card("Report", h("label", {}, "Control", control), query.status, body);
  element.hidden = true;
  let shown = null;

  async function send({ against, minimize }, signal) {
    const level = checkedLevel();
    const [field = "", value = ""] = Object.entries(against)[0] ?? [];
    const choices = new URLSearchParams({ field, control: value, level });
    for (const model of minimize) choices.append("minimize", model);
    return { ...(await ask(`streams/${encodeURIComponent(name)}/experiment?${choices}`, undefined, signal)), level };
  }

  function show(answer) {
    shown = answer;
    element.hidden = answer?.report === null;
    draw();
  }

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
    setChoices(control, pairs, JSON.stringify(report.against));
    fill(body, metrics(shown, models), notes(report.notes.map(worded)), glossary(shown.level));
    for (const box of body.querySelectorAll("input")) box.checked = view.isOn(`minimize.${box.name}`);
  }

  function update(stream) {
    models = stream.models;
    const minimize = Object.keys(view.group("minimize")).filter((model) => view.isOn(`minimize.${model}`));
    const question = () => ({ against: view.group("against"), minimize, level: view.get("level") });
    query.update(versionOf(stream), question);
    draw();
  }
  return { element, update, close: () => query.close() };
}

/** Give each model its verdicts, and then one table for all, so that their lifts share a scale. */
function metrics({ report: { metrics: rows, against }, labels, level }, models) {
  function value(row, mean, n) {
    const { spec, quantity } = models.find(({ model }) => model === row.model) ?? {};
    const figure = format.ofScale(quantity?.scale)(mean, format.spreadOf(row.difference_interval));
    return stacked(figure, spec && n !== null && sampleSize(spec, n));
  }
  const [[field, control]] = Object.entries(against);
  function link({ model }) {
    const minimize = view.isOn(`minimize.${model}`) && { minimize: 1 };
    return pageLink({ model, [`against.${field}`]: control, ...minimize }, model);
  }
  function sentence(row) {
    const group = Object.entries(row.key).filter(([name]) => name !== field);
    const scope = group.map(([name, value]) => `, ${name}=${value}`).join("");
    return verdict(row.decided, link(row), withCommand(`${scope}: ${labelled(row.verdict, labels)}`));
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
    ...liftColumns(compared, level),
    { title: "Control", cell: (row) => value(row, row.control_value, row.control_n) },
    { title: "Value", cell: (row) => value(row, row.value, row.n) },
    { title: "Lower is better", cell: lower },
  ];
  return [h("div", { class: "stack verdicts" }, verdicts.map(sentence)), table("Metrics", columns, compared)];
}
