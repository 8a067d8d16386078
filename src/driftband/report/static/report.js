// The backtest report. `document.py` joins this module and those it imports into one script.
import { groupCard, modelsCard, quantileCard, segmentCard } from "./cards.js";
import { amount, bandName, change, levelText, place, plural, setZone, share, whole, widthName, zoneName } from "./format.js";
import { RunChart } from "./outlook.js";
import { card, choices, figures, h, refill, sentence, startTheme, table, withCode } from "./parts.js";
import { Timeline, alarmCard, markCard, rangeOf } from "./timeline.js";

const MOST_DETAIL = 2000; // Points that are drawn one by one.
const LATEST = 400; // Points.
const report = JSON.parse(document.getElementById("content").textContent);
const picked = { level: 0, band: null, range: null, preset: "all", errors: null, run: null };
const runChart = new RunChart((run) => pick({ run }));
const timeline = new Timeline(
  (range) => pick({ range, preset: range ? null : "all" }),
  (errors) => pick({ errors }),
);
const [opening, controls, closing] = [h("div.stack"), h("div.row.spread"), h("div.stack")];

function pick(changes) {
  Object.assign(picked, changes);
  if ("level" in changes) showLevel();
  showCharts();
}

function showLevel() {
  const { summary, kind, axis, span } = report;
  const [shown, totals] = [report.levels[picked.level], summary.levels[picked.level]];
  const [{ level }, { unit }] = [totals, shown.coverage];
  const own = shown.comparison.entries.find((entry) => entry.method === summary.method);
  const about = [
    `Method ${summary.method}`,
    plural(summary.predictions, "prediction"),
    summary.calibrated_log_loss != null && `log loss ${amount(summary.log_loss)}, corrected ${amount(summary.calibrated_log_loss)}`,
    axis === "time" && `${place(span[0], axis)} to ${place(span[1], axis)} (${zoneName()})`,
  ];
  const empty = summary.empty_sets.find((one) => one.level === level);
  const firing = report.periods.filter((period) => period.end == null).length;
  refill(
    opening,
    h("div", h("h1", report.name), h("p.muted", about.filter(Boolean).join(" · "))),
    sentence(shown.sentence),
    figures(
      ["Coverage", share(totals.coverage, level), `target ${levelText(level)} · ${whole(summary.pending)} pending`],
      [
        `Mean ${widthName(kind, report.sides).toLowerCase()}`,
        amount(shown.width),
        empty ? `${share(empty.share)} empty` : `${share(totals.unbounded)} unbounded`,
      ],
      ["Worst stretch", share(own.worst_stretch, level), `of ${plural(shown.comparison.stretch, unit)} in a row`],
      [
        "Alarms",
        whole(report.periods.length),
        report.periods.length ? `${firing || "none"} firing at the end` : "none fired",
      ],
    ),
  );
  const zoom = (range) => {
    pick({ range, preset: null });
    timeline.element.scrollIntoView({ behavior: "smooth" });
  };
  const segments = summary.segments.filter((segment) => segment.level === level);
  const groups = shown.groups.map((found) => groupCard(found, level));
  const assumed = [...summary.order, ...summary.notes].map((text) => h("li", withCode(text)));
  refill(
    closing,
    summary.comparison.length > 0 && modelsCard(summary.comparison, summary.levels[0].level, kind === "class"),
    comparisonCard(shown.comparison),
    groups.length > 0 && h("div.columns", groups),
    summary.quantiles && quantileCard(summary.quantiles),
    segmentCard(segments, unit),
    report.periods.length > 0 && alarmCard(report.periods, axis, span, zoom),
    report.marks.length > 0 && markCard(report.marks, axis, span, zoom),
    card("What was assumed", null, h("ul.assumed", assumed)),
  );
}

/** The rows of some columns whose place is in the range, and `spare` more at each end so that lines reach the edges. */
function within(columns, [start, stop], spare = 0) {
  const first = columns.at.findLastIndex((at) => at < start) + 1;
  const last = columns.at.findLastIndex((at) => at <= stop) + 1;
  const cut = (column) => (Array.isArray(column) ? column.slice(Math.max(first - spare, 0), last + spare) : column);
  return Object.fromEntries(Object.entries(columns).map(([name, column]) => [name, cut(column)]));
}

function bandWithin({ band, detail }, range) {
  const points = detail && (detail.at[0] <= range[0] || detail.at.length === band.rows) && within(detail, range);
  if (points && points.at.length <= MOST_DETAIL) return { rows: points.at.length, points };
  return { ...band, points: within(band.points, range), edge: band.edge && within(band.edge, range, 1) };
}

function showCharts() {
  const { axis, kind, sides, summary } = report;
  const { bands, coverage, widths, runs } = report.levels[picked.level];
  const drawn = bands.find((band) => bandName(band) === picked.band) ?? bands[0];
  const { at } = drawn.detail ?? drawn.band.points;
  const range =
    picked.preset === "latest" ? rangeOf(axis, at.slice(-LATEST)) : (picked.range ?? rangeOf(axis, report.span));
  const levels = summary.levels.map(({ level }, index) => [index, levelText(level)]);
  const presets = [["all", "All"], at.length > LATEST && ["latest", `Last ${LATEST}`]].filter(Boolean);
  refill(
    controls,
    h(
      "div.row",
      bands.length > 1 && bandPicker(bands, drawn),
      levels.length > 1 && choices("Level", levels, picked.level, (level) => pick({ level })),
    ),
    (presets.length > 1 || picked.range) &&
      choices("Range", presets, picked.preset, (preset) => pick({ preset, range: null })),
  );
  controls.hidden = !controls.querySelector("select, button");
  const parts = {
    band: bandWithin(drawn, range),
    coverage: within(coverage, range, 1),
    widths: within(widths, range, 1),
    periods: report.periods,
    marks: report.marks,
  };
  const { level } = summary.levels[picked.level];
  const view = { axis, range, kind, sides, level, errors: picked.errors, quantiles: report.quantiles, joint: report.joint };
  const own = runs[drawn.series];
  const shown = own?.find((run) => run.issued_at === picked.run) ?? own?.[0];
  runChart.show(shown && { issued: own.map((run) => run.issued_at), shown }, view, drawn.series);
  const name = bandName(drawn) + (!own ? "" : drawn.horizon == null ? " · total of each run" : " of each run");
  timeline.show(parts, view, name, report.bands > 1 && "all rows");
}

function bandPicker(bands, drawn) {
  const names = bands.map(bandName).sort(new Intl.Collator("en", { numeric: true }).compare);
  const options = names.map((name) => h("option", { value: name, selected: name === bandName(drawn) }, name || "none"));
  const select = h("select", { "data-key": "band", onchange: () => pick({ band: select.value }) }, options);
  const note = bands.length < report.bands ? `the worst ${bands.length} of ${whole(report.bands)}` : drawn === bands[0] && "the one with the most misses";
  return h("label.row", h("span.muted", "Band of"), select, h("span.small.muted", note));
}

setZone(report.timezone);
startTheme();
document.querySelector("main").append(opening, controls, runChart.element, timeline.element, closing);
pick({ level: 0 });

function comparisonCard({ level, chosen, classes, stretch, entries }) {
  const measure = classes ? "set size" : "interval score";
  const size = widthName(report.kind, report.sides);
  const longest = Math.min(Math.max(...entries.map(({ relative }) => 1 + relative)), 4);
  const bar = ({ relative }) =>
    relative != null && h("i", { style: `width:${Math.min((1 + relative) / longest, 1) * 140}px` });
  const row = (entry) => {
    const isChosen = entry.method === chosen;
    const isShort = entry.is_short;
    const against = h("span.against", bar(entry), h("span", isChosen ? "–" : change(entry.relative)));
    return h(
      isChosen ? "tr.chosen" : "tr",
      h("td.method.lead", entry.title, isChosen && h("span.badge", "this report")),
      h(isShort ? "td.number.bad.toned" : "td.number", { "data-name": "Coverage" }, isShort && "▾ ", share(entry.coverage, level)),
      h("td.number", { "data-name": size }, amount(entry.width)),
      !classes && h("td.number", { "data-name": "Interval score" }, amount(entry.interval_score)),
      h("td.number", { "data-name": `Against ${chosen}` }, against),
      h("td.number", { "data-name": "Worst stretch" }, share(entry.worst_stretch, level)),
      h("td.number.muted", { "data-name": "Unbounded" }, share(entry.unbounded)),
    );
  };
  const sizes = [`${size}#`, !classes && "Interval score#"];
  const headings = ["Method", "Coverage#", ...sizes, `Against ${chosen}#`, "Worst stretch#", "Unbounded#"];
  const notes = [
    !classes && "The interval score is the width plus a penalty for each miss; lower is better. ",
    `Means leave out unbounded rows, so “against ${chosen}” compares the ${measure} on the rows that both bounded. `,
    `The worst stretch is the lowest coverage of ${whole(stretch)} outcomes in a row. `,
    "▾ marks over a fifth more misses than the level allows.",
  ];
  const last = classes ? ", and those that fall short last" : "";
  const note = `The same rows in the same order, at ${levelText(level)}. Lowest ${measure} first${last}.`;
  return card("Methods compared", note, h("div.stacks", table(headings, entries.map(row))), h("footer", notes));
}
