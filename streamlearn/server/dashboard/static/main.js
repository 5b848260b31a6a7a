// Polls the overview, and shows the page that the view names. A page is {element, update(streams), close()}.

import { ask, hasToken, setToken } from "./api.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { modelPage } from "./model.js";
import { card, field } from "./parts.js";
import * as rates from "./rates.js";
import { homePage, streamPage } from "./streams.js";
import * as view from "./view.js";

const POLL_MS = 1000;
const PATIENCE_MS = 10_000;

const [nav, main, trouble, forget, skip] = ["nav", "main", "#trouble", "#forget", "#skip"].map((selector) =>
  document.querySelector(selector),
);

let streams = null;
let shown = { id: null };

async function poll() {
  try {
    if (!document.hidden || !streams) {
      ({ streams } = await ask("overview", undefined, AbortSignal.timeout(PATIENCE_MS)));
      rates.record(streams);
    }
    fill(trouble);
  } catch (failure) {
    if (failure.status === 401) return askForToken();
    fill(trouble, `${failure.message} What you see may be out of date; the page keeps trying.`);
    return setTimeout(poll, POLL_MS);
  }
  setTimeout(poll, POLL_MS);
  render();
}

function render() {
  if (!streams) return;
  const [id, title, make] = route();
  if (id !== shown.id) open(id, title, make());
  forget.hidden = !hasToken();
  fill(nav, h("ul", {}, streams.map(entry)));
  shown.page.update?.(streams);
}

/** What tells the page from others, its title, and how to make it. */
function route() {
  const [modelName, streamName] = [view.get("model"), view.get("stream")];
  const model = streams.flatMap((stream) => stream.models).find((found) => found.model === modelName);
  const stream = streams.find((found) => found.stream === streamName);
  if (model) return [`model ${model.id}`, modelName, () => modelPage(model)];
  if (modelName) return [`no model ${modelName}`, modelName, () => absent("model", modelName)];
  if (stream) return [`stream ${stream.id}`, streamName, () => streamPage(stream)];
  if (streamName) return [`no stream ${streamName}`, streamName, () => absent("stream", streamName)];
  return ["home", "Streams", homePage];
}

function open(id, title, page) {
  const within = main.contains(document.activeElement);
  shown.page?.close?.();
  shown = { id, page };
  document.title = `${title} · streamlearn`;
  main.replaceChildren(page.element);
  if (within) main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function entry(stream) {
  const anchor = (kind, name, ...more) =>
    h(
      "a",
      { class: kind, href: view.link({ [kind]: name }), "aria-current": view.get(kind) === name && "page" },
      h("bdi", {}, name),
      more,
    );
  const { events } = rates.now(stream);
  return h(
    "li",
    {},
    anchor("stream", stream.stream, events > 0 && h("small", { class: "flowing" }, format.rate(events))),
    h(
      "ul",
      {},
      stream.models.map(({ model, spec }) => h("li", {}, anchor("model", model, h("small", {}, spec.family)))),
    ),
  );
}

function absent(kind, name) {
  const reason = h("p", { role: "alert" }, `There is no ${kind} “`, h("bdi", {}, name), "”; it may have been dropped.");
  return { element: card("Not found", null, reason, h("a", { href: "#" }, "See all streams")) };
}

/** Polling stops until a token is given, and nothing that an earlier one fetched stays on the page. */
function askForToken() {
  const refused = hasToken();
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    event.submitter.disabled = true;
    setToken(input.value.trim());
    poll();
  };
  const form = h("form", { class: "row", onsubmit }, field("Token", input), h("button", { class: "primary" }, "Open"));
  const about = h("p", { class: "note" }, "The read-only token is enough. This tab keeps it until it is closed.");
  const reason = refused && h("p", { class: "problem", role: "alert" }, "The daemon does not accept that token.");
  setToken(null);
  [streams, forget.hidden] = [null, true];
  for (const element of [nav, trouble]) fill(element);
  open("token", "Token", {
    element: h("div", { class: "narrow" }, card("This daemon needs a token", null, form, reason, about)),
  });
  input.focus();
}

skip.addEventListener("click", () => main.focus());
forget.addEventListener("click", () => {
  setToken(null);
  location.reload();
});
view.watch(render);
poll();
