// Turns the choices in the address into what the service is asked.

const HOUR = 3_600_000;
const PERIODS = { "1h": HOUR, "1d": 24 * HOUR, "7d": 7 * 24 * HOUR, "30d": 30 * 24 * HOUR, "1y": 365 * 24 * HOUR };
const LIMITS = ["from", "to", "first", "last"];
const SHARED = ["series", "horizon", "model", "level", "range", "errors", ...LIMITS];

const pick = (params, names) => Object.fromEntries(names.map((name) => [name, params[name]]));

/**
 * The route and the outline, and: `level`, with its entry of the outline as `own`; `range`, a preset's name or
 * "custom"; `shared`, the choices that apply to all tabs; and `filter`, the query that selects the rows.
 */
export function select(outline, route, usualLevel) {
  const { params, tab } = route;
  const own = [Number(params.level), usualLevel, outline.worst]
    .map((level) => outline.levels.find(({ status }) => status.level === level))
    .find(Boolean);
  const { level } = own.status;
  const isCustom = LIMITS.some((name) => name in params);
  const offered = presets(outline, tab).map(([name]) => name);
  const range = isCustom ? "custom" : offered.includes(params.range) ? params.range : tab ? "all" : "recent";
  const period = range in PERIODS && { from: new Date(outline.span[1] - PERIODS[range]).toISOString() };
  const filter = { ...pick(params, ["series", "horizon", "model", ...LIMITS]), level, ...period };
  return { ...route, outline, own, level, range, shared: pick(params, SHARED), filter };
}

/** Periods count back from the stream's newest row, and are offered if it spans more. */
export function presets({ axis, span }, tab) {
  const periods = Object.keys(PERIODS).filter((name) => axis === "time" && PERIODS[name] < span[1] - span[0]);
  return [...(tab ? [] : [["recent", "Recent"]]), ...periods.slice(-4).map((name) => [name, name]), ["all", "All"]];
}

export function presetChoice(range) {
  return { ...pick({}, LIMITS), range };
}

/** The choices for a range on the axis. */
export function rangeChoice([start, stop], axis) {
  const second = (time) => new Date(time * 1000).toISOString().replace(".000", "");
  const limits =
    axis === "time"
      ? { from: second(Math.floor(start / 1000)), to: second(Math.floor(stop / 1000) + 1) }
      : { first: Math.max(Math.ceil(start), 0), last: Math.max(Math.floor(stop), Math.ceil(start), 0) };
  return { ...presetChoice(null), ...limits };
}

/** The range on the axis that a filter asks for, within the stream's own where it leaves an end open. */
export function filterRange({ from, to, first, last }, { axis, span }) {
  const ends = axis === "time" ? [from, to].map(Date.parse) : [first, last].map(parseFloat);
  return ends.map((end, side) => (Number.isNaN(end) ? span[side] : end));
}
