// One stream: its sentence, alarms and figures, then the tabs and pickers.
// A tab has `element`, `close()` and `update(selection, signal)`; `select` makes the selection.
import { acceptButton } from "./actions.js";
import { address, currentRoute, get, loadPlotly } from "./api.js";
import { historyTab } from "./history.js";
import { pickers, select } from "./pickers.js";
import { ago, amount, bandName, levelText, moment, place, plural, setZone, share, whole, widthName, zoneName } from "./report/format.js";
import { alarmBadge, badge, figures, fill, h, refill, renew, sentence, withCode } from "./report/parts.js";
import { nextStep, skeleton, state } from "./states.js";
import { auditTab, chartsTab, failuresTab, modelsTab } from "./tabs.js";
import { whatIfTab } from "./whatif.js";

/** A tab without charts is a function that gives its content. */
const plain = (content) => () => {
  const element = h("div.stack.dims", skeleton(320));
  return { element, update: async (selection, signal) => refill(element, await content(selection, signal)), close() {} };
};

// A tab that `follows` is drawn again when the stream changes. What-if reads too many rows for that.
const TABS = new Map([
  ["", { name: "Charts", open: chartsTab, plots: true }],
  ["failures", { name: "Where it fails", open: plain(failuresTab) }],
  ["history", { name: "History", open: plain(historyTab) }],
  ["models", { name: "Models", open: plain(modelsTab), offered: (outline) => outline.models.length > 0 }],
  ["whatif", { name: "What if", open: whatIfTab, plots: true, follows: false }],
  ["audit", { name: "Audit", open: plain(auditTab) }],
]);

export function streamPage(stream) {
  const [about, top, guide, tabs, body] = [
    h("span.row.muted"),
    h("div.stack", skeleton(28, 98)),
    h("div"),
    h("nav.tabs", { "aria-label": "Views" }),
    h("div", skeleton(420)),
  ];
  const crumbs = h("h1", h("a.crumb", { href: "#/" }, "Streams"), h("span.crumb", " / "), stream);
  const bar = pickers(stream);
  let [tab, tabName, drawn, firstLevel] = [];

  async function update(route, signal, isRefresh) {
    const name = TABS.has(route.tab) ? route.tab : "";
    const { open, plots, follows = true } = TABS.get(name);
    const plotly = plots && loadPlotly();
    const { series, horizon, model } = route.params;
    const outline = await get(`page/${stream}/outline`, { series, horizon, model }, signal);
    const { status } = outline;
    setZone(outline.timezone);
    firstLevel ??= outline.worst; // Kept, or the page would switch levels as they take turns at being the worst.
    const selection = select(outline, { ...route, tab: name }, firstLevel);
    fill(about, `method ${status.method} · times in ${zoneName()}`, status.rebuilding && badge("unsure", "rebuilding"));
    refill(top, opening(selection));
    renew(guide, nextStep(outline));
    const offered = [...TABS].filter(([, { offered }]) => offered?.(outline) ?? true);
    refill(tabs, offered.map(([key, { name: text }]) => tabLink(selection, key, text)));
    bar.update(selection);
    if (!status.ever_issued) {
      fill(body, state(null, "No predictions yet", "Charts appear with the stream's first prediction."));
      return;
    }
    const news = JSON.stringify(status);
    if (isRefresh && tab && (!follows || news === drawn)) return;
    if (!tab || name !== tabName) {
      tab?.close();
      [tab, tabName] = [open(), name];
      fill(body, tab.element);
    }
    await tab.update({ ...selection, plotly }, signal);
    drawn = news;
  }

  return {
    element: h("div.stack", h("div.row.title", crumbs, about), top, guide, h("div.toolbar", tabs, bar.element), body),
    update,
    close: () => tab?.close(),
  };
}

/** Every choice goes along, so that each tab is as it was left. */
function tabLink({ stream, tab, params }, key, text) {
  const href = address({ stream, tab: key, params });
  return h("a", { href, "aria-current": key === tab && "page", "data-key": text }, text);
}

const ALERTS_SHOWN = 3;

/** How far coverage is below the level, and since when. Null unless it is too low. */
export function shortfall({ level, since, sentence: { low } }) {
  if (low == null) return null;
  const points = ((level - low) * 100).toFixed(level > 0.99 ? 2 : 1);
  return `${points} points short${since == null ? "" : `, since about ${place(since, "time")}`}`;
}

function opening(selection) {
  const { own, params } = selection;
  const picked = own.selection && (bandName(params) || "Rows with no series");
  const judged = own.selection ?? own.stream;
  const notes = [
    shortfall(judged) && `That is ${shortfall(judged)}.`,
    picked && ["The whole stream: ", h(`span.toned.${own.stream.sentence.tone}`, own.stream.sentence.verdict), "."],
    levelNote(selection),
    jointNote(selection.outline.status.joint),
    ...selection.outline.status.missing_labels.map((name) => `The label ${name} has stopped coming, so its rows fall into one group.`),
    regimeNote(selection.outline.status.calibration.regime_held),
  ].filter(Boolean);
  return [
    h("div", sentence(judged.sentence, picked), notes.length > 0 && h("p.notes.muted", notes.map((note) => [note, " "]))),
    firing(selection),
    sourceTrouble(selection.outline.status.source),
    family(selection),
    headline(selection, judged),
  ];
}

function levelNote({ stream, tab, params, outline, own }) {
  const links = (levels) =>
    levels.map(({ status: { level } }, index) => [
      index > 0 && " and ",
      h("a", { href: address({ stream, tab, params: { ...params, level } }), "data-key": `level ${level}` }, levelText(level)),
    ]);
  const [current, former] = [true, false].map((wanted) => outline.levels.filter((level) => level.in_force === wanted));
  if (!own.in_force) return ["This level is no longer issued; new predictions get ", links(current), "."];
  return former.length > 0 && own.status.settled < outline.status.settled && ["Earlier rows were issued at ", links(former), "."];
}

function jointNote(horizons) {
  return horizons && `A run is covered if horizons ${horizons.join(horizons.length === 2 ? " to " : ", ")} all are.`;
}

/** The horizons that a total's stream sums, from its name. */
export const totalName = (stream) => `horizons ${stream.split("-").slice(-2).join(" to ")}`;

/** Links between a stream and its totals. */
function family({ stream, tab, params: { series, model }, outline: { status, totals } }) {
  const link = (to, text) => h("a", { href: address({ stream: to, tab, params: { series, model } }), "data-key": to }, text);
  if (status.total_of) return h("p.muted", `The total of ${totalName(stream)} of `, link(status.total_of, status.total_of), ".");
  const item = ([name, { level, coverage, sentence }]) =>
    h("li.row", link(name, `Total of ${totalName(name)}`), badge(sentence.tone, sentence.label), h("span.muted", share(coverage, level)));
  return Object.keys(totals).length > 0 && h("ul.totals.row", { "aria-label": "Totals" }, Object.entries(totals).map(item));
}

function regimeNote(held) {
  if (!held) return null;
  const [names, from] = [held.names.slice(0, 3).join(", "), held.from?.slice(0, 16).replace("T", " ")];
  const where = names && ` in ${names}${held.series > 3 ? ` and ${whole(held.series - 3)} more` : ""}`;
  return `Errors${where} have been far outside their range${from ? ` since ${from}` : ""}. If that passes, those rows are set aside.`;
}

function firing({ stream, outline }) {
  const alerts = outline.firing;
  // One of each kind before a second of any, so that every kind can be seen and accepted.
  const firsts = alerts.filter((alert, index) => alert.alarm !== alerts[index - 1]?.alarm);
  const shown = [...new Set([...firsts, ...alerts])].slice(0, Math.max(ALERTS_SHOWN, firsts.length));
  const item = ({ alarm, summary, started_at: start }) => {
    const when = h("span.muted", { title: moment(start) }, `Fired ${ago(start)}.`);
    return h("li", alarmBadge(alarm), h("span", summary, " ", when, " ", acceptButton(stream, alarm, outline.accepting[alarm])));
  };
  const more = alerts.length - shown.length;
  const rest = more > 0 && h("li.small.muted", `and ${more} more, listed under the charts`);
  return alerts.length > 0 && h("ul.firing", { "aria-label": "Alarms firing" }, shown.map(item), rest);
}

/** The figures leave out whatever a source has failed to bring. */
function sourceTrouble(source) {
  const line = (label, ...text) => h("ul.firing", { "aria-label": "Source" }, h("li", badge("warning", label), h("span", text)));
  if (source?.up === false) {
    const last = source.last_success_at ? `It last succeeded ${ago(source.last_success_at)}.` : "None has succeeded yet.";
    return line("source down", "The pull fails: ", withCode(source.error), ". ", h("span.muted", last));
  }
  const [example] = source?.latest_bad_rows ?? [];
  const skipped = source?.bad_rows > 0 && `The last pull skipped ${plural(source.bad_rows, "row")}.`;
  return skipped && line("bad rows", skipped, example && [" For example, ", withCode(example.problem), "."]);
}

function headline({ outline: { status, sides, axis, counts, last }, own, level }, judged) {
  const { pending, overdue } = counts ?? status;
  const [settled, coverage] = counts ? [counts.settled, counts.covered / counts.settled] : [own.status.settled, own.status.coverage];
  const worst = !counts && overdue > 0 && own.in_force && own.status.recent_worst_case_coverage;
  const late = { href: address({ stream: status.stream, tab: "history", params: { ...currentRoute().params, covered: "overdue" } }) };
  const waiting = [
    overdue > 0 && h(status.alarms.includes("overdue") ? "a.toned.warning" : "a", late, `${whole(overdue)} overdue`),
    typeof worst === "number" && `; coverage is ${share(worst, level)} if those missed`,
    !counts && status.unmatched > 0 && `${overdue ? " · " : ""}${plural(status.unmatched, "outcome")} without a prediction`,
  ].filter(Boolean);
  const width = widthName(status.kind, sides);
  return figures(
    [
      "Recent coverage",
      share(judged.coverage, level),
      `target ${levelText(level)}${settled > judged.settled ? ` · ${share(coverage, level)} overall` : ""}`,
      judged.coverage != null && judged.sentence.low === judged.coverage ? judged.sentence.tone : "",
    ],
    !counts && own.width_now != null
      ? [`${width} now`, amount(own.width_now), `since the rebuild · recently ${amount(judged.width)}`]
      : [`Recent ${width.toLowerCase()}`, amount(judged.width), judged.unbounded ? `${share(judged.unbounded)} unbounded` : "mean"],
    ["Pending", whole(pending), waiting.length ? waiting : counts ? "none overdue" : `of ${plural(status.predictions, "prediction")}`],
    counts
      ? ["Last outcome", last == null ? "never" : place(last, axis), `${whole(settled)} judged`]
      : ["Last outcome", status.last_settled_at ? ago(status.last_settled_at) : "never", `${whole(status.settled)} settled`],
  );
}
