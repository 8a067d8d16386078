// One Plotly chart under a heading and a legend, in the theme's colours.
import { fill, h } from "./dom.js";
import { colour } from "./theme.js";
import { fromLocal } from "./zone.js";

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
