// The tab with a stream's band, coverage and width.
import { takeBackButton } from "./actions.js";
import { get } from "./api.js";
import { fill, h, refill } from "./report/dom.js";
import { alarmCard, markCard } from "./report/events.js";
import { bandName } from "./report/format.js";
import { RunChart } from "./report/outlook.js";
import { Timeline, rangeOf } from "./report/timeline.js";
import { choose } from "./route.js";
import { filterRange, presetChoice, rangeChoice } from "./selection.js";
import { skeleton } from "./states.js";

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
    const view = {
      axis,
      range: shown,
      level,
      kind: outline.status.kind,
      sides: outline.sides,
      quantiles: outline.quantiles,
      errors: params.errors && params.errors === "true",
    };
    const pooled = [
      outline.has_series && params.series == null && "series",
      outline.horizons.length > 1 && params.horizon == null && "horizons",
      outline.models.length > 0 && params.model == null && "models",
    ].filter(Boolean);
    if (!timeline.element.isConnected) fill(element, run.element, timeline.element, lists);
    const content = JSON.stringify([found.marks, found.periods, outline.timezone]);
    if (content !== listed) showLists(stream, found, outline);
    listed = content;
    await run.show(found.runs, { ...view, joint: Boolean(outline.status.joint) }, bandName({ ...found, horizon: null }));
    await timeline.show(found, view, bandName(found), pooled.length > 0 && `all ${pooled.join(" and ")}`);
  }

  function showLists(stream, { periods, marks }, { span }) {
    const reveal = (range) => {
      zoom(range);
      scrollTo({ top: 0, behavior: "smooth" });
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
