// The band with its predictions, outcomes and fan of quantiles. For classes: the probability that the true class was given.
import { amount, interval, levelText, place, plural } from "./format.js";
import { colour } from "./parts.js";
import { centred, hatched, lifted, outline, padded, stroke, toAxis, tooltip, withoutOutliers } from "./plot.js";

const [PENDING, COVERED, MISSED] = [0, 1, 2];

/** A value outside the range moves to just inside its edge. */
function clamp(value, [bottom, top]) {
  const inset = top / 25 - bottom / 25;
  return value > top ? top - inset : value < bottom ? bottom + inset : value;
}

export function bandTitle({ kind, errors }) {
  if (kind === "class") return "Probability given to the true class";
  return errors ? "Outcomes less their predictions" : "Intervals and outcomes";
}

/** `view` has `axis`, `range`, `kind`, `errors` and `quantiles`. `other` is a band to outline on top, and `also` more values to make room for. */
export function bandFigure(given, view, { hue = "accent", other, also = [], name, pending = "Pending" } = {}) {
  const { points, edge } = view.errors ? asErrors(given) : given;
  const band = edge ?? points;
  const isClass = view.kind === "class";
  const bounded = (part, side) => part[side].filter((_, index) => !part.unbounded[index]);
  // The far side of a one-sided bound is only a limit, such as 0, and would squeeze the rest into a line.
  const asked = ["lower", "upper"].filter((side) => ["both", side].includes(view.sides ?? "both"));
  const sides = [band, other].filter(Boolean).flatMap((part) => asked.flatMap((side) => bounded(part, side)));
  const values = [...sides, ...points.outcome, ...points.prediction, ...band.quantiles.flat(), ...also];
  const range = isClass ? [-0.05, 1.05] : padded(withoutOutliers(values));
  const hasFan = band.quantiles.length > 0;
  const isOffScale = points.outcome.some((value) => value != null && clamp(value, range) !== value);
  const isJudged = points.fate.some((fate) => fate !== PENDING);
  const misses = points.fate.filter((fate) => fate === MISSED).length;
  const traces = isClass ? [] : bandTraces(band, view, range, hue, other);
  return {
    traces: [...traces, ...pointTraces(points, given, view, hue, range)],
    y: { range },
    annotations: points.at.length ? [] : [centred("No predictions here")],
    description: `${plural(points.at.length, "prediction")} drawn, of which ${misses} missed`,
    legend: [
      ...(hasFan ? fanLegend(view, hue) : []),
      !isClass && [hasFan ? "dashes.grey" : `area.${hue}`, other ? "Interval tried" : edge ? "Mean interval" : name || "Interval"],
      !isClass && !hasFan && edge?.mean_lower && ["area.faint", "Furthest reach"],
      !isClass && other && ["dashes.grey", "Present interval"],
      !isClass && !other && !hasFan && pending !== "Prediction" && [`stroke.${hue}`, "Prediction"],
      isJudged && ["dot", "Covered"],
      isJudged && ["cross", "Missed"],
      isOffScale && ["arrow", "Off the scale"],
      points.fate.includes(PENDING) && ["ring", pending],
      !isClass && band.unbounded.includes(true) && ["hatch", "Unbounded"],
    ],
  };
}

/** Whether predictions swing so much within a slice that, drawn as values, misses would seem to lie inside the band. */
export function swings({ edge }) {
  const total = (lower, upper) =>
    lower.reduce((sum, low, index) => (low == null || upper[index] == null ? sum : sum + upper[index] - low), 0);
  return Boolean(edge) && total(edge.lower, edge.upper) > 2 * total(edge.mean_lower, edge.mean_upper);
}

/** Everything less its prediction. Of a thinned band only the means can be moved so. */
function asErrors({ points, edge }) {
  const moved = (part, lower, upper) => {
    const less = (values) => values?.map((value, index) => (value == null ? null : value - part.prediction[index]));
    const { at, unbounded, fate, outcome, prediction } = part;
    return {
      at,
      unbounded,
      fate,
      lower: less(lower),
      upper: less(upper),
      outcome: less(outcome),
      prediction: less(prediction),
      quantiles: part.quantiles.map((row, index) => row.map((value) => (value == null ? null : value - prediction[index]))),
    };
  };
  return {
    points: moved(points, points.lower, points.upper),
    edge: edge && moved(edge, edge.mean_lower, edge.mean_upper),
  };
}

function bandTraces(band, view, [bottom, top], hue, other) {
  const area = (lower, upper, unbounded = false) => {
    const sides = [lower.map((value) => value ?? bottom), upper.map((value) => value ?? top)];
    return outline(band.at, ...sides, view, (index) => band.unbounded[index] === unbounded);
  };
  const mean = band.mean_lower ? [{ ...area(band.mean_lower, band.mean_upper), fillcolor: colour(hue, 0.28) }] : [];
  const dashed = (part, side) => {
    const values = part[side].map((value, index) => (part.unbounded[index] ? null : value));
    return stroke(...lifted(part.at, view.axis, values), null, 0, {
      line: { color: colour("muted"), width: 1, dash: "3px,2px" },
    });
  };
  const open = { ...area(band.lower, band.upper, true), ...hatched() };
  if (band.quantiles.length) {
    const sides = band.mean_lower ? ["mean_lower", "mean_upper"] : ["lower", "upper"];
    return [open, ...fanTraces(band, view, hue), ...sides.map((side) => dashed(band, side))];
  }
  return [
    open,
    { ...area(band.lower, band.upper), name: "band", fillcolor: colour(hue, mean.length ? 0.1 : 0.22) },
    ...mean,
    ...(other
      ? ["lower", "upper"].map((side) => dashed(other, side))
      : [stroke(...lifted(band.at, view.axis, band.prediction), colour(hue, 0.9), 1.2)]),
  ];
}

/** The tooltips tell of the band as it was given, even where errors are drawn. */
function pointTraces(points, given, view, hue, range) {
  const room = Math.min(innerWidth, 1200) / Math.max(points.at.length, 1); // Pixels for each point.
  const size = room > 8 ? 6 : room > 2.5 ? 4 : room > 1 ? 3 : 2.4;
  const trace = (name, fate, values, marker) => {
    const rows = [...points.fate.keys()].filter((index) => points.fate[index] === fate);
    const x = rows.map((index) => toAxis(points.at[index], view.axis));
    const text = rows.map((index) => pointText(given.points, index, view));
    const y = rows.map((index) => clamp(values[index], range));
    const arrows = rows.map((index, at) => values[index] !== y[at] && `triangle-${values[index] > y[at] ? "up" : "down"}`);
    const symbols = arrows.map((arrow) => arrow || (marker.symbol ?? "circle"));
    return {
      type: "scatter",
      mode: "markers",
      name,
      x,
      y,
      text,
      hoverinfo: "text",
      marker: arrows.some(Boolean) ? { ...marker, symbol: symbols } : marker,
      opacity: given.edge ? 0.7 : 1,
    };
  };
  return [
    trace("covered", COVERED, points.outcome, { size, color: colour("dot", size > 3 ? 0.85 : 0.6) }),
    trace("pending", PENDING, points.prediction, {
      size: size + 2,
      symbol: "circle-open",
      color: colour(hue),
      line: { width: 1.2 },
    }),
    trace("missed", MISSED, points.outcome, {
      size: size + 2,
      symbol: "x-thin",
      color: colour("bad"),
      line: { color: colour("bad"), width: size > 3 ? 1.8 : 1.3 },
    }),
  ];
}

function pointText(points, index, view) {
  const { axis, kind } = view;
  const [fate, id, truth] = [points.fate[index], points.id[index], points.truth[index]];
  const value = (name) => amount(points[name][index], 5);
  const heading = `${["Pending", "Covered", "Missed"][fate]} · ${place(points.at[index], axis)}`;
  const warming = points.unbounded[index];
  const lines =
    kind === "class"
      ? [
          fate !== PENDING && `True class ${truth}`,
          fate !== PENDING && `Its probability ${value("outcome")}`,
          warming ? "Warming up" : `Set size ${value("width")}`,
        ]
      : [
          fate !== PENDING && `Outcome ${value("outcome")}`,
          `Prediction ${value("prediction")}`,
          `Interval ${interval(points.lower[index], points.upper[index], view.sides)}`,
          ...(points.quantiles.length ? fanText(points.quantiles[index], view) : []),
        ];
  return tooltip(heading, id && `Id ${id}`, ...lines);
}

/** `view.quantiles` are the levels of the values that each row of `band.quantiles` holds. */
function fanTraces({ at, quantiles }, view, hue) {
  const count = view.quantiles.length;
  const column = (index) => quantiles.map((row) => row[index]);
  const traces = [];
  for (let index = 0; index < count >> 1; index++) {
    const [low, high] = [column(index), column(count - 1 - index)];
    const area = outline(at, low, high, view, (row) => low[row] != null && high[row] != null);
    traces.push({ ...area, name: `fan ${view.quantiles[index]}`, fillcolor: colour(hue, 0.16) });
  }
  const middle = () => stroke(...lifted(at, view.axis, column(count >> 1)), colour(hue), 1.4, { name: "middle" });
  return count % 2 ? [...traces, middle()] : traces;
}

function fanLegend({ quantiles }, hue) {
  const names = quantiles.map(levelText);
  return [
    names.length > 1 && [`area.${hue}`, `Quantiles ${names[0]} to ${names.at(-1)}`],
    names.length % 2 === 1 && [`stroke.${hue}`, `${names[names.length >> 1]} quantile`],
  ];
}

function fanText(values, { quantiles }) {
  return quantiles.map((level, index) => values[index] != null && `${levelText(level)} quantile ${amount(values[index], 5)}`);
}
