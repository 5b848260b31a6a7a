// Polls the overview, and shows the page that the view names. A page is {element, update(streams), close()}.

import { ask, connection, hasToken, setToken } from "./api.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { warningsOf } from "./health.js";
import { homePage } from "./home.js";
import { modelPage } from "./model.js";
import { card, field, text } from "./parts.js";
import * as rates from "./rates.js";
import { streamPage } from "./stream.js";
import * as view from "./view.js";

const POLL_MS = 1000;
const OVERDUE_MS = 3000;
const TIMEOUT_MS = 20_000;

const [nav, main, outage, forget, skip] = ["nav", "main", "#outage", "#forget", "#skip"].map((selector) =>
  document.querySelector(selector),
);

let streams = null;
let answered = null; // This is when the daemon last gave the streams.
let shown = { id: null };

async function poll() {
  if (document.hidden && streams) return setTimeout(poll, POLL_MS);
  const start = performance.now();
  const waiting = setInterval(() => {
    if (performance.now() - start > OVERDUE_MS) goOffline("The daemon is slow to answer.");
  }, POLL_MS);
  let overview;
  try {
    overview = await ask("overview", undefined, AbortSignal.timeout(TIMEOUT_MS));
  } catch (failure) {
    if (failure.status === 401) return askForToken();
    setTimeout(poll, POLL_MS);
    return goOffline(failure.message);
  } finally {
    clearInterval(waiting);
  }
  setTimeout(poll, POLL_MS);
  const isRevised = ({ id, version }) => streams?.some((old) => old.id === id && old.version !== version);
  if (connection.isLost || overview.streams.some(isRevised)) connection.epoch++;
  streams = overview.streams;
  answered = Date.now();
  connection.isLost = false;
  connection.now = overview.now;
  rates.record(streams);
  fill(outage);
  render();
}

/** Say why the figures are old, and how old. The age changes each second, so a screen reader is not to announce it. */
function goOffline(reason) {
  connection.isLost = true;
  rates.interrupt();
  const age = answered && `These figures are ${format.duration((Date.now() - answered) / 1000)} old. `;
  fill(outage, `${reason} `, age && h("strong", { "aria-live": "off" }, age), "The page keeps trying.");
  render();
}

function render() {
  if (!streams) return;
  const [id, title, make] = route();
  forget.hidden = !hasToken();
  fill(nav, h("ul", {}, streams.map(navigationEntry)));
  if (id !== shown.id) open(id, title, make());
  shown.page.update?.(streams);
}

/** Give what tells the view's page from others, its title, and the function that makes it. */
function route() {
  const [modelName, streamName] = [view.get("model"), view.get("stream")];
  const model = streams.flatMap((stream) => stream.models).find((found) => found.model === modelName);
  const stream = streams.find((found) => found.stream === streamName);
  if (model) return [`model ${model.id} ${modelName} ${JSON.stringify(model.spec)}`, modelName, () => modelPage(model)];
  if (modelName) return [`no model ${modelName}`, modelName, () => notFound("model", modelName)];
  if (stream) return [`stream ${stream.id} ${streamName}`, streamName, () => streamPage(stream)];
  if (streamName) return [`no stream ${streamName}`, streamName, () => notFound("stream", streamName)];
  return ["home", "Streams", homePage];
}

function open(id, title, page) {
  const within = main.contains(document.activeElement);
  shown.page?.close?.();
  shown = { id, page };
  document.title = `${title} · streamlearn`;
  main.replaceChildren(page.element);
  if (within) main.focus({ preventScroll: true });
  nav.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  scrollTo(0, 0);
}

function navigationEntry(stream) {
  const anchor = (kind, name, ...more) =>
    h(
      "a",
      { class: kind, href: view.link({ [kind]: name }), "aria-current": view.get(kind) === name && "page" },
      text(name),
      more,
    );
  const events = rates.now(stream);
  const flowing = events > 0 && h("small", { class: "flowing" }, format.rate(events));
  const warning = h("small", { class: "warning" }, "check sources");
  return h(
    "li",
    {},
    anchor("stream", stream.stream, warningsOf(stream.sources).length ? warning : flowing),
    h(
      "ul",
      {},
      stream.models.map(({ model, spec }) => h("li", {}, anchor("model", model, h("small", {}, spec.family)))),
    ),
  );
}

function notFound(kind, name) {
  const reason = h("p", { role: "alert" }, `There is no ${kind} “`, h("bdi", {}, name), "”; it may have been dropped.");
  return { element: card("Not found", null, reason, h("a", { href: "#" }, "See all streams")) };
}

/** Ask for a token. Polling stops meanwhile, and nothing that an earlier one fetched stays on the page. */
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
  streams = answered = null;
  forget.hidden = true;
  for (const element of [nav, outage]) fill(element);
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
document.addEventListener("visibilitychange", rates.interrupt);
view.watch(render);
poll();
