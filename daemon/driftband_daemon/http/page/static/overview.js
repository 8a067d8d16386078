// All streams, worst first.
import { address, choose, get } from "./api.js";
import { ago, amount, levelText, moment, plural, setZone, share, whole, zoneName } from "./report/format.js";
import { alarmBadge, badge, choices, fill, h, linkedRow, pager, refill, renew, svg, table } from "./report/parts.js";
import { firstStep, nextStep, skeleton, state } from "./states.js";
import { shortfall, totalName } from "./stream.js";

const PAGE = 50;
const SHOWN = [[null, "All"], ["true", "In trouble"]];
const HEADINGS = ["Stream", "Status", "Recent coverage#", "Trend", "Width#", "Pending#", "Last outcome#"];

export function overview() {
  const type = () => choose({ search: search.value || null, offset: null }, { replace: true });
  const search = h("input.field.search", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", oninput: type });
  const [summary, only, list] = [h("p.muted"), h("div"), h("div.dims", skeleton(260))];
  const guide = h("div", { hidden: true });
  const filters = h("div.row", { hidden: true }, search, only);
  const element = h("div.stack", h("div.bar", h("div", h("h1", "Streams"), summary), filters), list, guide);

  async function update({ params }, signal) {
    const found = await get("page/overview", { search: params.search, troubled: params.troubled, offset: params.offset, limit: PAGE }, signal);
    const [isEmpty, alone] = [!found.streams, found.streams === 1 && found.items[0]?.stream];
    renew(guide, isEmpty ? firstStep(found.awaited) : alone ? nextStep(await get(`page/${alone}/outline`, {}, signal)) : null);
    filters.hidden = list.hidden = isEmpty;
    if (document.activeElement !== search) search.value = params.search ?? "";
    const alarms = `${found.troubled ? whole(found.troubled) : "none"} in trouble`;
    const counts = `${plural(found.settled, "outcome")} judged · ${whole(found.pending)} pending`;
    fill(summary, !isEmpty && `${plural(found.streams, "stream")}, ${alarms} · ${counts}`);
    refill(only, choices("Show", SHOWN, params.troubled ?? null, (troubled) => choose({ troubled, offset: null })));
    refill(list, found.items.length ? listing(found, Number(params.offset ?? 0)) : noMatch());
  }

  return { element, update, close() {} };
}

function noMatch() {
  return state(null, "No stream matches", "Nothing fits these filters.", h("a", { href: "#/" }, "Show all streams"));
}

function listing({ items, matching }, offset) {
  const turn = (to) => () => choose({ offset: to > 0 ? to : null });
  const turns = [["Previous", offset > 0 && turn(offset - PAGE)], ["Next", offset + PAGE < matching && turn(offset + PAGE)]];
  const place = `${whole(offset + 1)} to ${whole(offset + items.length)} of ${whole(matching)}`;
  return h("div.card.streams", table(HEADINGS, items.map(line)), matching > PAGE && pager(place, ...turns));
}

/** The same judgement as on the stream's own page, in a few words. An alarm is never shown beside a green tick. */
function standing({ alarms, judgement, source_down: isDown }) {
  const { facts, verdict, tone, label } = judgement.sentence;
  const names = Object.keys(alarms);
  const isShown = !(label in alarms) && (tone === "warning" || !(names.length || isDown));
  const fired = names.length > 0 && `fired ${ago(alarms[label] ?? Math.min(...Object.values(alarms)))}`;
  const why = shortfall(judgement) ?? (label in alarms && verdict);
  return h(
    "td",
    { title: `${facts} ${verdict}.` },
    h("div.row", isShown && badge(tone, label), names.map(alarmBadge), isDown && badge("warning", "source down")),
    [why, fired].filter(Boolean).map((text) => h("div.small.muted.why", text)),
  );
}

function line(item, _, items) {
  const isUnderParent = items.some(({ stream }) => stream === item.total_of);
  const { stream, method, kind, pending, overdue, unmatched, last_settled_at: last, judgement: level, spark } = item;
  setZone(item.timezone);
  const { low } = level.sentence;
  const tone = low == null ? "" : level.sentence.tone;
  const href = address({ stream, params: { level: level.level } });
  const note = (text) => h("div.small.muted", text);
  const unit = kind === "class" ? "classes" : item.sides !== "both" && "to the bound";
  const open = level.unbounded >= 0.005 && note(`${Math.round(level.unbounded * 100)}% unbounded`);
  return linkedRow(
    h(
      isUnderParent ? "td.name.total" : "td.name",
      h("a", { href, "data-key": `stream ${stream}` }, stream),
      note([method, kind === "class" && "classes", item.joint && "joint", item.total_of && totalName(stream)].filter(Boolean).join(" · ")),
    ),
    standing(item),
    h(
      "td.number",
      h(`div.big.${tone}`, share(low ?? level.coverage, level.level)),
      low != null && low !== level.coverage && [note("when it fired"), note(`recently ${share(level.coverage, level.level)}`)],
      note(`target ${levelText(level.level)}`),
    ),
    h(`td.${tone}`, sparkline(spark, level.level)),
    h("td.number", { "data-name": "Width" }, amount(level.width, 3), level.width != null && unit && note(unit), open),
    h(
      "td.number",
      { "data-name": "Pending" },
      whole(pending),
      overdue > 0 && h(`div.small.${"overdue" in item.alarms ? "toned.warning" : "muted"}`, `${whole(overdue)} overdue`),
      unmatched > 0 && note(`${whole(unmatched)} unmatched`),
    ),
    h("td.number", { "data-name": "Last outcome", title: last && `${moment(last)} ${zoneName()}` }, last ? ago(last) : "never"),
  );
}

/** Every line has at least the same reach around its level, so that noise looks like noise. */
function sparkline(values, level) {
  if (values.length < 2) return null;
  const [low, high] = [Math.min(level - 1.2 * (1 - level), ...values), Math.max(Math.min(1, level + 0.2), ...values)];
  const y = (value) => (32 - (30 * (value - low)) / (high - low)).toFixed(1);
  const points = values.map((value, index) => `${((150 * index) / (values.length - 1)).toFixed(1)},${y(value)}`).join(" ");
  const label = `Coverage went from ${share(values[0])} to ${share(values.at(-1))}`;
  const even = { "vector-effect": "non-scaling-stroke" };
  return svg(
    "svg",
    { class: "spark", viewBox: "0 0 150 34", preserveAspectRatio: "none", role: "img", "aria-label": label },
    svg("line", { x1: 0, x2: 150, y1: y(level), y2: y(level), ...even }),
    svg("polyline", { points, ...even }),
  );
}
