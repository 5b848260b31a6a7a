// Makes the pieces that several pages share.

import { Failure } from "./api.js";
import { fill, h, svg } from "./dom.js";
import * as view from "./view.js";

const LONG_TEXT = 20;

/** Show a user's text whole, so that it cannot turn its neighbours' direction. A long name wraps between its words. */
export function text(value) {
  const words = value.length > LONG_TEXT ? value.split(/(?<=[_/])/) : [value];
  return h("bdi", { class: "text" }, words.map((word, place) => [place > 0 && h("wbr"), word]));
}

export const stack = (...children) => h("div", { class: "stack" }, children);

export const pageLink = (page, name) => h("a", { href: view.link(page) }, text(name));

export const card = (title, controls, ...content) =>
  h(
    "section",
    { class: "card", "aria-label": title },
    h("div", { class: "head" }, h("h2", {}, title), controls),
    content,
  );

export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

export const notes = (lines) => lines.map((line) => h("p", { class: "note" }, line));

export const warnings = (lines) => lines.map((line) => h("p", { class: "problem" }, line));

/** Put smaller lines below a figure. */
export const stacked = (main, ...lines) => [main, lines.map((line) => line && h("small", {}, line))];

export const OPTIONS = { level: "Level", prior: "Prior", since: "Since", until: "Until", top: "Keys drawn" };

const QUOTED_OR_OPTION = new RegExp(`\\B'.*?'|".*?"|(?<=^| )--(${Object.keys(OPTIONS).join("|")})\\b`, "g");

const LAST_COMMAND = /(?<=: )(streamlearn .*)/s;

/** Split a message into its words, and the command that ends it, if one does. */
export function withCommand(message) {
  const [words, command] = message.split(LAST_COMMAND);
  return [words, command && h("code", {}, command)];
}

/** Name a message's options as the page does, and not as the command line does. What it quotes stays as it is. */
export function worded(message) {
  const [words, command] = withCommand(message);
  const rename = (found, name, at) => (name ? `${at ? "the" : "The"} option “${OPTIONS[name]}”` : found);
  return [words.replace(QUOTED_OR_OPTION, rename), command];
}

export function checkedLevel() {
  if (view.level()) return view.level();
  throw new Failure(422, `The level must lie between 0 and 100%, as 90% does, and “${view.get("level")}” does not.`);
}

export const problem = (error) => h("p", { class: "problem", role: "alert" }, worded(error.message));

/** Make headline figures from pairs of a label and a value. */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.filter(Boolean).map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))),
  );

const NAMING = ["key", "model", "term", "name", "reason", "position", "line"];

/**
 * Make a table. Each column has a `title` and makes a `cell` of a row. It is aligned as numbers are, unless it has a
 * `kind`, which is a class. A row is known by its fields in NAMING, and `marked` picks the rows that stand out.
 */
export function table(label, columns, rows, marked = () => false) {
  if (!rows.length) return null;
  const shown = columns.filter(Boolean);
  const heading = ({ title, kind, ruler }) => h("th", { scope: "col", class: kind }, ruler ?? title);
  const cell = (row) => (column) => h("td", { class: column.kind, "data-title": column.title }, column.cell(row));
  const name = (row) => NAMING.map((field) => JSON.stringify(row[field])).join("");
  const line = (row) => h("tr", { class: marked(row) && "marked", "data-row": name(row) }, shown.map(cell(row)));
  return h(
    "div",
    { class: "scroll", tabindex: 0, role: "group", "aria-label": label },
    h("table", {}, h("thead", {}, h("tr", {}, shown.map(heading))), h("tbody", {}, rows.map(line))),
  );
}

export const keyColumns = (fields, cell = text) =>
  fields.map((name) => ({ title: name, kind: "key titled", cell: (row) => cell(row.key[name] ?? "", name) }));

export const meter = (share) =>
  svg("svg", { class: "meter", "aria-hidden": "true" }, svg("rect", { width: `${100 * share}%`, height: "100%" }));

/** Give a list its choices, which are pairs of a value and a name. It is left alone until they change. */
export function setChoices(select, pairs, chosen) {
  const state = JSON.stringify([pairs, chosen, location.hash]);
  if (select.dataset.state === state) return;
  select.dataset.state = state;
  const options = pairs.map(([value, name]) => h("option", { value }, name));
  fill(select, options).value = chosen;
}
