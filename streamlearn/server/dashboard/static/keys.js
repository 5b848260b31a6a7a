// The table of posteriors, with the search that the daemon makes among the keys.

import { fill, h, put } from "./dom.js";
import * as format from "./format.js";
import { byTerm, card, facts, keyColumns, notes, table, text } from "./parts.js";
import * as view from "./view.js";

const TYPING_MS = 200;
const TERMS_AS_COLUMNS = 6;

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
      shown && [posteriors(spec, shown.posteriors.rows), notes(shown.posteriors.notes), keyed && pager(shown)],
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

export const estimateColumns = () => [
  { title: "Mean", cell: (row) => format.number(row.mean, row.scale ?? row.sd) },
  { title: "SD", cell: (row) => format.number(row.sd) },
  {
    title: `${format.level(view.get("level"))} interval`,
    cell: (row) => format.interval(row.interval, row.scale ?? row.sd),
  },
];

export const termColumn = { title: "Term", words: true, cell: (row) => text(row.term) };

function posteriors(spec, rows) {
  const filter = (value, name) =>
    h("a", { href: view.changed({ [`key.${name}`]: value, search: "", offset: "" }) }, text(value));
  const leading = [...keyColumns(spec.by, filter), { title: "Events", cell: (row) => format.count(row.n) }];
  if (!rows[0]?.terms) return table("Posteriors", [...leading, ...estimateColumns()], rows);

  const extras = Object.entries({ noise_sd: "Noise SD", log_evidence: "Log evidence" }).filter(
    ([name]) => name in rows[0],
  );
  const trailing = extras.map(([name, title]) => ({ title, cell: (row) => format.number(row[name]) }));
  const terms = rows.length === 1 && table("Terms", [termColumn, ...estimateColumns()], byTerm(rows[0]));
  if (!spec.by.length) return [facts(trailing.map(({ title, cell }) => [title, cell(rows[0])])), terms];

  const mean = (term, j) => ({ title: text(term), cell: (row) => format.number(row.mean[j], row.sd[j]) });
  const means = rows.length > 1 && rows[0].terms.length <= TERMS_AS_COLUMNS ? rows[0].terms.map(mean) : [];
  return [
    table("Posteriors", [...leading, ...means, ...trailing], rows),
    terms,
    means.length > 0 && notes(["Under each term stands its posterior mean."]),
  ];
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
