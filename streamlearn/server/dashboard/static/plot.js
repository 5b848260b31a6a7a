// Draws one panel of a chart with Plotly. The daemon has computed every curve; streamlearn/plots/chart.py has the schema.

import { Failure } from "./api.js";
import { h } from "./dom.js";

const CONFIG = { displayModeBar: false, showTips: false, typesetMath: false };
const CHARACTER_WIDTH = 7;
const BAND_OPACITY = { estimate: 0.3, predictive: 0.15 };
const DASH = { prior: "dash", reference: "dot" };

let loading;

/** The library is large, so only a page with a picture fetches it. */
export function library() {
  return (loading ??= new Promise((onload, reject) => {
    const onerror = () => {
      loading = null;
      reject(new Failure(0, "The chart library did not load; the daemon takes it from the package plotly."));
    };
    document.head.append(h("script", { src: "static/plotly.min.js", onload, onerror }));
  }));
}

/** Plotly reads tags, such as links, in its labels. It shows these entities as the characters that they stand for. */
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** The middle goes, since keys often differ only at their end. */
function shortened(text, pixels) {
  const [characters, half] = [[...text], Math.max(Math.floor(pixels / CHARACTER_WIDTH / 2), 4)];
  return characters.length > 2 * half + 1
    ? [...characters.slice(0, half), "…", ...characters.slice(-half)].join("")
    : text;
}

export async function draw(canvas, panel, small) {
  await library();
  if (!canvas.isConnected) return;
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  const width = canvas.clientWidth;
  const height =
    panel.y.scale === "category" ? heightOfRows(panel) : small ? 270 : Math.min(Math.max(width * 0.4, 280), 400);
  const layout = {
    width,
    height,
    margin: { l: 8, r: 12, t: 8, b: 8 },
    font: { family: style.fontFamily, size: 12, color: colour("muted") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    dragmode: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("edge"), font: { color: colour("ink") } },
    xaxis: axis(panel.x, width, width, colour),
    yaxis: axis(panel.y, height, width, colour),
  };
  const traces = panel.marks.flatMap((mark) => trace(mark, panel, colour(`colour-${mark.colour ?? "none"}`)));
  await Plotly.react(canvas, traces, layout, CONFIG);
}

/** A row grows with the number of intervals that stand side by side in it. */
function heightOfRows({ y, marks }) {
  const abreast = marks.filter(({ mark }) => mark === "intervals").length;
  return 70 + Math.max(y.categories.length, 4) * (12 + 10 * Math.max(abreast, 1));
}

export const clear = (canvas) => globalThis.Plotly?.purge(canvas);

/** Plotly takes a time as text without a zone, and shows it as it is. */
const place = (scale, value) =>
  scale === "time" && value !== null ? new Date(value * 1000).toJSON()?.replace("Z", "") : value;

function axis({ label, scale, low, high, categories }, length, width, colour) {
  const end = (value) => (scale === "log" && value !== null ? Math.log10(value) : place(scale, value));
  const ends = [low, high];
  const scales = {
    linear: {},
    percent: { tickformat: "~%", hoverformat: ".4~%" },
    count: { tickformat: ",d", hoverformat: ",d", dtick: ends.includes(null) || high - low > 8 ? undefined : 1 },
    log: { type: "log", tickformat: ",~g" },
    time: { type: "date", hoverformat: "%Y-%m-%d %H:%M:%S" },
    category: {
      tickvals: categories.map((_, row) => row),
      ticktext: categories.map((name) => plain(shortened(name, width * 0.35))),
      range: [categories.length - 0.5, -0.5],
      autorange: false,
      tickfont: { color: colour("ink") },
    },
  };
  return {
    type: "linear",
    title: { text: plain(shortened(label, length - 40)), standoff: 10 },
    range: ends.map(end),
    automargin: true,
    fixedrange: true,
    zeroline: false,
    gridcolor: colour("line"),
    ticklabelstandoff: 6,
    exponentformat: "e", // A raised exponent would need an inline style.
    minexponent: 6,
    hoverformat: ".6~g",
    ...scales[scale],
  };
}

function trace(mark, panel, color) {
  const on = (axis, values) => values.map((value) => place(panel[axis].scale, value));
  const faint = mark.role === "draw";
  const label = plain(shortened(mark.label, 300));
  const common = { type: "scatter", x: on("x", mark.x), text: label, hoverinfo: faint ? "skip" : "x+y+text" };
  switch (mark.mark) {
    case "line": {
      const line = { color, width: mark.role === "estimate" ? 2.2 : faint ? 1 : 1.4, dash: DASH[mark.role] ?? "solid" };
      return { ...common, mode: "lines", y: on("y", mark.y), line, opacity: faint ? 0.35 : 1 };
    }
    case "points": {
      const crowded = mark.role === "data" && mark.x.length > 50;
      return {
        ...common,
        mode: "markers",
        y: on("y", mark.y),
        marker: { color, size: crowded ? 4 : 8 },
        opacity: crowded ? 0.55 : 1,
      };
    }
    case "band": {
      const [x, y] = outline(mark);
      const fill = { fill: "toself", fillcolor: color, opacity: BAND_OPACITY[mark.role] ?? BAND_OPACITY.predictive };
      return { ...common, mode: "none", x: on("x", x), y: on("y", y), hoverinfo: "skip", ...fill };
    }
    case "intervals": {
      const bars = (axis) =>
        on(
          axis,
          mark[axis].flatMap((at, i) => (axis === mark.along ? [mark.low[i], mark.high[i], null] : [at, at, null])),
        );
      const pen = { line: { color, width: 2 }, marker: { color, size: 2 } }; // Markers keep the ends off the panel's edge.
      return [
        { type: "scatter", mode: "lines+markers", x: bars("x"), y: bars("y"), ...pen, hoverinfo: mark.along },
        { ...common, mode: "markers", y: on("y", mark.y), marker: { color, size: 8 } },
      ];
    }
  }
}

/** The x and y of a band's edge: one closed shape for each stretch between gaps. */
function outline({ x, low, high }) {
  const stretches = [[]];
  x.forEach((at, i) => ([at, low[i], high[i]].includes(null) ? stretches.push([]) : stretches.at(-1).push(i)));
  const around = (there, back) =>
    stretches
      .filter((rows) => rows.length)
      .flatMap((rows) => [...rows.map((i) => there[i]), ...rows.toReversed().map((i) => back[i]), null]);
  return [around(x, x), around(low, high)];
}
