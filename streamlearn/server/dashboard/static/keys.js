// Makes the table of posteriors, and the box for a search among the keys.

import { fill, h, setValue } from "./dom.js";
import * as format from "./format.js";
import { card, facts, keyColumns, notes, stack, table, text } from "./parts.js";
import * as view from "./view.js";

const TYPING_MS = 200;
const PAUSE_MS = 1500; // What is typed after such a pause is another search, and so another step in the history.
const MOST_TERMS_OF_A_KEY = 6;
const MOST_TERM_COLUMNS = 24;
const NO_TERM = "–";
const REFERENCE = "reference";

/** Give the changes that narrow the page to other keys. A control among the old ones would not suit the new. */
const refocused = ({ by }) => ({ offset: "", ...(by.length > 1 && view.regroup("against", {})) });

/** A search starts from all the keys again. Beside it stand the values that have been chosen. */
export function searchBar({ spec }) {
  let [typing, searched] = [null, -Infinity];
  function search() {
    if (!input.isConnected) return;
    const changes = { ...refocused(spec), ...view.regroup("key", {}), search: input.value };
    view.change(changes, performance.now() - searched < PAUSE_MS);
    searched = performance.now();
  }
  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(search, TYPING_MS);
  }
  const placeholder = `Search ${spec.by.join(", ")}`;
  const input = h("input", { type: "search", placeholder, "aria-label": "Search keys", maxlength: 1024, oninput });
  const chips = h("div", { class: "row" });
  function chip([name, value]) {
    const href = view.changed({ ...refocused(spec), [`key.${name}`]: "" });
    return h("a", { class: "chip", href, "aria-label": `Stop filtering by ${name}` }, text(`${name}=${value}`), "×");
  }
  function draw(figures) {
    if (figures || !spec.by.length) input.hidden = !view.get("search") && !(figures?.keys > figures?.page_size);
    setValue(input, view.get("search"));
    fill(chips, Object.entries(view.group("key")).map(chip));
  }
  input.hidden = true;
  return { element: [input, chips], draw };
}

export function keysSection(model) {
  const [body, keyed] = [stack(), model.spec.by.length > 0];
  const element = card(keyed ? "Keys" : "Posterior", null, body);
  function draw(figures) {
    fill(body, figures && [posteriors(model, figures), notes(figures.posteriors.notes), keyed && pager(figures)]);
  }
  return { element, draw };
}

/** Make a row for each term of an entry, whose figures are lists that follow its `terms`. */
export function byTerm({ key, terms, mean, sd, interval, reference }) {
  const row = (term, j) => ({ key, term, mean: mean[j], sd: sd[j], interval: interval[j], reference: reference?.[j] });
  const rows = new Map(terms.map((term, j) => [term, row(term, j)]));
  return inReadingOrder(terms).map((term) => rows.get(term));
}

/** Keep terms in the formula's order, and sort the levels of each. */
function inReadingOrder(terms) {
  const stem = (term) => term.replace(/\)\[.*\]/s, ")");
  const places = new Map([...new Set(terms.map(stem))].map((found, place) => [found, place]));
  const place = (term) => places.get(stem(term));
  return terms.toSorted((one, other) => place(one) - place(other) || format.naturalOrder(one, other));
}

/** Make the columns of an estimate. `form` writes a figure, as format.js does. */
export const estimateColumns = (form, level, title = "Mean") => [
  { title, cell: (row) => (row.reference ? REFERENCE : form(row.mean, row.sd)) },
  { title: "SD", cell: (row) => (row.reference ? "" : form(row.sd)) },
  {
    title: `${format.level(level)} interval`,
    cell: (row) => (row.reference ? "" : format.span(row.interval, form, row.sd)),
  },
];

const termName = (term) => (term === "1" ? "intercept" : term);

export const termColumn = { title: "Term", kind: "key", cell: (row) => text(termName(row.term)) };

/** A formula's coefficients are plain numbers, even where its predictions are shares. */
const formOfPosteriors = ({ spec, quantity }) => format.ofScale(!spec.formula.includes("~") && quantity.scale);

/** The coefficient of a level is arbitrary, so its effect against the reference level takes its place. */
const asEffects = (row) =>
  row.effect ? { ...row, mean: row.effect, sd: row.effect_sd, interval: row.effect_interval } : row;

/** Choosing a value keeps those that the earlier fields have in `focus`, which a search may have found. */
function posteriors(model, { posteriors: found, focus, level }) {
  const rows = found.rows.map(asEffects);
  const [{ spec }, form] = [model, formOfPosteriors(model)];
  function filter(value, name) {
    const changes = name === spec.by.at(-1) ? { offset: "" } : refocused(spec);
    const kept = Object.entries(focus).filter(([other]) => spec.by.indexOf(other) < spec.by.indexOf(name));
    const key = view.regroup("key", { ...view.group("key"), ...Object.fromEntries(kept), [name]: value });
    return h("a", { href: view.changed({ ...changes, ...key, search: "" }) }, text(value));
  }
  const events = { title: spec.unit ? "Units" : "Events", cell: (row) => format.count(row.n) };
  const leading = [...keyColumns(spec.by, filter), events];
  if (!rows[0]?.terms) return table("Posteriors", [...leading, ...estimateColumns(form, level)], rows);

  const extras = Object.entries({ noise_sd: "Noise SD", log_evidence: "Log evidence" }).filter(
    ([name]) => name in rows[0],
  );
  const trailing = extras.map(([name, title]) => ({ title, cell: (row) => format.number(row[name]) }));
  const [heading, figure] = rows[0].effect ? ["Effect", "effect"] : ["Mean", "posterior mean"];
  const termColumns = [termColumn, ...estimateColumns(form, level, heading)];
  const terms = rows.length === 1 && table("Terms", termColumns, byTerm(rows[0]));
  if (!spec.by.length) return [facts(trailing.map(({ title, cell }) => [title, cell(rows[0])])), terms];

  const columns = rows.length > 1 ? termsAsColumns(rows) : [];
  const gaps = rows.some((row) => row.terms.length < columns.length);
  const legend = gaps ? `, or ${NO_TERM} where the key has no events with that level` : "";
  return [
    table("Posteriors", [...leading, ...columns.map((term) => meanColumn(term, form)), ...trailing], rows),
    terms,
    columns.length > 0 && notes([`Under each term stands its ${figure}${legend}.`]),
  ];
}

/** List the terms of all the keys, or none if they are too many. */
function termsAsColumns(rows) {
  const terms = [...new Set(rows.flatMap((row) => row.terms))];
  if (terms.length > MOST_TERM_COLUMNS || rows.some((row) => row.terms.length > MOST_TERMS_OF_A_KEY)) return [];
  return inReadingOrder(terms);
}

/** Each key of a regression has a term only for the levels that it has seen, so a term is looked up by its name. */
function meanColumn(term, form) {
  function cell(row) {
    const j = row.terms.indexOf(term);
    if (j < 0) return NO_TERM;
    return row.reference?.[j] ? REFERENCE : form(row.mean[j], row.sd[j]);
  }
  return { title: termName(term), cell };
}

function pager({ matching, offset, page_size: size, posteriors: { rows } }) {
  if (!matching) return notes([view.get("search") ? "No key matches the search." : "No key has events here."]);
  if (matching === 1) return null;
  const turn = (label, to, possible) =>
    h("a", { class: "button", href: possible && view.changed({ offset: to || "" }) }, label);
  const [first, last, all] = [offset + 1, offset + rows.length, matching].map(format.count);
  const range = `${first} to ${last} of ${all} keys, most events first.`;
  return h(
    "div",
    { class: "head" },
    notes([`${matching > size ? range : `${matching} keys.`} Choose a value to see it alone.`]),
    matching > size &&
      h(
        "div",
        { class: "row" },
        turn("Previous", Math.max(offset - size, 0), offset > 0),
        turn("Next", offset + size, offset + size < matching),
      ),
  );
}
