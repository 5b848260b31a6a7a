// Makes a model's page. Its tables come from one request, and its picture from another.
// A section is {element, draw(figures)}.

import { ask, Failure } from "./api.js";
import { comparisonSection } from "./comparison.js";
import { arrange, fill, h, setValue } from "./dom.js";
import * as format from "./format.js";
import { versionOf, warningsOf } from "./health.js";
import { keysSection, searchBar } from "./keys.js";
import { verdict } from "./lifts.js";
import { card, checkedLevel, facts, field, notes, OPTIONS, pageLink, stack, text, warnings, worded } from "./parts.js";
import { pictureSection } from "./picture.js";
import { predictionSection } from "./prediction.js";
import { LiveQuery } from "./query.js";
import { slider } from "./slider.js";
import * as view from "./view.js";

const WHOLE_NUMBERS = { at: "The position", top: "The option “Keys drawn”", offset: "The offset" };

export function modelPage(model) {
  const path = `models/${encodeURIComponent(model.model)}`;
  const figuresQuery = liveQuery("figures", (answer) => (figures = answer));
  const chartQuery = liveQuery("chart", (answer) => picture.show(answer));
  const [summary, attention, lead, remarks] = [stack(), stack(), stack(), stack()];
  const about = h("p", { class: "about" });
  const [position, options, search] = [slider(), optionsForm(model), searchBar(model)];
  const picture = pictureSection(chartQuery.status);
  const [comparison, keys, prediction] = [comparisonSection(model), keysSection(model), predictionSection(model)];
  const sections = h("div", { class: "page" });
  let [stream, figures, closed] = [null, null, false];

  function liveQuery(route, keep) {
    const send = (question, signal) => ask(`${path}/${route}`, checked(question), signal);
    return new LiveQuery(send, (answer) => {
      keep(answer);
      draw();
    });
  }

  /** List the sections that have something to say, with the answer first. */
  function shownSections() {
    if (!figures) return [];
    if (!figures.matching && view.get("search")) return [];
    if (!figures.n) return picture.hasPanels() ? [picture] : [];
    const middle = figures.keys > figures.page_size ? [keys, picture] : [picture, keys];
    if (!figures.comparison) return [...middle, prediction];
    return figures.has_arms ? [comparison, ...middle, prediction] : [...middle, comparison, prediction];
  }

  function draw() {
    const elements = shownSections().map((section) => section.element);
    arrange(sections, elements.toSpliced(elements[0] === comparison.element ? 1 : 0, 0, remarks));
    fill(summary, figures && headline(model, figures));
    fill(attention, figures?.warning && warnings([worded(figures.warning)]), sourcesWarning(stream));
    fill(lead, figures && leadOf(model, figures));
    fill(remarks, figures && notes(figures.notes.map(worded)));
    for (const section of [options, search, comparison, picture, keys, prediction]) section.draw(figures);
  }

  async function update(streams) {
    stream = streams.find((found) => found.models.some(({ id }) => id === model.id));
    fill(about, description(model, stream));
    position.update(stream);
    draw();
    const answered = figuresQuery.update(versionAt(stream), figuresQuestion, view.get("at") || null);
    // At the head, the two take turns with the statistics that the daemon holds. In the past, each folds its own,
    // unless the picture must wait to learn which keys a search has found.
    const waits = !view.get("at") || view.get("search");
    if (waits) await answered;
    const key = view.get("search") ? figures?.focus : view.group("key");
    if (!closed && (!waits || (figures && figuresQuery.isIdle)))
      chartQuery.update(versionAt(stream), (at) => chartQuestion(at, key), view.get("at") || null);
  }

  const title = h("h1", {}, text(model.model), h("span", { class: "tag" }, model.spec.family));
  const element = h(
    "div",
    { class: "page whole" },
    h("div", { class: "head" }, h("div", { class: "title" }, title, about), summary),
    h("div", { class: "row tools" }, search.element, options.element),
    figuresQuery.status,
    attention,
    lead,
    sections,
    position.element,
  );
  function close() {
    closed = true;
    for (const part of [figuresQuery, chartQuery, picture]) part.close();
  }
  return { element, update, close };
}

/** Give the version of the log that answers at the view's position. New events leave the past as it was. */
const versionAt = (stream) => (setting("at", Number) < stream.position ? null : versionOf(stream));

/** The causes are on the stream's page, since here they would push the answer off the screen. */
function sourcesWarning({ stream, sources }) {
  const count = warningsOf(sources).length;
  const subject = count === 1 ? "a source needs" : `${count} sources need`;
  const sentences = [`Events may be missing: ${subject} attention. See `, pageLink({ stream }, stream), "."];
  return count > 0 && warnings([sentences]);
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

const chartQuestion = (at, key) => ({
  ...query(at),
  inputs: [key],
  kind: setting("kind"),
  top: setting("top", Number),
  minimize: view.isOn("minimize"),
});

const description = ({ spec }, { stream }) => [
  h("bdi", {}, format.definition(spec)),
  ` · prior ${spec.prior} · reads `,
  pageLink({ stream }, stream),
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
  const range = `With ${format.level(figures.level)} probability, it lies from ${format.span(interval, form, sd)}.`;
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
    for (const input of inputs) setValue(input, view.get(input.name));
  }
  return { element: h("details", {}, title, form), draw };
}
