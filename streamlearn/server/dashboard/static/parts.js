// The pieces from which the pages are made.

import { h, svg } from "./dom.js";

/** A user's text: cut short if it is long, and kept from turning the direction of its neighbours. */
export const text = (value) => h("bdi", { class: "text", title: value }, value);

export const card = (title, controls, ...content) =>
  h(
    "section",
    { class: "card", "aria-label": title },
    h("div", { class: "head" }, h("h2", {}, title), controls),
    content,
  );

export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

export const notes = (lines) => lines.map((line) => h("p", { class: "note" }, line));

export const OPTIONS = { level: "Level", prior: "Prior", since: "Since", until: "Until", top: "Keys drawn" };

const QUOTED_OR_OPTION = new RegExp(`\\B'.*?'|".*?"|(?<=^| )--(${Object.keys(OPTIONS).join("|")})\\b`, "g");

/** The daemon names options as the command line does. What it quotes is users' text, and stays as it is. */
export const worded = (message) =>
  message.replace(QUOTED_OR_OPTION, (found, name, at) =>
    name ? `${at ? "the" : "The"} option “${OPTIONS[name]}”` : found,
  );

export const problem = (error) => h("p", { class: "problem", role: "alert" }, worded(error.message));

/** Headline figures, from pairs of a label and a value. */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.filter(Boolean).map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))),
  );

/** Each column has a `title` and makes a `cell` of a row. It is aligned as numbers are, unless it holds `words`. */
export function table(label, columns, rows, marked = () => false) {
  if (!rows.length) return null;
  const shown = columns.filter(Boolean);
  const kind = (column) => (column.words ? "words" : null);
  const heading = (column) => h("th", { scope: "col", class: kind(column) }, column.title);
  const line = (row) =>
    h(
      "tr",
      { class: marked(row) && "marked" },
      shown.map((column) => h("td", { class: kind(column) }, column.cell(row))),
    );
  return h(
    "div",
    { class: "scroll", tabindex: 0, role: "group", "aria-label": label },
    h("table", {}, h("thead", {}, h("tr", {}, shown.map(heading))), h("tbody", {}, rows.map(line))),
  );
}

export const keyColumns = (fields, cell = text) =>
  fields.map((name) => ({ title: text(name), words: true, cell: (row) => cell(row.key[name] ?? "", name) }));

/** An entry whose figures are lists that follow its `terms`, as one row a term. */
export const byTerm = (entry) =>
  entry.terms.map((term, j) => ({
    key: entry.key,
    term,
    mean: entry.mean[j],
    sd: entry.sd[j],
    interval: entry.interval[j],
    reference: entry.reference?.[j],
  }));

export const meter = (share) =>
  svg("svg", { class: "meter", "aria-hidden": "true" }, svg("rect", { width: `${100 * share}%`, height: "100%" }));
