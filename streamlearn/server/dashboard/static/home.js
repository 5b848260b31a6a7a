// Makes the page of all streams.

import { hasToken } from "./api.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { healthOfModels, lastEvent, secondsIdle, warningsOf } from "./health.js";
import { card, facts, notes, pageLink, stack, warnings, withCommand } from "./parts.js";
import * as rates from "./rates.js";
import * as view from "./view.js";

// Checking a model loads it, so that is done only for streams with events as recent as this.
const RECENT_SECONDS = 3600;

export function homePage() {
  const tiles = h("div");
  const checks = new Map(); // Each stream's check is kept under `idOf(stream)`.
  let streams = [];

  function draw() {
    tiles.classList.toggle("tiles", streams.length > 0);
    fill(tiles, streams.length ? streams.map((stream) => tile(stream, checks.get(idOf(stream))?.models())) : welcome());
  }

  function update(found) {
    streams = found;
    for (const stream of streams.filter((each) => secondsIdle(each) < RECENT_SECONDS)) {
      if (!checks.has(idOf(stream))) checks.set(idOf(stream), healthOfModels(stream, draw));
      checks.get(idOf(stream)).update(stream);
    }
    draw();
  }
  const close = () => checks.forEach((check) => check.close());
  return { element: h("div", { class: "page" }, h("h1", {}, "Streams"), tiles), update, close };
}

const idOf = ({ id, stream }) => `${id} ${stream}`;

/** The first commands go through this daemon, so they reach its database from any folder, and need no file. */
function welcome() {
  const address = (location.origin + location.pathname).replace(/\/$/, "").replaceAll("'", "%27");
  const program = `streamlearn --db '${address}'`;
  const events = ['{"version": "a", "clicked": false}', '{"version": "b", "clicked": true}'];
  const commands = [
    `${program} create clicks beta clicked --by version`,
    `echo '${events.join("\n")}' | ${program} feed clicks -`,
  ];
  return card(
    "No streams yet",
    null,
    h("p", {}, "Create a model and feed it, and it will appear here."),
    h("pre", {}, commands.join("\n")),
    hasToken() && notes(["The commands need the daemon's full token in $STREAMLEARN_TOKEN."]),
  );
}

function tile(stream, healths = []) {
  const href = view.link({ stream: stream.stream });
  const rejected = format.count(stream.rejected);
  const model = ({ model, spec }) => h("li", {}, pageLink({ model }, model), h("span", { class: "tag" }, spec.family));
  return h(
    "section",
    { class: "card", "aria-label": stream.stream },
    h("h2", {}, pageLink({ stream: stream.stream }, stream.stream)),
    stack(warnings(warningsOf([...stream.sources, ...healths]).map(withCommand))),
    facts([
      ["Position", format.count(stream.position)],
      ["Event rate", format.rate(rates.now(stream))],
      ["Last event", lastEvent(stream)],
      ["Rejected", stream.rejected ? h("a", { href, class: "warning" }, rejected) : rejected],
    ]),
    rates.sparkline(stream),
    stream.models.length
      ? h("ul", { class: "models" }, stream.models.map(model))
      : notes(["No model reads this stream."]),
  );
}
