// What the reader is looking at. It lives in the URL's fragment, such as #model=cats&at=10000&key.version=gate_30.

const SETTLE_MS = 150; // Browsers limit how often a URL may change, and a dragged slider would pass that.

let settings = new URLSearchParams(location.hash.slice(1));
let pending;
let listener;

export const get = (name) => settings.get(name) ?? "";

/** The settings that are named `prefix.FIELD`, by field. */
export const group = (prefix) =>
  Object.fromEntries(
    [...settings]
      .filter(([name]) => name.startsWith(`${prefix}.`))
      .map(([name, value]) => [name.slice(prefix.length + 1), value]),
  );

/** The changes that make a group hold just these values. */
export const regroup = (prefix, values) =>
  Object.fromEntries([
    ...Object.keys(group(prefix)).map((name) => [`${prefix}.${name}`, ""]),
    ...Object.entries(values).map(([name, value]) => [`${prefix}.${name}`, value]),
  ]);

/** A link to this view with some changes, where "" removes a setting. */
export function changed(changes) {
  const next = new URLSearchParams(settings);
  for (const [name, value] of Object.entries(changes)) value === "" ? next.delete(name) : next.set(name, value);
  return `#${next}`;
}

/** A link to another page. */
export const link = (page) => `#${new URLSearchParams(page)}`;

/** Change the view in place. Unlike a link, that leaves no step in the browser's history. */
export function change(changes) {
  settings = new URLSearchParams(changed(changes).slice(1));
  clearTimeout(pending);
  pending = setTimeout(() => history.replaceState(null, "", `#${settings}`), SETTLE_MS);
  listener();
}

export function watch(onChange) {
  listener = onChange;
  addEventListener("popstate", () => {
    clearTimeout(pending);
    settings = new URLSearchParams(location.hash.slice(1));
    listener();
  });
}
