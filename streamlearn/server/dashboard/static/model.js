// A model's page. Its tables come from one request and its picture from another; each section is {element, show, update}.

import { comparisonSection } from "./comparison.js";
import { fill, h, put } from "./dom.js";
import * as format from "./format.js";
import { keysSection } from "./keys.js";
import { Lane } from "./lane.js";
import { facts, field, notes, OPTIONS, text, worded } from "./parts.js";
import { pictureSection } from "./picture.js";
import { predictionSection } from "./prediction.js";
import { slider } from "./slider.js";
import * as view from "./view.js";

export function modelPage(model) {
  const path = `models/${encodeURIComponent(model.model)}`;
  const [summary, remarks, chips] = [h("div"), h("div", { class: "stack" }), h("div", { class: "row" })];
  const [status, about] = [h("div", { class: "status" }), h("p", { class: "about" })];
  const [position, options, picture] = [slider(), optionsForm(model), pictureSection()];
  const tables = [keysSection(model), comparisonSection(model), predictionSection(model)];

  const pictureLane = new Lane(`${path}/chart`, picture.status, picture.show);
  const figuresLane = new Lane(`${path}/figures`, status, (figures) => {
    fill(summary, figures && headline(model, figures));
    fill(remarks, figures && notes([...figures.notes.map(worded), ...skips(figures)]));
    for (const section of tables) section.show(figures);
    picture.element.hidden = !figures; // It would only give the same reason again.
  });
  let closed = false;

  async function update(streams) {
    const stream = streams.find((found) => found.models.some(({ id }) => id === model.id));
    fill(about, description(model, stream));
    fill(chips, Object.entries(view.group("key")).map(chip));
    for (const section of [position, options, picture, ...tables]) section.update(stream);
    const figures = figuresLane.want(figuresQuestion, ...moment(stream));
    // At the head, the two take turns with the statistics that the daemon holds. In the past, each folds its own.
    if (!view.get("at")) await figures;
    if (!closed && (view.get("at") || figuresLane.idle)) pictureLane.want(pictureQuestion, ...moment(stream));
  }

  const title = h("h1", {}, text(model.model), h("span", { class: "tag" }, model.spec.family));
  const element = h(
    "div",
    { class: "page" },
    h("div", { class: "head" }, h("div", {}, title, about), summary),
    position.element,
    h("div", { class: "head" }, options.element, chips),
    status,
    remarks,
    [picture, ...tables].map((section) => section.element),
  );
  function close() {
    closed = true;
    for (const part of [figuresLane, pictureLane, picture]) part.close();
  }
  return { element, update, close };
}

/** The position asked about, and the version of the log that answers: the past stays as it was. */
function moment(stream) {
  const at = setting("at", numeral) ?? null;
  return [at, Math.min(stream.position, Number.isInteger(at) ? at : Infinity)];
}

/** What is not a number goes as it is, for the daemon to refuse with the reason. */
const numeral = (given) => (Number.isFinite(Number(given)) ? Number(given) : given);

/** A setting that is not there stays out of the request. */
const setting = (name, read = String) => (view.get(name) ? read(view.get(name)) : undefined);

const query = (at) => ({
  at,
  level: setting("level", numeral),
  prior: setting("prior"),
  since: setting("since"),
  until: setting("until"),
});

const figuresQuestion = (at) => ({
  ask: query(at),
  key: view.group("key"),
  search: view.get("search"),
  offset: setting("offset", numeral),
  minimize: Boolean(view.get("minimize")),
  against: view.group("against"),
  point: view.group("input"),
});

const pictureQuestion = (at) => ({
  ...query(at),
  inputs: [view.group("key")],
  kind: setting("kind"),
  top: setting("top", numeral),
  minimize: Boolean(view.get("minimize")),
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

const skips = ({ skipped }) =>
  Object.entries(skipped).map(([reason, events]) => `Skipped ${format.counted(events, "event")}: ${reason}.`);

function chip([name, value]) {
  const href = view.changed({ [`key.${name}`]: "", offset: "" });
  return h("a", { class: "chip", href, "aria-label": `Stop filtering by ${name}` }, text(name), "=", text(value), "×");
}

function optionsForm({ spec }) {
  const examples = {
    level: "0.95",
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
  function update() {
    const set = inputs.filter(({ name }) => view.get(name)).map(({ name }) => `${name} ${view.get(name)}`);
    fill(title, set.length ? `Options: ${set.join(" · ")}` : "Options");
    for (const input of inputs) put(input, view.get(input.name));
  }
  return { element: h("details", {}, title, form), update };
}
