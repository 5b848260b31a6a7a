// Keeps the view in the URL's fragment, such as #model=cats&at=10000&key.version=gate_30.

const OFF = ["", "0", "false", "no", "off"];

let settings = new URLSearchParams(location.hash.slice(1));
let listener;

export const get = (name) => settings.get(name) ?? "";

export const isOn = (name) => !OFF.includes(get(name).toLowerCase());

/** Read a level such as 90%, 90 or 0.9 as a share. It is NaN if the setting is none of those. */
export function level() {
  const given = get("level").trim() || "95%";
  const number = Number(given.replace(/%$/, "").replace(",", "."));
  const share = given.endsWith("%") || number > 1 ? Number(`${number}e-2`) : number;
  return share > 0 && share < 1 ? share : NaN;
}

/** Give the settings that are named `prefix.FIELD`, by field. */
export const group = (prefix) =>
  Object.fromEntries(
    [...settings]
      .filter(([name]) => name.startsWith(`${prefix}.`))
      .map(([name, value]) => [name.slice(prefix.length + 1), value]),
  );

/** Give the changes that make a group hold just these values. */
export const regroup = (prefix, values) =>
  Object.fromEntries([
    ...Object.keys(group(prefix)).map((name) => [`${prefix}.${name}`, ""]),
    ...Object.entries(values).map(([name, value]) => [`${prefix}.${name}`, value]),
  ]);

/** Make a link to this view with some changes, where "" removes a setting. */
export function changed(changes) {
  const next = new URLSearchParams(settings);
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") next.delete(name);
    else next.set(name, value);
  }
  return `#${next}`;
}

/** Make a link to another page. */
export const link = (page) => `#${new URLSearchParams(page)}`;

/** Show a change that is still being made, as by a dragged slider. The URL takes it with the next `change`. */
export function preview(changes) {
  settings = new URLSearchParams(changed(changes).slice(1));
  listener();
}

/** Change the view. That is a step in the browser's history, unless it `continues` the last one, as typing does. */
export function change(changes, continues = false) {
  const next = changed(changes);
  if (next !== link(location.hash.slice(1))) history[continues ? "replaceState" : "pushState"](null, "", next);
  preview(changes);
}

export function watch(onChange) {
  listener = onChange;
  addEventListener("popstate", () => {
    settings = new URLSearchParams(location.hash.slice(1));
    listener();
  });
}
