// Band, coverage and width on one axis, with the alarm periods shaded.
import { bandFigure, bandTitle, swings } from "./band.js";
import { fill, h, refill } from "./dom.js";
import { plural, whole, widthName } from "./format.js";
import { toAxis } from "./marks.js";
import { Panel } from "./panel.js";
import { choices } from "./parts.js";
import { colour } from "./theme.js";
import { coverageFigure, widthFigure } from "./trend.js";

/** The range that shows all these places. */
export function rangeOf(axis, ...places) {
  const ends = places.flatMap((at) => (at.length ? [at[0], at.at(-1)] : []));
  if (!ends.length) ends.push(axis === "time" ? Date.now() : 0);
  const [start, stop] = [Math.min(...ends), Math.max(...ends)];
  const margin = (stop - start) / 100 || (axis === "time" ? 3_600_000 : 0.9);
  return [start - margin, stop + margin];
}

/** A figure set on the view's axis. */
export function onAxis(figure, { axis, range }) {
  const rows = axis === "row" && {
    tickprefix: "row ",
    tickformat: ",d",
    nticks: 6,
    ...(range[1] - range[0] < 6 && { dtick: 1 }),
  };
  return { ...figure, axis, x: { range: range.map((at) => toAxis(at, axis)), ...rows } };
}

/** The periods of some alarms that are in view, joined where they overlap. */
function joinedPeriods(periods, range) {
  const spans = periods.map(({ start, end }) => [start, end ?? Math.max(start, range[1])].sort((a, b) => a - b));
  const joined = [];
  for (const [start, end] of spans.sort((a, b) => a[0] - b[0])) {
    if (end < range[0] || start > range[1]) continue;
    if (joined.length && start <= joined.at(-1)[1]) joined.at(-1)[1] = Math.max(joined.at(-1)[1], end);
    else joined.push([start, end]);
  }
  return joined;
}

/** `named` adds the kinds of alarm to the legend, which one panel of the three needs. */
function withAlarms(figure, periods, view, named) {
  const kinds = [
    { wanted: (alarm) => alarm === "coverage", hue: "bad", opacity: 0.1, legend: ["area.red", "Coverage alarm"] },
    { wanted: (alarm) => alarm !== "coverage", hue: "amber", opacity: 0.07, legend: ["area.amber", "Other alarm"] },
  ];
  const [shapes, legend] = [[...(figure.shapes ?? [])], [...figure.legend]];
  kinds.forEach((kind, lane) => {
    const spans = joinedPeriods(
      periods.filter((period) => kind.wanted(period.alarm)),
      view.range,
    );
    if (named && spans.length) legend.push(kind.legend);
    for (const [start, end] of spans) {
      const [x0, x1] = [start, Math.max(end, start + (view.range[1] - view.range[0]) / 400)].map((at) =>
        toAxis(at, view.axis),
      );
      const box = { type: "rect", layer: "below", yref: "paper", x0, x1, line: { width: 0 } };
      const isBackdrop = lane > 0 && start <= view.range[0] && end >= view.range[1]; // It would only tint everything.
      if (!isBackdrop) shapes.push({ ...box, name: "alarm", y0: 0, y1: 1, fillcolor: colour(kind.hue, kind.opacity) });
      // A bar above the shading, at a height of its own, tells the kinds apart without their colours.
      if (named)
        shapes.push({
          ...box,
          ysizemode: "pixel",
          yanchor: 1,
          y0: lane * 5,
          y1: lane * 5 + 3,
          fillcolor: colour(kind.hue),
        });
    }
  });
  return { ...figure, shapes, legend };
}

export class Timeline {
  /** `switchTo` is told whether the reader wants errors or values. */
  constructor(zoom, switchTo) {
    this.switchTo = switchTo;
    this.modes = h("div.modes");
    this.panels = [280, 180, 136].map((height) => new Panel(height, zoom));
    this.panels[0].legend.after(this.modes);
    this.footer = h("footer");
    this.element = h(
      "div.card.timeline",
      this.panels.map((panel) => panel.element),
      this.footer,
    );
  }

  /**
   * `asked` has `axis`, `range`, `kind`, `sides`, `level` and, if the reader chose, `errors`.
   * `drawn` names the rows of the band, and `pooled` those of the other two charts.
   */
  show({ band, coverage, widths, periods }, asked, drawn, pooled) {
    const view = { ...asked, errors: asked.kind !== "class" && (asked.errors ?? swings(band)) };
    const name = widthName(view.kind, view.sides);
    const title = bandTitle(view);
    const modes = [
      [false, "Values"],
      [true, "Errors"],
    ];
    refill(this.modes, choices("Draw", modes, view.errors, this.switchTo)).hidden = view.kind === "class";
    const window =
      coverage.window >= 10 && coverage.at.length > 0 && `over about ${plural(coverage.window, "outcome")}`;
    const panels = [
      [[title, h("span", drawn)], () => bandFigure(band, view)],
      [
        ["Rolling coverage", h("span", [window, pooled].filter(Boolean).join(" · "))],
        () => coverageFigure(coverage, view, view.level),
      ],
      [[name, h("span", pooled)], () => widthFigure(widths, view, name)],
    ];
    const thinned = `${whole(band.rows)} predictions, thinned to the furthest outcomes in each slice; each is judged on what it was issued. `;
    fill(
      this.footer,
      band.edge && thinned,
      view.axis === "time" ? "Times are in UTC. " : "Rows are in the order of issue. ",
      h("span.mouse", "Drag across a chart to zoom in; double-click to go back."),
    );
    return Promise.all(
      panels.map(([heading, figure], index) =>
        this.panels[index].show(heading, () => onAxis(withAlarms(figure(), periods, view, index === 1), view)),
      ),
    );
  }

  close() {
    this.panels.forEach((panel) => panel.close());
  }
}
