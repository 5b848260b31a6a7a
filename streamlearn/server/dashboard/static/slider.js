// Makes the slider for the position in the log. At its end the page is live, and follows new events.

import { connection } from "./api.js";
import { fill, h, setValue } from "./dom.js";
import * as format from "./format.js";
import * as view from "./view.js";

const ARROWS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };
const ARROW_STEPS = 100; // So many presses lead from one end of the log to the other.

export function slider() {
  let [start, end] = [0, 0];
  const move = (to) => view.preview({ at: to >= end ? "" : Math.max(to, start) });
  const settle = () => view.change({});
  function onkeydown(event) {
    if (!(event.key in ARROWS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    move(range.valueAsNumber + ARROWS[event.key] * (event.shiftKey ? 1 : Math.ceil((end - start) / ARROW_STEPS)));
  }
  const range = h("input", {
    type: "range",
    "aria-label": "Position",
    oninput: () => move(range.valueAsNumber),
    onchange: settle,
    onkeydown,
    onkeyup: settle,
  });
  const exact = h("input", {
    type: "number",
    "aria-label": "Exact position",
    onchange: () => view.change({ at: exact.value }),
  });
  const live = h("button", {
    type: "button",
    class: "live",
    onclick: () => view.change({ at: view.get("at") ? "" : end }),
  });
  const total = h("span", { class: "total" });

  function update({ expired, position }) {
    const at = view.get("at");
    range.min = exact.min = start = expired;
    range.max = exact.max = end = position;
    range.value = at || end;
    exact.placeholder = format.count(end);
    setValue(exact, at);
    fill(total, `of ${format.count(end)}`);
    fill(live, connection.isLost ? "Offline" : "Live");
    live.disabled = connection.isLost;
    live.setAttribute("aria-pressed", !at && !connection.isLost);
  }
  return { element: h("div", { class: "card slider" }, h("h2", {}, "Position"), range, exact, total, live), update };
}
