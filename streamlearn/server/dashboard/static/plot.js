// Draws one panel of a chart as SVG. The daemon has computed every curve; streamlearn/plots/chart.py has the schema.
// The style sheet gives each mark its colour and its line, by its classes.

import { fill, h, svg } from "./dom.js";
import { Scale } from "./scales.js";

// All lengths are in pixels.
const [TOP, RIGHT, BOTTOM, GAP, LINE] = [8, 14, 44, 8, 17];
const FAR = 1e4; // A point far outside the panel is moved in to here, since browsers draw huge shapes badly.
const MOST_NAME_SHARE = 0.35; // Names that would take more of the width stand above their rows.
const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

const measurer = document.createElement("canvas").getContext("2d");

export const markClasses = ({ mark, role, colour }) => `${mark} ${role} colour-${colour ?? "none"}`;

/** Make a canvas for panels. Pointing at it, or the arrow keys, read out the values of the nearest point. */
export function plot() {
  const [drawing, cursor] = [svg("g"), svg("g", { class: "cursor" })];
  const readout = h("div", { class: "readout", role: "status" });
  const image = svg("svg", { role: "img", tabindex: 0 }, drawing, cursor);
  const element = h("div", { class: "plot" }, image, readout);
  let [points, current] = [[], null];

  function point(at) {
    current = at;
    fill(cursor, at && svg("circle", { class: `colour-${at.colour ?? "none"}`, cx: at.x, cy: at.y, r: 5 }));
    fill(
      readout,
      at?.lines().map((line) => h("bdi", {}, line)),
    );
    if (!at) return;
    const left = at.x < element.clientWidth / 2 ? at.x + 2 * GAP : at.x - 2 * GAP - readout.offsetWidth;
    readout.style.left = `${Math.max(Math.min(left, element.clientWidth - readout.offsetWidth), 0)}px`;
    readout.style.top = `${Math.max(at.y - GAP - readout.offsetHeight, 0)}px`;
  }

  function pointNear({ x, y }) {
    const distance = (to) => Math.hypot(to.x - x, to.y - y);
    point(points.reduce((best, next) => (distance(next) < distance(best) ? next : best), points[0]));
  }

  function onpointer({ clientX, clientY }) {
    const { left, top } = image.getBoundingClientRect();
    pointNear({ x: clientX - left, y: clientY - top });
  }

  image.addEventListener("pointermove", onpointer);
  image.addEventListener("pointerdown", onpointer);
  image.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && point(null));
  image.addEventListener("blur", () => point(null));
  image.addEventListener("keydown", (event) => {
    if (event.key === "Escape") point(null);
    if (!(event.key in STEPS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const step = STEPS[event.key] * (event.shiftKey ? 10 : 1);
    point(points.at(current ? (points.indexOf(current) + step) % points.length : 0));
  });

  function draw(panel, label, small) {
    measurer.font = getComputedStyle(element).font;
    const frame = frameOf(panel, element.clientWidth, small);
    image.setAttribute("aria-label", `${label}: ${panel.y.label} against ${panel.x.label}`);
    image.setAttribute("height", frame.bottom + BOTTOM);
    fill(drawing, axes(panel, frame), clipped(panel, frame), names(frame));
    points = readable(panel, frame);
    if (current) pointNear(current);
  }
  return { element, draw };
}

const widthOf = (text) => measurer.measureText(text).width;

/** Drop as much of a text's middle as it takes to fit a width. */
function fitted(text, width) {
  const characters = [...text];
  let shown = text;
  for (let half = characters.length >> 1; half > 2 && widthOf(shown) > width; half--)
    shown = [...characters.slice(0, half), "…", ...characters.slice(-half)].join("");
  return shown;
}

/** Lay a panel out: its edges, its scales and their ticks, and the functions `x` and `y` from values to pixels. */
function frameOf(panel, width, small) {
  const [xScale, yScale] = ["x", "y"].map((axis) => {
    const ends = (mark) => ((mark.along ?? "y") === axis ? [mark.low ?? [], mark.high ?? []] : []);
    return new Scale(panel[axis], panel.marks.flatMap((mark) => [mark[axis] ?? [], ends(mark)]).flat(2));
  });
  const rows = panel.y.categories.length;
  let height = small ? 220 : Math.min(Math.max(width * 0.32, 220), 320);
  const yTicks = yScale.ticks(height / 34);
  const tickWidth = Math.max(...yTicks.map(([, text]) => widthOf(text)), 0);
  const namesAbove = rows > 0 && tickWidth > MOST_NAME_SHARE * width;
  if (rows) {
    const abreast = Math.max(panel.marks.filter(({ mark }) => mark === "intervals").length, 1);
    height = Math.max(rows * (12 + 10 * abreast + (namesAbove ? 1.5 * LINE : 0)), 90);
  }
  const left = namesAbove ? RIGHT : tickWidth + GAP + (rows ? 2 : LINE + GAP);
  const [right, bottom] = [width - RIGHT, TOP + height];
  let xTicks = xScale.ticks((right - left) / 48);
  const room = Math.max(...xTicks.map(([, text]) => widthOf(text)), 0) + 2 * GAP;
  if (room > 48) xTicks = xScale.ticks(Math.max((right - left) / room, 2));
  const pixel = (at) => Math.round(10 * Math.min(Math.max(at, -FAR), FAR)) / 10;
  const x = (value) => pixel(left + xScale.share(value) * (right - left));
  const y = (value) => pixel(bottom - yScale.share(value) * height + (namesAbove ? LINE / 2 : 0));
  return { left, right, bottom, xScale, yScale, xTicks, yTicks, x, y, rowHeight: rows && height / rows, namesAbove };
}

const label = (kind, x, y, text) => svg("text", { class: kind, x, y }, text);

function axes(panel, { left, right, bottom, xTicks, yTicks, x, y, rowHeight }) {
  const grid = [
    ...xTicks.map(([value]) => `M${x(value)},${TOP}V${bottom}`),
    ...yTicks.map(([value]) => `M${left},${y(value)}H${right}`),
  ];
  const inside = (text, at) => Math.min(Math.max(at, widthOf(text) / 2), right + RIGHT - widthOf(text) / 2);
  const xLabel = fitted(panel.x.label, right + RIGHT);
  return [
    svg("path", { class: "grid", d: grid.join("") }),
    xTicks.map(([value, text]) => label("x tick", inside(text, x(value)), bottom + LINE, text)),
    label("x", inside(xLabel, (left + right) / 2), bottom + BOTTOM - 6, xLabel),
    !rowHeight && [
      yTicks.map(([value, text]) => label("y tick", left - GAP, y(value), text)),
      label("upright", -(TOP + bottom) / 2, LINE - 4, fitted(panel.y.label, bottom + BOTTOM / 2)),
    ],
  ];
}

/** Name the rows of a category axis. */
function names({ left, right, yTicks, y, rowHeight, namesAbove }) {
  const above = (row, name) => label("name above", left, y(row) - rowHeight / 2 + 2, fitted(name, right));
  const beside = (row, name) => label("name y", left - GAP, y(row), name);
  return rowHeight > 0 && yTicks.map((tick) => (namesAbove ? above : beside)(...tick));
}

/** Draw the marks in an inner svg, which clips them. */
function clipped({ marks }, frame) {
  const [x, y, width, height] = [frame.left, TOP, frame.right - frame.left, frame.bottom - TOP + 1];
  const bands = marks.filter(({ mark }) => mark === "band").length;
  const dots = marks.filter(({ role }) => role === "data").flatMap((mark) => mark.x).length;
  const crowding = [bands > 3 && "many-bands", dots > 60 && "many-dots"].filter(Boolean).join(" ");
  return svg(
    "svg",
    { class: `marks ${crowding}`, x, y, width, height, viewBox: [x, y, width, height].join(" ") },
    marks.map((mark) => svg("g", { class: `mark ${markClasses(mark)}` }, SHAPES[mark.mark](mark, frame))),
  );
}

/** List the runs of places at which all of these columns have a value. */
function stretches(...columns) {
  const runs = [[]];
  columns[0].forEach((_, i) => (columns.some((column) => column[i] === null) ? runs.push([]) : runs.at(-1).push(i)));
  return runs.filter((run) => run.length);
}

/** Each kind of mark has a function that draws it. A step of no length, as in "h0", shows as a dot. */
const SHAPES = {
  line(mark, { x, y }) {
    const through = (run) => `M${run.map((i) => [x(mark.x[i]), y(mark.y[i])]).join(" ")}h0`;
    return svg("path", { class: mark.x.length === 1 && "dots", d: stretches(mark.x, mark.y).map(through).join("") });
  },
  band(mark, { x, y }) {
    const edge = (run, side) => run.map((i) => [x(mark.x[i]), y(side[i])]).join(" ");
    const around = (run) => `M${edge(run, mark.low)} ${edge(run.toReversed(), mark.high)}Z`;
    return svg("path", { d: stretches(mark.x, mark.low, mark.high).map(around).join("") });
  },
  points(mark, { x, y }) {
    const dot = (i) => `M${x(mark.x[i])},${y(mark.y[i])}h0`;
    return svg("path", { class: "dots", d: stretches(mark.x, mark.y).flat().map(dot).join("") });
  },
  intervals(mark, frame) {
    const { x, y } = frame;
    const across = (i) => `M${x(mark.low[i])},${y(mark.y[i])}H${x(mark.high[i])}`;
    const upright = (i) => `M${x(mark.x[i])},${y(mark.low[i])}V${y(mark.high[i])}`;
    const known = stretches(mark.along === "x" ? mark.y : mark.x, mark.low, mark.high).flat();
    return [svg("path", { d: known.map(mark.along === "x" ? across : upright).join("") }), SHAPES.points(mark, frame)];
  },
};

/** List the points that can be read out, with their pixels. A line's point comes with the bands of its colour there. */
function readable(panel, { left, right, bottom, xScale, yScale, x, y }) {
  const scales = { x: xScale, y: yScale };
  function lines(mark, i) {
    const isAround = (band) =>
      band.mark === "band" && band.role !== "reference" && band.colour === mark.colour && band.x[i] === mark.x[i];
    const ranges =
      mark.mark === "intervals" ? [mark] : panel.marks.filter((band) => isAround(band) && band.low[i] !== null);
    function range({ label, along = "y", low, high }) {
      const name = (mark.mark === "line" && label) || "interval";
      return `${name}: ${scales[along].text(low[i])} to ${scales[along].text(high[i])}`;
    }
    const order = yScale.kind === "category" ? ["y", "x"] : ["x", "y"];
    const values = order.map((axis) =>
      [panel[axis].label, scales[axis].text(mark[axis][i])].filter(Boolean).join(": "),
    );
    return [mark.label, ...values, ...(mark.mark === "points" ? [] : ranges.map(range))].filter(Boolean);
  }
  const isRead = ({ mark, role }) => mark !== "band" && role !== "draw" && role !== "reference";
  const pointsOf = (mark) =>
    stretches(mark.x, mark.y)
      .flat()
      .map((i) => ({ x: x(mark.x[i]), y: y(mark.y[i]), colour: mark.colour, lines: () => lines(mark, i) }));
  const isInside = (at) => at.x >= left - 1 && at.x <= right + 1 && at.y >= TOP - 1 && at.y <= bottom + 1;
  return panel.marks.filter(isRead).flatMap(pointsOf).filter(isInside);
}
