// One Plotly chart under a heading and a legend, in the theme's colours, and the pieces that its figures are made of.
import { fromLocal, localText } from "./format.js";
import { colour, fill, h } from "./parts.js";

const PLOT_CONFIG = { displayModeBar: false, doubleClick: false, showTips: false, showAxisRangeEntryBoxes: false };
const touchScreen = matchMedia("(pointer: coarse)");
const panels = new Set();
addEventListener("themechange", () => panels.forEach((shown) => shown.redraw()));

function fromAxis(value, axis) {
  if (axis !== "time") return value;
  const [date, time = "00"] = value.split(/[ T]/);
  return fromLocal(Date.parse(`${date}T${time.length === 2 ? `${time}:00` : time}Z`));
}

export class Panel {
  /** `zoom` is told the range that the reader drags over, or null on a double click. */
  constructor(height, zoom, look = "plot") {
    Object.assign(this, { height, zoom, heading: h("h2"), legend: h("div.row.legend") });
    this.plot = h(`div.${look}`, { role: "img", style: `height:${height}px` });
    this.element = h("section.panel", h("header.row", this.heading, this.legend), this.plot);
    this.observer = new ResizeObserver(() => this.plot.clientWidth !== this.width && this.redraw());
    this.observer.observe(this.plot);
    panels.add(this);
  }

  /** `build` returns `{traces, legend, description, axis, x, y, shapes, annotations}`, and runs again for a new theme. */
  show(heading, build) {
    if (heading) fill(this.heading, heading);
    this.build = build;
    return this.redraw();
  }

  async redraw() {
    if (!this.build || !(this.width = this.plot.clientWidth)) return;
    const figure = this.build();
    this.axis = figure.axis;
    this.plot.ariaLabel = figure.description;
    fill(
      this.legend,
      figure.legend.filter(Boolean).map(([look, text]) => h("span", h(`i.${look}`), text)),
    );
    await Plotly.react(this.plot, figure.traces, this.layout(figure), PLOT_CONFIG);
    if (this.zoom && !this.listening) {
      this.listening = true;
      // Plotly counts a tap twice, as a touch and as a click.
      this.plot.on("plotly_doubleclick", () => touchScreen.matches || this.zoom(null));
      this.plot.on("plotly_relayout", (event) => {
        const range = [event["xaxis.range[0]"], event["xaxis.range[1]"]];
        if (!range.includes(undefined)) this.zoom(range.map((value) => fromAxis(value, this.axis)));
      });
    }
  }

  layout({ axis, x, y, shapes = [], annotations = [] }) {
    const family = getComputedStyle(document.body).fontFamily;
    const common = { gridcolor: colour("grid"), zeroline: false, ticklabelstandoff: 6, separatethousands: true };
    const zooms = Boolean(this.zoom) && !touchScreen.matches; // A finger must still scroll the page.
    return {
      width: this.width,
      height: this.height,
      margin: { l: 54, r: 14, t: 10, b: axis === "time" ? 38 : 26 },
      font: { family, size: 11, color: colour("muted") },
      paper_bgcolor: colour("card", 0),
      plot_bgcolor: colour("card", 0),
      showlegend: false,
      bargap: 0.12,
      barmode: "overlay",
      hovermode: "closest",
      hoverlabel: {
        align: "left",
        bgcolor: colour("card"),
        bordercolor: colour("line"),
        font: { family, size: 12, color: colour("text") },
      },
      dragmode: zooms && "zoom",
      xaxis: {
        ...common,
        type: axis === "time" ? "date" : "linear",
        showgrid: false,
        showline: true,
        linecolor: colour("line"),
        fixedrange: !zooms,
        ...x,
        ...(axis === "row" && this.width < 500 && { nticks: 4, tickprefix: "" }), // Or they slant, and are cut off.
      },
      yaxis: { ...common, type: "linear", fixedrange: true, nticks: 6, ...y },
      shapes,
      annotations,
    };
  }

  close() {
    this.build = null;
    panels.delete(this);
    this.observer.disconnect();
    window.Plotly?.purge(this.plot);
  }
}

/** Lines for a tooltip. Plotly reads markup in text, so it is escaped. */
export function tooltip(heading, ...lines) {
  const escape = (text) => text.slice(0, 120).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  return [`<b>${escape(heading)}</b>`, ...lines.filter(Boolean).map(escape)].join("<br>");
}

/** Plotly would show a number in the browser's zone, but takes text as it is. */
export function toAxis(at, axis) {
  return axis === "time" && at != null ? localText(at) : at;
}

export function stroke(x, y, hue, width, more = {}) {
  return {
    type: "scatter",
    mode: "lines",
    x,
    y,
    line: { color: hue, width },
    hoverinfo: more.text ? "text" : "skip",
    ...more,
  };
}

/** How an area of unbounded intervals is filled. */
export function hatched() {
  const fillpattern = {
    shape: "/",
    size: 7,
    solidity: 0.12,
    fgcolor: colour("muted", 0.55),
    bgcolor: colour("card", 0),
  };
  return { name: "unbounded", fillcolor: colour("card", 0), fillpattern };
}

export function centred(text) {
  return { text, xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false, font: { size: 13 } };
}

/** The lowest and highest of some numbers, with room around them. */
export function padded(values, room = 0.07) {
  const known = values.filter((value) => value != null);
  if (!known.length) return [0, 1];
  const [low, high] = [known.reduce((a, b) => Math.min(a, b)), known.reduce((a, b) => Math.max(a, b))];
  const margin = high * room - low * room || Math.abs(high) * 0.1 || 1;
  return [low - margin, high + margin];
}

/** Leaves out a few values that are so far from the rest that, on one scale with them, the rest would be a line. */
export function withoutOutliers(values) {
  const sorted = values.filter((value) => value != null).sort((a, b) => a - b);
  const [low, high] = [0.05, 0.95].map((part) => sorted[Math.round(part * (sorted.length - 1))]);
  const reach = high - low;
  if (!(reach > 0 && sorted.at(-1) - sorted[0] > 10 * reach)) return sorted;
  return sorted.filter((value) => value >= low - 2 * reach && value <= high + 2 * reach);
}

/** The usual step between places, and the index ranges between which the data has a gap. */
function stretches(at) {
  const steps = at.slice(1).map((value, index) => value - at[index]);
  const sorted = steps.filter((step) => step > 0).sort((a, b) => a - b);
  const step = sorted[sorted.length >> 1] ?? 0;
  const gap = Math.max(4 * step, (at.at(-1) - at[0]) / 16);
  return { step, breaksBefore: (index) => steps[index - 1] > gap };
}

/** Places and values for a line that lifts off over gaps. Each column in `columns` gains the same nulls. */
export function lifted(at, axis, ...columns) {
  const { breaksBefore } = stretches(at);
  const spread = (column) => column.flatMap((value, index) => (breaksBefore(index) ? [null, value] : [value]));
  return [spread(at.map((value) => toAxis(value, axis))), ...columns.map(spread)];
}

/** The outline of the area between two columns, over the rows that `wanted` accepts. One row alone still has a width. */
export function outline(at, lower, upper, { axis, range }, wanted = () => true) {
  const { step, breaksBefore } = stretches(at);
  const half = (step || (range[1] - range[0]) / 4) / 2;
  const runs = [];
  at.forEach((_, index) => {
    if (!wanted(index)) return;
    if (runs.at(-1)?.at(-1) !== index - 1 || breaksBefore(index)) runs.push([]);
    runs.at(-1).push(index);
  });
  const corners = runs.flatMap((run) => {
    const ends = run.length > 1 ? run.map((index) => [at[index], index]) : [-half, half].map((shift) => [at[run[0]] + shift, run[0]]);
    const side = (values) => ends.map(([where, index]) => [where, values[index]]);
    return [...side(upper), ...side(lower).reverse(), [null, null]];
  });
  const [x, y] = [corners.map(([where]) => toAxis(where, axis)), corners.map(([, value]) => value)];
  return { type: "scatter", mode: "lines", x, y, fill: "toself", line: { width: 0 }, hoverinfo: "skip" };
}
