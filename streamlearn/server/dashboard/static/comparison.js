// Shows which key is best, or in a model without keys which level, and how each stands against a control.

import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { controlSelect, glossary, keyName, labelled, liftColumns, sampleSize, verdict } from "./lifts.js";
import { card, meter, notes, setChoices, stack, stacked, table, text, withCommand, worded } from "./parts.js";
import * as view from "./view.js";

export function comparisonSection({ spec, quantity }) {
  const minimize = h("input", {
    type: "checkbox",
    onchange: () => view.change({ minimize: minimize.checked ? 1 : "" }),
  });
  const control = controlSelect();
  const controls = h(
    "div",
    { class: "row settings" },
    h("label", {}, "Control", control),
    h("label", {}, minimize, "Lower is better"),
  );
  const [sentence, body, terms] = [stack(), stack(), stack()];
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
      verdict(found?.decided, found ? withCommand(labelled(headline, labels)) : worded(headline)),
    );
    fill(
      body,
      table("Standings", columns(spec, quantity, fields, figures), ordered, marked),
      notes([...(isWider(figures) ? [WIDER] : []), ...others.map(worded)]),
    );
    fill(terms, found && explanations(quantity, figures));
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
  const inOrder = [...new Map(pairs)].sort(([, a], [, b]) => format.naturalOrder(a, b));
  setChoices(select, inOrder, JSON.stringify(chosen));
}

function columns(spec, quantity, fields, { comparison: { rows, labels }, level }) {
  const form = format.ofScale(quantity.scale);
  const spread = (row) => format.spreadOf(row.interval);
  const key = (row) => keyName(fields.map((name) => row.key[name]).join(", "), labels);
  const difference = (row) => format.signed(row.difference, format.gap(row.difference, quantity.scale, spread(row)));
  const beats = (row) => row.p_beats_control !== null && `${format.chance(row.p_beats_control)} to beat control`;
  return [
    { title: fields.join(", "), kind: "key titled", cell: (row) => stacked(key(row), sampleSize(spec, row.n)) },
    ...liftColumns(rows, level, beats),
    {
      title: estimateTitle(quantity),
      cell: (row) => stacked(form(row.mean, spread(row)), row.difference !== null && difference(row)),
    },
    { title: "P(best)", cell: (row) => stacked(format.chance(row.p_best), meter(row.p_best)) },
    { title: "Expected loss", kind: "loss", cell: (row) => format.gap(row.expected_loss, quantity.scale, spread(row)) },
  ];
}

function estimateTitle({ scale, label }) {
  if (scale === "percent") return "Rate";
  return label.includes("log(") ? "Mean of the log" : "Mean";
}

function explanations(quantity, { level, minimize }) {
  const best = minimize ? "lowest" : "highest";
  const unit = quantity.scale === "percent" ? ", in percentage points" : "";
  return glossary(
    level,
    ["P(best)", `The chance, on the events so far, that this key truly has the ${best} ${quantity.label}.`],
    ["Expected loss", `What you give up on average by choosing this key, should another be better${unit}.`],
  );
}
