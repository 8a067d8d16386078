// Alarms and other events: drawn over the charts, and listed under them.
import { h } from "./dom.js";
import { place } from "./format.js";
import { toAxis, tooltip } from "./marks.js";
import { alarmBadge, card, foldedTable, linkedRow } from "./parts.js";
import { colour } from "./theme.js";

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
export function withAlarms(figure, periods, view, named) {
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
export function withMarks(figure, marks, view, named) {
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
