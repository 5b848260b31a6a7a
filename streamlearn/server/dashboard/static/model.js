// A model's page. Its tables come from one request and its picture from another. A section is {element, draw(figures)}.

import { ask, Failure } from "./api.js";
import { comparisonSection } from "./comparison.js";
import { arrange, fill, h, put } from "./dom.js";
import * as format from "./format.js";
import { troubles, versionOf } from "./health.js";
import { keysSection, searchBar } from "./keys.js";
import { Lane } from "./lane.js";
import { verdict } from "./lifts.js";
import { card, checkedLevel, facts, field, notes, OPTIONS, text, warnings, worded } from "./parts.js";
import { pictureSection } from "./picture.js";
import { predictionSection } from "./prediction.js";
import { slider } from "./slider.js";
import * as view from "./view.js";

const WHOLE_NUMBERS = { at: "The position", top: "The option “Keys drawn”", offset: "The offset" };

export function modelPage(model) {
  const path = `models/${encodeURIComponent(model.model)}`;
  const [summary, attention, lead, remarks] = [0, 1, 2, 3].map(() => h("div", { class: "stack" }));
  const [status, about] = [h("div", { class: "status" }), h("p", { class: "about" })];
  const [position, options, search, picture] = [slider(), optionsForm(model), searchBar(model), pictureSection()];
  const [comparison, keys, prediction] = [comparisonSection(model), keysSection(model), predictionSection(model)];
  const sections = h("div", { class: "page" });
  let [stream, figures, closed] = [null, null, false];

  const lane = (route, element, show) =>
    new Lane(
      (question, signal) => ask(`${path}/${route}`, checked(question), signal),
      element,
      (answer) => {
        show(answer);
        draw();
      },
    );
  const figuresLane = lane("figures", status, (answer) => (figures = answer));
  const pictureLane = lane("chart", picture.status, picture.show);

  /** List the sections that have something to say, with the answer first. */
  function shownSections() {
    if (!figures) return [];
    if (!figures.matching && view.get("search")) return [];
    if (!figures.n) return picture.hasPanels() ? [picture] : [];
    const middle = figures.keys > figures.page_size ? [keys, picture] : [picture, keys];
    if (!figures.comparison) return [...middle, prediction];
    const leads = model.spec.by.length > 0 || Object.keys(figures.levels).length === 1;
    return leads ? [comparison, ...middle, prediction] : [...middle, comparison, prediction];
  }

  function draw() {
    const elements = shownSections().map((section) => section.element);
    arrange(sections, elements.toSpliced(elements[0] === comparison.element ? 1 : 0, 0, remarks));
    fill(summary, figures && headline(model, figures));
    fill(attention, warnings(troubles(stream, figures ? [figures] : [])));
    fill(lead, figures && leadOf(model, figures));
    fill(remarks, figures && notes(figures.notes.map(worded)));
    for (const section of [options, search, comparison, picture, keys, prediction]) section.draw(figures);
  }

  async function update(streams) {
    stream = streams.find((found) => found.models.some(({ id }) => id === model.id));
    fill(about, description(model, stream));
    position.update(stream);
    draw();
    const answered = figuresLane.want(figuresQuestion, ...moment(stream));
    // At the head, the two take turns with the statistics that the daemon holds. In the past, each folds its own,
    // unless the picture must wait to learn which keys a search has found.
    const waits = !view.get("at") || view.get("search");
    if (waits) await answered;
    const key = view.get("search") ? figures?.focus : view.group("key");
    if (!closed && (!waits || (figures && figuresLane.idle)))
      pictureLane.want((at) => pictureQuestion(at, key), ...moment(stream));
  }

  const title = h("h1", {}, text(model.model), h("span", { class: "tag" }, model.spec.family));
  const element = h(
    "div",
    { class: "page whole" },
    h("div", { class: "head" }, h("div", { class: "title" }, title, about), summary),
    h("div", { class: "row tools" }, search.element, options.element),
    status,
    attention,
    lead,
    sections,
    position.element,
  );
  function close() {
    closed = true;
    for (const part of [figuresLane, pictureLane, picture]) part.close();
  }
  return { element, update, close };
}

/** Give the position asked about, and the version of the log that answers. New events leave the past as it was. */
function moment(stream) {
  const at = setting("at", Number) ?? null;
  return [view.get("at") || null, at !== null && at < stream.position ? null : versionOf(stream)];
}

/** A setting that is not there stays out of the request. */
const setting = (name, read = String) => (view.get(name) ? read(view.get(name)) : undefined);

/** Refuse in plain words what the daemon could only call a request that is not valid. */
function checked(question) {
  checkedLevel();
  for (const [name, subject] of Object.entries(WHOLE_NUMBERS)) {
    const given = view.get(name);
    if (!/^\d{0,15}$/.test(given)) throw new Failure(422, `${subject} must be a whole number, not “${given}”.`);
  }
  return question;
}

const query = (at) => ({
  at: at && Number(at),
  level: view.level() || view.get("level"),
  prior: setting("prior"),
  since: setting("since"),
  until: setting("until"),
});

const figuresQuestion = (at) => ({
  ask: query(at),
  key: view.group("key"),
  search: view.get("search"),
  offset: setting("offset", Number),
  minimize: view.isOn("minimize"),
  against: view.group("against"),
  point: view.group("input"),
});

const pictureQuestion = (at, key) => ({
  ...query(at),
  inputs: [key],
  kind: setting("kind"),
  top: setting("top", Number),
  minimize: view.isOn("minimize"),
});

const description = ({ spec }, { stream }) => [
  h("bdi", {}, format.definition(spec)),
  ` · prior ${spec.prior} · reads `,
  h("a", { href: view.link({ stream }) }, h("bdi", {}, stream)),
];

const headline = ({ spec }, figures) =>
  facts([
    ["At position", format.count(figures.position)],
    ["Learned from", spec.unit ? format.counted(figures.n, "unit") : format.count(figures.n)],
    figures.pending > 0 && ["Pending", format.count(figures.pending)],
    figures.ignored > 0 && ["Ignored", format.count(figures.ignored)],
    spec.by.length > 0 && ["Keys", format.count(figures.keys)],
  ]);

/** Say why there is nothing to see; or, for a model of one number, what that number is. */
function leadOf({ spec, quantity }, figures) {
  if (!figures.position && !view.get("at"))
    return card("No events yet", null, h("p", {}, "The answer will appear here once the model's stream is fed."));
  if (!figures.n) return card(figures.position ? "Nothing learned yet" : "No events yet", null);
  if (!figures.matching && view.get("search")) return card("No key matches the search", null);
  const [{ terms, mean, sd, interval } = {}] = figures.posteriors.rows;
  if (spec.by.length || terms || mean === null) return null;
  const form = format.ofScale(quantity.scale);
  const range = `With ${format.level(view.level())} probability, it lies from ${format.span(interval, form, sd)}.`;
  return verdict(true, "The ", h("bdi", {}, quantity.label), ` is about ${form(mean, sd)}. ${range}`);
}

function optionsForm({ spec }) {
  const examples = {
    level: "95%",
    prior: spec.prior,
    since: "30d, or a time",
    until: "2026-01-31",
    top: "the top few",
  };
  const inputs = Object.keys(OPTIONS).map((name) =>
    h("input", { name, placeholder: examples[name], autocomplete: "off" }),
  );
  const onsubmit = (event) => {
    event.preventDefault();
    view.change(Object.fromEntries(inputs.map((input) => [input.name, input.value.trim()])));
  };
  const form = h(
    "form",
    { class: "row", onsubmit },
    inputs.map((input) => field(OPTIONS[input.name], input)),
    h("button", {}, "Apply"),
  );
  const title = h("summary");
  function draw() {
    const set = inputs.filter(({ name }) => view.get(name)).map(({ name }) => `${name} ${view.get(name)}`);
    fill(title, set.length ? `Options: ${set.join(" · ")}` : "Options");
    for (const input of inputs) put(input, view.get(input.name));
  }
  return { element: h("details", {}, title, form), draw };
}
