// The table of posteriors, and the search that the daemon makes among the keys.

import { fill, h, put } from "./dom.js";
import * as format from "./format.js";
import { byTerm, card, facts, keyColumns, notes, table, text } from "./parts.js";
import * as view from "./view.js";

const TYPING_MS = 200;
const PAUSE_MS = 1500; // What is typed after such a pause is another search, and so another step in the history.
const MOST_TERMS_OF_A_KEY = 6;
const MOST_TERM_COLUMNS = 24;
const NO_TERM = "–";
const REFERENCE = "reference";

/** The changes that narrow the page to other keys. A control among the old ones would not suit the new. */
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
    put(input, view.get("search"));
    fill(chips, Object.entries(view.group("key")).map(chip));
  }
  input.hidden = true;
  return { element: [input, chips], draw };
}

export function keysSection(model) {
  const [body, keyed] = [h("div", { class: "stack" }), model.spec.by.length > 0];
  const element = card(keyed ? "Keys" : "Posterior", null, body);
  function draw(figures) {
    const { rows, notes: remarks } = figures?.posteriors ?? {};
    fill(
      body,
      figures && [posteriors(model, rows.map(asEffects), figures.focus), notes(remarks), keyed && pager(figures)],
    );
  }
  return { element, draw };
}

/** `form` writes a figure, as format.js does. */
export const estimateColumns = (form, title = "Mean") => [
  { title, cell: (row) => (row.reference ? REFERENCE : form(row.mean, row.sd)) },
  { title: "SD", cell: (row) => (row.reference ? "" : form(row.sd)) },
  {
    title: `${format.level(view.level())} interval`,
    cell: (row) => (row.reference ? "" : format.span(row.interval, form, row.sd)),
  },
];

export const termColumn = {
  title: "Term",
  kind: "key",
  cell: (row) => text(row.term === "1" ? "intercept" : row.term),
};

/** A formula's coefficients are plain numbers, even where its predictions are shares. */
const formOfPosteriors = ({ spec, quantity }) => format.ofScale(!spec.formula.includes("~") && quantity.scale);

/** The coefficient of a level is arbitrary, so its effect against the reference level takes its place. */
const asEffects = (row) =>
  row.effect ? { ...row, mean: row.effect, sd: row.effect_sd, interval: row.effect_interval } : row;

/** Choosing a value keeps those that the earlier fields have in `focus`, which a search may have found. */
function posteriors(model, rows, focus) {
  const [{ spec }, form] = [model, formOfPosteriors(model)];
  function filter(value, name) {
    const changes = name === spec.by.at(-1) ? { offset: "" } : refocused(spec);
    const kept = Object.entries(focus).filter(([other]) => spec.by.indexOf(other) < spec.by.indexOf(name));
    const key = view.regroup("key", { ...view.group("key"), ...Object.fromEntries(kept), [name]: value });
    return h("a", { href: view.changed({ ...changes, ...key, search: "" }) }, text(value));
  }
  const events = { title: spec.unit ? "Units" : "Events", cell: (row) => format.count(row.n) };
  const leading = [...keyColumns(spec.by, filter), events];
  if (!rows[0]?.terms) return table("Posteriors", [...leading, ...estimateColumns(form)], rows);

  const extras = Object.entries({ noise_sd: "Noise SD", log_evidence: "Log evidence" }).filter(
    ([name]) => name in rows[0],
  );
  const trailing = extras.map(([name, title]) => ({ title, cell: (row) => format.number(row[name]) }));
  const [heading, figure] = rows[0].effect ? ["Effect", "effect"] : ["Mean", "posterior mean"];
  const terms = rows.length === 1 && table("Terms", [termColumn, ...estimateColumns(form, heading)], byTerm(rows[0]));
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

/** The terms of all the keys, in the formula's order and with sorted levels, or none if they are too many. */
function termsAsColumns(rows) {
  const terms = [...new Set(rows.flatMap((row) => row.terms))];
  if (terms.length > MOST_TERM_COLUMNS || rows.some((row) => row.terms.length > MOST_TERMS_OF_A_KEY)) return [];
  const stem = (term) => term.replace(/\[.*\]/s, "[]");
  const stems = terms.map(stem);
  const place = (term) => stems.indexOf(stem(term));
  return terms.sort((one, other) => place(one) - place(other) || one.localeCompare(other, "en", { numeric: true }));
}

/** Each key of a regression has a term only for the levels that it has seen, so a term is looked up by its name. */
function meanColumn(term, form) {
  function cell(row) {
    const j = row.terms.indexOf(term);
    if (j < 0) return NO_TERM;
    return row.reference?.[j] ? REFERENCE : form(row.mean[j], row.sd[j]);
  }
  return { title: term === "1" ? "intercept" : term, cell };
}

function pager({ matching, offset, page_size: size, posteriors: { rows } }) {
  if (!matching) return notes([view.get("search") ? "No key matches the search." : "No key has events here."]);
  if (matching === 1) return null;
  const turn = (label, to, possible) =>
    h("a", { class: "button", href: possible && view.changed({ offset: to || "" }) }, label);
  const range = `${format.count(offset + 1)} to ${format.count(offset + rows.length)} of ${format.count(matching)} keys, most events first.`;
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
