// The tabs with a stream's charts, its coverage by group, its models and its audit trail.
import { takeBackButton } from "./actions.js";
import { Refusal, address, choose, get } from "./api.js";
import { filterRange, presetChoice, rangeChoice } from "./pickers.js";
import { groupCard, modelsCard, quantileCard, segmentCard } from "./report/cards.js";
import { bandName, moment, plural } from "./report/format.js";
import { RunChart } from "./report/outlook.js";
import { card, fill, h, refill, table } from "./report/parts.js";
import { Timeline, alarmCard, markCard, rangeOf } from "./report/timeline.js";
import { skeleton, state } from "./states.js";

/** The ends of voids that end soon after the rows drawn, and would otherwise be out of view. */
function marksAfter({ marks, widths }) {
  const [first, last] = [widths.at[0], widths.at.at(-1)];
  return marks.filter(({ end }) => end > last && end - last < last - first).map(({ end }) => end);
}

export function chartsTab() {
  let [axis, listed] = [];
  const zoom = (range) => choose(range ? rangeChoice(range, axis) : presetChoice(null));
  const timeline = new Timeline(zoom, (errors) => choose({ errors }));
  const run = new RunChart((issued) => choose({ run: issued }));
  const [element, lists] = [h("div.stack.dims", skeleton(720)), h("div.stack")];

  async function update({ stream, outline, params, level, range, filter, plotly }, signal) {
    const [found] = await Promise.all([
      get(`page/${stream}/timeline`, { ...filter, recent: range === "recent", run: params.run }, signal),
      plotly,
    ]);
    signal.throwIfAborted();
    axis = found.axis;
    const shown =
      range === "custom"
        ? rangeOf(axis, filterRange(filter, outline))
        : rangeOf(axis, found.band.points.at, found.widths.at, marksAfter(found));
    const { sides, quantiles, status: { kind, joint } } = outline;
    const view = { axis, range: shown, level, kind, sides, quantiles, joint, errors: params.errors && params.errors === "true" };
    const pooled = [
      outline.has_series && params.series == null && "series",
      outline.horizons.length > 1 && params.horizon == null && "horizons",
      outline.models.length > 0 && params.model == null && "models",
    ].filter(Boolean);
    if (!timeline.element.isConnected) fill(element, run.element, timeline.element, lists);
    const content = JSON.stringify([found.marks, found.periods, outline.timezone]);
    if (content !== listed) showLists(stream, found, outline);
    listed = content;
    await run.show(found.runs, view, bandName({ ...found, horizon: null }));
    const drawn = bandName(found) + (found.runs ? " of each run" : "");
    await timeline.show(found, view, drawn, pooled.length > 0 && `all ${pooled.join(" and ")}`);
  }

  function showLists(stream, { periods, marks }, { span }) {
    const reveal = (range) => {
      zoom(range);
      timeline.element.scrollIntoView({ behavior: "smooth" });
    };
    refill(
      lists,
      periods.length > 0 && alarmCard(periods, axis, span, reveal),
      marks.length > 0 && markCard(marks, axis, span, reveal, (mark) => takeBackButton(stream, mark)),
    );
    lists.hidden = !lists.children.length;
  }

  return { element, update, close: () => [timeline, run].forEach((chart) => chart.close()) };
}

/** Whether a segment's condition leaves room for the picked series and horizon. */
function admits(filter, { field, operator, value }) {
  const picked = field === "horizon" && filter.horizon != null ? Number(filter.horizon) : field === "series" ? filter.series : null;
  return picked == null || { "=": picked === value, "!=": picked !== value, "<=": picked <= value, ">": picked > value }[operator];
}

export async function failuresTab({ stream, outline, level, shared, filter }, signal) {
  const history = (params) => address({ stream, tab: "history", params });
  const dimensions = [
    outline.status.kind === "class" && "class",
    outline.has_series && "series",
    outline.horizons.length > 1 && "horizon",
    outline.models.length > 0 && "model",
    ...outline.labels.map((name) => `label_${name}`),
  ].filter(Boolean);
  const cards = [];
  // One after another, since a stream can have 64 labels.
  for (const by of dimensions) {
    const canAsk = (value) => value != null || by === "series" || by.startsWith("label_");
    const link = (value, covered) => (canAsk(value) ? history({ ...shared, [by]: value ?? "", covered }) : null);
    const blank = (text) => card(`Coverage by ${by.replace(/^label_/, "")}`, null, h("p.blank", text));
    try {
      const found = await get(`page/${stream}/groups`, { ...filter, by }, signal);
      cards.push(found.count ? groupCard(found, level, link) : blank("No outcomes here yet."));
    } catch (error) {
      if (!(error instanceof Refusal && error.status === 413)) throw error;
      cards.push(blank("There are too many groups. Choose a shorter range."));
    }
  }
  const [{ joint }, quantiles] = [outline.status, outline.quantile_figures];
  const segments = outline.status.segments.filter((one) => one.level === level && one.conditions.every((part) => admits(filter, part)));
  const segmentLink = ({ conditions }) => history({ level, where: JSON.stringify(conditions) });
  const weak = segmentCard(segments, joint ? "run" : "outcome", segmentLink, "Counted in the whole stream. ");
  const advice = "Send `series`, `horizon` or `labels` with each prediction to see coverage by group.";
  const groups = cards.length ? h("div.columns", cards) : state(null, "No groups to compare", advice);
  return [segments.length ? [weak, groups] : [groups, weak], quantiles && quantileCard(quantiles)];
}

export async function modelsTab({ stream, outline, level, shared, filter }, signal) {
  const { items } = await get(`streams/${stream}/models`, { ...filter, model: null }, signal);
  const link = (model) => address({ stream, params: { ...shared, model } });
  if (!items.some((item) => item.settled)) return state(null, "Nothing to compare", "No prediction here has settled yet.");
  return modelsCard(items, level, outline.status.kind === "class", link);
}

const MOST_AUDITED = 200;

export async function auditTab({ stream }, signal) {
  const { items, next_cursor: more } = await get("audit", { stream, limit: MOST_AUDITED }, signal);
  const row = (item) =>
    h("tr", h("td.when", item.at ? moment(item.at) : "–"), h("td.name", item.actor || "–"), h("td", item.action), h("td.name", details(item)));
  const body = items.length ? table(["When", "Who", "Action", "What"], items.map(row)) : h("p.blank", "Nothing has been changed.");
  return card("Audit trail", more ? `The latest ${MOST_AUDITED}. GET /v1/audit has the rest.` : "Newest first.", body);
}

function details({ id, predictions, outcomes, alarm, changed = {} }) {
  const settings = Object.entries(changed).map(([key, value]) => `${key} = ${JSON.stringify(value)}`);
  const counts = [predictions && plural(predictions, "prediction"), outcomes && plural(outcomes, "outcome")];
  return [id && `void ${id}`, alarm, ...counts, ...settings].filter(Boolean).join(", ");
}
