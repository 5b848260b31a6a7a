// A model's answer: which key is best, or in a model without keys which level, and how each stands against a control.

import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { glossary, keyName, labelled, liftColumns, verdict } from "./lifts.js";
import { card, choose, meter, notes, stacked, table, text, worded } from "./parts.js";
import * as view from "./view.js";

export function comparisonSection({ spec, quantity }) {
  const minimize = h("input", {
    type: "checkbox",
    onchange: () => view.change({ minimize: minimize.checked ? 1 : "" }),
  });
  const control = h("select", { onchange: () => view.change(view.regroup("against", JSON.parse(control.value))) });
  const controls = h(
    "div",
    { class: "row settings" },
    h("label", {}, "Control", control),
    h("label", {}, minimize, "Lower is better"),
  );
  const [sentence, body, terms] = [0, 1, 2].map(() => h("div", { class: "stack" }));
  const element = card("Verdict", null, sentence, body, controls, terms);
  element.classList.add("answer");

  function draw(figures) {
    minimize.checked = view.isOn("minimize");
    if (!figures?.comparison) return;
    const { rows, notes: remarks, verdict: found, against, labels } = figures.comparison;
    const fields = Object.keys(against);
    const nameOf = ({ key }) => Object.fromEntries(fields.map((name) => [name, key[name]]));
    const choices = spec.by.length ? rows.map(nameOf) : levels(figures);
    offer(control, choices, against, spec.by.length > 0, labels);
    controls.hidden = !choices.length;

    const whole = spec.by.length > 0 && spec.by.every((name) => Object.hasOwn(figures.focus, name));
    const marked = ({ key }) => whole && spec.by.every((name) => key[name] === figures.focus[name]);
    const ordered = [...rows.filter((row) => row.control), ...rows.filter((row) => !row.control)];
    const scope = Object.entries(figures.focus).filter(([name]) => !fields.includes(name));
    const [headline, others] = found ? [found.text, remarks] : [remarks[0], remarks.slice(1)];
    fill(
      sentence,
      found && scope.length > 0 && notes([text(scope.map((pair) => pair.join("=")).join(", "))]),
      verdict(found?.decided, found ? labelled(headline, labels) : worded(headline)),
    );
    fill(
      body,
      table("Standings", columns(spec, quantity, fields, rows, labels), ordered, marked),
      notes([...(isWider(figures) ? [WIDER] : []), ...others.map(worded)]),
    );
    fill(terms, found && explanations(quantity));
  }
  return { element, draw };
}

const WIDER = "The matches share no value to narrow by, so the verdict and the picture also cover other keys.";

const isWider = ({ focus, matching, keys }) => view.get("search") && matching < keys && !Object.keys(focus).length;

const levels = (figures) =>
  Object.entries(figures.levels).flatMap(([field, values]) => values.map((value) => ({ [field]: value })));

function offer(select, keys, chosen, keyed, labels) {
  const name = (key) => Object.entries(key).map(([field, value]) => (keyed ? value : `${field}=${value}`));
  const pairs = [chosen, ...keys].map((key) => [JSON.stringify(key), labelled(name(key).join(", "), labels) || "none"]);
  const inOrder = [...new Map(pairs)].sort(([, a], [, b]) => a.localeCompare(b, "en", { numeric: true }));
  choose(select, inOrder, JSON.stringify(chosen));
}

function columns(spec, quantity, fields, rows, labels) {
  const form = format.ofScale(quantity.scale);
  const spread = (row) => format.spreadOf(row.interval);
  const key = (row) => keyName(fields.map((name) => row.key[name]).join(", "), labels);
  const difference = (row) => format.signed(row.difference, format.gap(row.difference, quantity.scale, spread(row)));
  const beats = (row) => row.p_beats_control !== null && `${format.chance(row.p_beats_control)} to beat control`;
  return [
    {
      title: fields.join(", "),
      kind: "key titled",
      cell: (row) => stacked(key(row), format.counted(row.n, spec.unit ? "unit" : "event")),
    },
    ...liftColumns(rows, view.level(), beats),
    {
      title: quantity.scale === "percent" ? "Rate" : quantity.label.includes("log(") ? "Mean of the log" : "Mean",
      cell: (row) => stacked(form(row.mean, spread(row)), row.difference !== null && difference(row)),
    },
    { title: "P(best)", cell: (row) => stacked(format.chance(row.p_best), meter(row.p_best)) },
    { title: "Expected loss", cell: (row) => format.gap(row.expected_loss, quantity.scale, spread(row)) },
  ];
}

function explanations(quantity) {
  const best = view.isOn("minimize") ? "lowest" : "highest";
  const unit = quantity.scale === "percent" ? ", in percentage points" : "";
  return glossary(
    view.level(),
    ["P(best)", `The chance, on the events so far, that this key truly has the ${best} ${quantity.label}.`],
    ["Expected loss", `What you give up on average by choosing this key, should another be better${unit}.`],
  );
}
