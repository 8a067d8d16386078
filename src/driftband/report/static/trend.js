// Rolling coverage and width.
import { amount, levelText, place, plural, share } from "./format.js";
import { centred, hatched, lifted, outline, padded, stroke, toAxis, tooltip, withoutOutliers } from "./marks.js";
import { colour } from "./theme.js";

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

export function widthFigure({ at, width, unbounded }, view, name) {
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
