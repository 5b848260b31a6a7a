// Makes what a model's verdict and a stream's report share: the sentence, and each lift with its interval as a picture.

import { h, svg } from "./dom.js";
import * as format from "./format.js";
import { stacked } from "./parts.js";
import { Scale } from "./scales.js";
import * as view from "./view.js";

const LONG_KEY = 24; // A key of more characters gets a wider column.
const OUTCOMES = { true: ["better", "Better"], false: ["worse", "Worse"], null: ["open", "Not sure yet"] };

export const verdict = (decided, ...sentence) => h("p", { class: decided ? "verdict decided" : "verdict" }, sentence);

/** Make the list from which the control is chosen. Each of its values is a key as JSON. */
export const controlSelect = () =>
  h("select", { onchange: ({ target }) => view.change(view.regroup("against", JSON.parse(target.value))) });

/** Count a key's observations, unless one of them may stand for many, as a row of clicks and impressions does. */
export const sampleSize = (spec, n) => !(spec.trials || spec.weight) && format.counted(n, spec.unit ? "unit" : "event");

/** Put the daemon's `labels` in the place of the long keys in a text. */
export const labelled = (text, labels) =>
  Object.keys(labels)
    .sort((one, other) => other.length - one.length)
    .reduce((short, value) => short.replaceAll(value, () => labels[value]), text);

/** Show a key by its label. Pointing at it shows it whole. */
export const keyName = (name, labels) =>
  h("bdi", { class: name.length > LONG_KEY ? "text long" : "text", title: name }, labelled(name, labels));

/** Where a lift has no meaning, as against a control below 0, the difference takes its place. */
function changeOf(row) {
  const relative = row.lift !== null || row.difference === null;
  const [middle, ends] = relative ? [row.lift, row.lift_interval] : [row.difference, row.difference_interval];
  const form = relative ? format.lift : (value) => format.signed(value, format.number(value));
  return { relative, middle, ends, form };
}

/** Make a scale that holds 0. If it is `centred` there, it lines up with others that are. */
function scaleOf(changes, centred) {
  const values = changes.flatMap(({ middle, ends }) => [middle, ...ends]).filter((value) => value !== null);
  return new Scale({ scale: "percent" }, [0, ...values, ...(centred ? values.map((value) => -value) : [])]);
}

const along = (scale, value) => `${(100 * scale.share(value)).toFixed(1)}%`;

function bar(row, scale) {
  const change = changeOf(row);
  const [low, high] = [change.ends[0] ?? scale.low, change.ends[1] ?? scale.high];
  const known = change.middle !== null;
  const label = known && `${change.form(change.middle)}, from ${format.span(change.ends, change.form)}`;
  return svg(
    "svg",
    { class: `lift ${OUTCOMES[row.beats_control][0]}`, role: known && "img", "aria-label": label },
    svg("line", { class: "zero", x1: along(scale, 0), x2: along(scale, 0), y2: "100%" }),
    known && svg("line", { class: "span", x1: along(scale, low), x2: along(scale, high), y1: "50%", y2: "50%" }),
    known && svg("circle", { cx: along(scale, change.middle), cy: "50%", r: 5 }),
  );
}

/** Label 0, and on each side of it the furthest tick that has room. */
function ruler(scale) {
  const tick = ([value, text]) => svg("text", { x: along(scale, value), y: "85%" }, format.signed(value, text));
  const hasRoom = ([value]) =>
    Math.abs(scale.share(value) - 0.5) < 0.44 && Math.abs(scale.share(value) - scale.share(0)) > 0.2;
  const ticks = scale.ticks(10).filter(hasRoom);
  const shown = [ticks.find(([value]) => value < 0), [0, "0"], ticks.findLast(([value]) => value > 0)].filter(Boolean);
  return svg("svg", { class: "ruler", role: "img", "aria-label": "The lift as a picture" }, shown.map(tick));
}

/** Make the columns of a lift: its figures, its picture, and what the sequential test has found, above a `detail`. */
export function liftColumns(rows, level, detail = () => null) {
  const changes = rows.filter((row) => !row.control).map(changeOf);
  const lifts = changes.filter(({ relative }) => relative);
  const scale = scaleOf(lifts, lifts.length < changes.length);
  // A difference is in its model's own units, so it shares a scale only with the others of that model.
  const scaleOfModel = ({ model }) => scaleOf(rows.filter((row) => row.model === model).map(changeOf), true);
  const scaleFor = (row) => (lifts.length && changeOf(row).relative ? scale : scaleOfModel(row));
  const title = lifts.length ? "Lift" : "Difference";
  function figures(row) {
    const { relative, middle, ends, form } = changeOf(row);
    const unlike = !relative && title === "Lift" && "difference";
    return middle !== null && stacked(h("strong", {}, form(middle)), format.span(ends, form), unlike);
  }
  function outcome(row) {
    const [kind, words] = row.control ? ["open", "Control"] : OUTCOMES[row.beats_control];
    return stacked(h("span", { class: `badge ${kind}` }, words), !row.control && detail(row));
  }
  return [
    { title: "Result", kind: "outcome", cell: outcome },
    { title: `${title}, ${format.level(level)} interval`, kind: "change", cell: figures },
    { title: "", kind: "picture", ruler: title === "Lift" ? ruler(scale) : "", cell: (row) => bar(row, scaleFor(row)) },
  ];
}

/** Explain the terms, which are pairs of a name and its meaning, after those of a lift. */
export function glossary(level, ...terms) {
  const lift =
    "How far a key lies above or below the control, as a share of the control. " +
    `The bar holds the true lift with ${format.level(level)} probability.`;
  const result =
    "“Better” and “Worse” stay valid however often you look, " +
    "so they take more evidence than a high probability or a bar that misses 0.";
  const entry = ([name, meaning]) => h("div", {}, h("dt", {}, name), " ", h("dd", {}, meaning));
  return h("dl", { class: "glossary" }, [["Lift", lift], ["Result", result], ...terms].map(entry));
}
