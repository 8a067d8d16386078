// Band, rolling coverage and width on one axis, with alarms and other events drawn over them and listed under them.
import { bandFigure, bandTitle, swings } from "./band.js";
import { amount, levelText, place, plural, share, whole, widthName, zoneName } from "./format.js";
import { alarmBadge, card, choices, colour, fill, foldedTable, h, linkedRow, refill } from "./parts.js";
import { Panel, centred, hatched, lifted, outline, padded, stroke, toAxis, tooltip, withoutOutliers } from "./plot.js";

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
   * `asked` has `axis`, `range`, `kind`, `sides`, `level`, `quantiles` and, if the reader chose, `errors`.
   * `drawn` names the rows of the band, and `pooled` those of the other two charts.
   */
  show({ band, coverage, widths, periods, marks }, asked, drawn, pooled) {
    const view = { ...asked, errors: asked.kind !== "class" && (asked.errors ?? swings(band)) };
    const name = widthName(view.kind, view.sides);
    const title = bandTitle(view);
    const modes = [
      [false, "Values"],
      [true, "Errors"],
    ];
    refill(this.modes, choices("Draw", modes, view.errors, this.switchTo)).hidden = view.kind === "class";
    const window =
      coverage.window >= 10 && coverage.at.length > 0 && `over about ${plural(coverage.window, coverage.unit)}`;
    const panels = [
      [[title, h("span", drawn)], () => bandFigure(band, view)],
      [
        [coverageTitle(coverage), h("span", [window, pooled].filter(Boolean).join(" · "))],
        () => coverageFigure(coverage, view, view.level),
      ],
      [[name, h("span", pooled)], () => widthFigure(widths, view, name)],
    ];
    const thinned = `${whole(band.rows)} predictions, thinned to the furthest outcomes in each slice; each is judged on what it was issued. `;
    fill(
      this.footer,
      band.edge && thinned,
      coverage.unit === "run" && "A run stands at its last step. ",
      coverage.unit === "step" && "The bands hold for whole runs, so single steps are covered more often than the target. ",
      view.axis === "time" ? `Times are in ${zoneName()}. ` : "Rows are in the order of issue. ",
      h("span.mouse", "Drag across a chart to zoom in; double-click to go back."),
    );
    const marked = (figure, index) => withMarks(withAlarms(figure, periods, view, index === 1), marks, view, index === 0);
    return Promise.all(
      panels.map(([heading, figure], index) =>
        this.panels[index].show(heading, () => onAxis(marked(figure(), index), view)),
      ),
    );
  }

  close() {
    this.panels.forEach((panel) => panel.close());
  }
}

const fewPoints = (at, hue) =>
  at.length < 3 ? { mode: "lines+markers", marker: { color: colour(hue), size: 6 } } : {};

export const coverageTitle = ({ unit }) =>
  ({ run: "Rolling coverage of whole runs", step: "Rolling coverage of single steps" })[unit] ?? "Rolling coverage";

export function coverageLine({ at, coverage, settled, unit }, view, level, hue, name = "coverage") {
  const text = at.map((where, index) =>
    tooltip(
      `${share(coverage[index], level)} covered`,
      `${plural(settled[index], unit)} up to ${place(where, view.axis)}`,
    ),
  );
  const [x, y, texts] = lifted(at, view.axis, coverage, text);
  return stroke(x, y, colour(hue), 1.8, { name, text: texts, ...fewPoints(at, hue) });
}

export function coverageFigure(rolling, view, level, hue = "accent", others = []) {
  const { at, coverage, lower, upper } = rolling;
  const [bottom, top] = padded([level, ...coverage, ...lower, ...upper, ...others], 0.1);
  const target = { type: "line", xref: "paper", x0: 0, x1: 1, y0: level, y1: level };
  return {
    traces: [
      { ...outline(at, lower, upper, view), name: "chance", fillcolor: colour("muted", 0.14) },
      coverageLine(rolling, view, level, hue),
    ],
    y: { range: [bottom, Math.min(top, 1 + (1 - bottom) / 30)], tickformat: ".2~%", nticks: 5 },
    shapes: [{ ...target, line: { color: colour("muted"), width: 1, dash: "4px,4px" } }],
    annotations: at.length ? [] : [{ ...centred("No outcomes here yet"), y: 0.8 }],
    description: `Rolling coverage, ending at ${share(coverage.at(-1), level)}`,
    legend: [
      [`stroke.${hue}`, "Coverage"],
      ["dashes.grey", `Target ${levelText(level)}`],
      ["area.grey", "Range that chance allows"],
    ],
  };
}

function widthFigure({ at, width, unbounded }, view, name) {
  const text = at.map((where, index) =>
    tooltip(
      `${name} ${amount(width[index])}`,
      place(where, view.axis),
      unbounded[index] > 0 && `${share(unbounded[index])} unbounded`,
    ),
  );
  const zeros = at.map(() => 0);
  // The scale starts at 0, and holds the last width however large: that is the one in force.
  const top = Math.max(...withoutOutliers([...zeros, ...width]), width.at(-1) ?? 0, 0) * 1.12 || 1;
  const off = [...at.keys()].filter((index) => width[index] > top);
  const marker = { symbol: "triangle-up", size: 8, color: colour("accent") };
  const arrows = { name: "off the scale", mode: "markers", marker, text: off.map((index) => text[index]) };
  const [x, y, texts] = lifted(at, view.axis, width, text);
  const open = outline(
    at,
    zeros,
    unbounded.map((part) => part * top),
    view,
    (index) => unbounded[index] > 0,
  );
  return {
    traces: [
      { ...open, ...hatched() },
      { ...outline(at, zeros, width, view, (index) => width[index] != null), fillcolor: colour("accent", 0.09) },
      stroke(x, y, colour("accent"), 1.4, { name: "width", text: texts, ...fewPoints(at, "accent") }),
      stroke(off.map((index) => toAxis(at[index], view.axis)), off.map(() => top * 0.96), null, 0, arrows),
    ],
    y: { range: [0, top], nticks: 4, showticklabels: width.some((value) => value != null) },
    description: `${name} along the same axis, ending at ${amount(width.at(-1))}`,
    legend: [["stroke", `Mean ${name.toLowerCase()}`], off.length > 0 && ["arrow", "Off the scale"], unbounded.some(Boolean) && ["hatch", "Share unbounded"]],
  };
}

const MOST_EVENTS = 200; // As many as the service sends.
const MARK_LOOKS = {
  void: { name: "Void", hue: "muted", symbol: "square" },
  aside: { name: "Set aside", hue: "good", symbol: "triangle-down" },
  model: { name: "New model", hue: "trial", symbol: "diamond" },
  settings: { name: "Settings", hue: "text", symbol: "circle" },
};

/** A stretch of the axis as a shape, wide enough to be seen. */
function stretchShape(start, end, { axis, range }) {
  const [x0, x1] = [start, Math.max(end, start + (range[1] - range[0]) / 400)].map((at) => toAxis(at, axis));
  return { type: "rect", layer: "below", yref: "paper", x0, x1, y0: 0, y1: 1, line: { width: 0 } };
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
    const own = periods.filter((period) => kind.wanted(period.alarm));
    const spans = joinedPeriods(own, view.range);
    if (named && spans.length) legend.push(kind.legend);
    for (const [start, end] of spans) {
      const box = stretchShape(start, end, view);
      const isBackdrop = lane > 0 && start <= view.range[0] && end >= view.range[1]; // It would only tint everything.
      if (!isBackdrop) shapes.push({ ...box, name: "alarm", fillcolor: colour(kind.hue, kind.opacity) });
      // A bar above the shading, at a height of its own, tells the kinds apart without their colours.
      const bar = { ysizemode: "pixel", yanchor: 1, y0: lane * 5, y1: lane * 5 + 3, fillcolor: colour(kind.hue) };
      if (named) shapes.push({ ...box, ...bar });
    }
  });
  return { ...figure, shapes, legend };
}

/** `named` adds a symbol with a tooltip above each mark, and the kinds of mark to the legend. */
function withMarks(figure, marks, view, named) {
  const shown = marks.filter(({ start, end }) => (end ?? start) >= view.range[0] && start <= view.range[1]);
  const shape = ({ kind, start, end }) => {
    const [box, { hue }] = [stretchShape(start, end ?? start, view), MARK_LOOKS[kind]];
    const line = { type: "line", x1: box.x0, line: { color: colour(hue, 0.7), width: 1, dash: "2px,3px" } };
    // Rows set aside may be a few series' among many, so shading their whole stretch would say too much.
    const bar = { ysizemode: "pixel", yanchor: 1, y0: -1, y1: 2, fillcolor: colour(hue) };
    if (kind === "aside") return named && { ...box, ...bar, name: kind };
    return { ...box, name: kind, ...(end == null ? line : { fillcolor: colour(hue, 0.16) }) };
  };
  const shapes = [...(figure.shapes ?? []), ...shown.map(shape).filter(Boolean)];
  if (!named || !shown.length) return { ...figure, shapes };
  const looks = shown.map(({ kind }) => MARK_LOOKS[kind]);
  const symbols = {
    type: "scatter",
    mode: "markers",
    name: "marks",
    x: shown.map(({ start }) => toAxis(Math.max(start, view.range[0]), view.axis)),
    y: shown.map(() => figure.y.range[1]),
    text: shown.map(({ text, start }) => tooltip(place(start, view.axis), text)),
    hoverinfo: "text",
    cliponaxis: false,
    marker: { size: 9, symbol: looks.map(({ symbol }) => symbol), color: looks.map(({ hue }) => colour(hue)) },
  };
  const legend = [...new Set(shown.map(({ kind }) => kind))].map((kind) => [`mark.${kind}`, MARK_LOOKS[kind].name]);
  return { ...figure, shapes, traces: [symbols, ...figure.traces], legend: [...figure.legend, ...legend] };
}

/** The cell with an event's dates. A click calls `zoom` with a range around them. */
function whenCell(start, end, axis, span, zoom, open) {
  const [from, to] = [start, end ?? (open ? span[1] : start)].sort((a, b) => a - b);
  const margin = Math.max((to - from) / 2, (span[1] - span[0]) / 100);
  const around = [Math.max(from - margin, Math.min(from, span[0])), Math.min(to + margin, Math.max(to, span[1]))];
  const until = end == null ? open : end !== start && `to ${place(end, axis)}`;
  return h(
    "td.when",
    h("button.link", { onclick: () => zoom(around), title: "Show in the charts" }, place(start, axis)),
    until && [" ", h("span.muted", until)],
  );
}

function eventCard(title, headings, rows) {
  return card(title, rows.length >= MOST_EVENTS && `Only the latest ${MOST_EVENTS} of each kind are listed.`, h("div.events", foldedTable(title, headings, rows.reverse(), 5)));
}

/** Newest first. */
export function alarmCard(periods, axis, span, zoom) {
  const row = ({ alarm, summary, start, end }) =>
    linkedRow(h("td", alarmBadge(alarm)), whenCell(start, end, axis, span, zoom, "still firing"), h("td.summary", summary));
  return eventCard("Alarms", ["Alarm", "When", "What it saw"], periods.map(row));
}

/** Newest first. `action` may give a button for a mark. */
export function markCard(marks, axis, span, zoom, action = () => null) {
  const row = (mark) =>
    linkedRow(
      h("td", h("span.legend", h("span", h(`i.mark.${mark.kind}`), MARK_LOOKS[mark.kind].name))),
      whenCell(mark.start, mark.end, axis, span, zoom),
      h("td.summary", mark.text, " ", action(mark)),
    );
  return eventCard("Changes", ["Change", "When", "What"], marks.map(row));
}
