// The table of posteriors, with the search that the daemon makes among the keys.

import { fill, h, put } from "./dom.js";
import * as format from "./format.js";
import { byTerm, card, facts, keyColumns, notes, table, text } from "./parts.js";
import * as view from "./view.js";

const TYPING_MS = 200;
const MOST_TERMS_OF_A_KEY = 6;
const MOST_TERM_COLUMNS = 24;
const NO_TERM = "–";
const REFERENCE = "reference";

export function keysSection({ spec }) {
  let typing;
  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(() => search.isConnected && view.change({ search: search.value, offset: "" }), TYPING_MS);
  }
  const search = h("input", {
    type: "search",
    placeholder: "Search keys",
    "aria-label": "Search keys",
    maxlength: 1024,
    oninput,
  });
  const [body, keyed] = [h("div", { class: "stack" }), spec.by.length > 0];
  let shown = null;
  const draw = () =>
    fill(
      body,
      shown && [posteriors(spec, shown.posteriors.rows.map(asEffects)), notes(shown.posteriors.notes), keyed && pager(shown)],
    );
  return {
    element: card(keyed ? "Keys" : "Posterior", keyed && search, body),
    update() {
      put(search, view.get("search"));
      draw(); // Its links carry the rest of the view.
    },
    show(figures) {
      shown = figures;
      draw();
    },
  };
}

export const estimateColumns = (title = "Mean") => [
  { title, cell: (row) => (row.reference ? REFERENCE : format.number(row.mean, row.scale ?? row.sd)) },
  { title: "SD", cell: (row) => (row.reference ? "" : format.number(row.sd)) },
  {
    title: `${format.level(view.get("level"))} interval`,
    cell: (row) => (row.reference ? "" : format.interval(row.interval, row.scale ?? row.sd)),
  },
];

export const termColumn = { title: "Term", words: true, cell: (row) => text(row.term) };

/** The coefficient of a level is arbitrary, so its effect against the reference level takes its place. */
const asEffects = (row) =>
  row.effect ? { ...row, mean: row.effect, sd: row.effect_sd, interval: row.effect_interval } : row;

function posteriors(spec, rows) {
  const filter = (value, name) =>
    h("a", { href: view.changed({ [`key.${name}`]: value, search: "", offset: "" }) }, text(value));
  const leading = [...keyColumns(spec.by, filter), { title: spec.unit ? "Units" : "Events", cell: (row) => format.count(row.n) }];
  if (!rows[0]?.terms) return table("Posteriors", [...leading, ...estimateColumns()], rows);

  const extras = Object.entries({ noise_sd: "Noise SD", log_evidence: "Log evidence" }).filter(
    ([name]) => name in rows[0],
  );
  const trailing = extras.map(([name, title]) => ({ title, cell: (row) => format.number(row[name]) }));
  const [heading, figure] = rows[0].effect ? ["Effect", "effect"] : ["Mean", "posterior mean"];
  const terms = rows.length === 1 && table("Terms", [termColumn, ...estimateColumns(heading)], byTerm(rows[0]));
  if (!spec.by.length) return [facts(trailing.map(({ title, cell }) => [title, cell(rows[0])])), terms];

  const columns = rows.length > 1 ? termsAsColumns(rows) : [];
  const gaps = rows.some((row) => row.terms.length < columns.length);
  const legend = gaps ? `, or ${NO_TERM} where the key has no events with that level` : "";
  return [
    table("Posteriors", [...leading, ...columns.map(meanColumn), ...trailing], rows),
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
function meanColumn(term) {
  function cell(row) {
    const j = row.terms.indexOf(term);
    if (j < 0) return NO_TERM;
    return row.reference?.[j] ? REFERENCE : format.number(row.mean[j], row.sd[j]);
  }
  return { title: text(term), cell };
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
