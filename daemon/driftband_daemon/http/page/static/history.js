// The tab with the rows themselves, newest first, by the page or as a CSV file.
import { choose, get, request, token, url } from "./api.js";
import { segmentText } from "./report/cards.js";
import { amount, interval, levelText, moment, zoneName } from "./report/format.js";
import { badge, choices, h, icon, pager, table } from "./report/parts.js";

const VERDICTS = [[null, "All"], ["false", "Missed"], ["true", "Covered"], ["pending", "Pending"], ["overdue", "Overdue"]];
const PAGE = 25;
const SEARCHES = 10; // Requests for one page of a segment, whose rows may be far apart.

export async function historyTab({ stream, outline, params, level, filter }, signal) {
  const narrowing = Object.entries(params).filter(([name]) => /^(label_.*|where|class)$/s.test(name));
  const query = { ...filter, ...Object.fromEntries(narrowing), covered: params.covered, nearest: true };
  if (["pending", "overdue"].includes(params.covered)) Object.assign(query, { covered: null, [params.covered]: true, void: false });
  const path = `streams/${stream}/history`;
  const cursors = params.older?.split(".") ?? []; // Those of the pages that lead to this one.
  const { items, next } = await readPage(path, query, cursors.at(-1), signal);
  const turn = (to) => () => choose({ older: to.join(".") || null });
  const offered = VERDICTS.filter(([value]) => value !== "overdue" || outline.status.overdue > 0 || params.covered === value);
  const verdicts = choices("Verdict", offered, params.covered ?? null, (covered) => choose({ covered }));
  const none = h("p.blank", next ? "None among these rows; there may be older ones." : "No rows match.");
  return h(
    "section.card.rows",
    h("header.row.spread", h("div.row", verdicts, narrowing.map(chip)), download(stream, url(path, { ...query, format: "csv" }))),
    items.length ? rows(items, level, outline, params.covered === "overdue" ? "overdue" : "pending") : none,
    pager(
      `Page ${cursors.length + 1}, newest first. Times are in ${zoneName()}.`,
      ["Newer", cursors.length > 0 && turn(cursors.slice(0, -1))],
      ["Older", next && turn([...cursors, next])],
    ),
  );
}

async function readPage(path, query, cursor, signal) {
  const items = [];
  for (let search = 0; search < SEARCHES && items.length < PAGE && cursor !== null; search++) {
    const page = await get(path, { ...query, order: "newest", limit: PAGE - items.length, cursor }, signal);
    items.push(...page.items);
    cursor = page.next_cursor;
  }
  return { items, next: cursor };
}

function chip([name, value]) {
  const text = name === "where" ? segmentText(JSON.parse(value || "[]")) : `${name.replace(/^label_/, "")} = ${value || "none"}`;
  return h("button.button.chip", { title: "Remove this filter", onclick: () => choose({ [name]: null }) }, text, icon("cross"));
}

/** A link cannot carry a token, so with one the file is fetched first. */
function download(stream, href) {
  const text = h("span", "Download CSV");
  async function fetchFirst(event) {
    if (!token.get()) return;
    event.preventDefault();
    text.textContent = "Downloading…";
    try {
      const file = URL.createObjectURL(await (await request(href)).blob());
      h("a", { href: file, download: `${stream}.csv` }).click();
      setTimeout(() => URL.revokeObjectURL(file), 60_000);
      text.textContent = "Download CSV";
    } catch {
      text.textContent = "Failed; try again";
    }
  }
  return h("a.button", { href, download: true, onclick: fetchFirst }, icon("download"), text);
}

function rows(items, level, { status: { kind }, sides, quantiles }, waiting) {
  // A row that was not issued at this level is shown at its nearest.
  const distance = (entry) => Math.abs(entry.level - level);
  const issued = (item) => (item.intervals ?? item.sets).toSorted((a, b) => distance(a) - distance(b))[0];
  const isMixed = items.some((item) => issued(item).level !== level);
  const isClass = kind === "class";
  const pairs = (mapping) => mapping && Object.entries(mapping).map((pair) => pair.join(" ")).join(", ");
  const given = ({ lower, upper, classes, level: own }) =>
    (classes ? classes.join(", ") || "empty" : interval(lower, upper, sides)) + (isMixed ? ` at ${levelText(own)}` : "");
  const when = (field) => {
    const isDaily = items.every((item) => !item[field] || moment(item[field]).endsWith(" 00:00"));
    return (item) => item[field] && moment(item[field]).slice(0, isDaily ? 10 : undefined);
  };
  // Of many quantiles, the outer ones and the middle. The download has them all.
  const fan = quantiles.length > 5 ? [0, quantiles.length >> 1, -1].map((index) => quantiles.at(index)) : quantiles;
  const quantile = (own) => [`Q${levelText(own)}#`, (item) => item.quantiles && amount(item.quantiles.find((one) => one.level === own)?.value)];
  const columns = [
    ["Verdict", (item) => verdict(issued(item), item, waiting)],
    ["Time", when("time")],
    ["Issued", when("issued_at")],
    ["Id", (item) => item.id],
    ["Series", (item) => item.series],
    ["Horizon#", (item) => item.horizon],
    ["Model", (item) => item.model],
    ["Labels", (item) => pairs(item.labels)],
    ["Prediction#", (item) => (isClass ? null : amount(item.prediction, 5))],
    ...fan.map(quantile),
    [
      isMixed ? (isClass ? "Set" : "Interval#") : `${levelText(level)} ${isClass ? "set" : "interval#"}`,
      (item) => given(issued(item)) + (item.provisional ? ", provisional" : ""),
    ],
    [isClass ? "Outcome" : "Outcome#", (item) => (isClass ? (item.outcome ?? "–") : amount(item.outcome, 5))],
  ].filter(([, value]) => items.some((item) => value(item) != null));
  // On a phone the headings go into the cells, and the last two cells come first.
  const cell = (heading, content, index) =>
    h(
      `td.${heading.endsWith("#") ? "number" : "name"}.${index >= columns.length - 2 ? "main" : ""}`,
      { title: content?.length > 30 && content, "data-name": index > 1 && heading.replace("#", "") },
      content,
    );
  const row = (item) => h("tr", columns.map(([heading, value], index) => cell(heading, value(item), index)));
  return table(columns.map(([heading]) => heading), items.map(row));
}

function verdict({ covered, lower, classes }, { outcome, status, void: voided, outcome_void: outcomeVoided }, waiting) {
  if (voided || outcomeVoided) return h("span.badge", voided ? "void" : "outcome void");
  if (covered == null) return badge("unsure", waiting);
  if (covered) return h("span.muted", status === "warming_up" ? "warming up" : "covered");
  const side = lower != null && outcome < lower ? "below" : "above";
  return h("span.badge.bad", icon("cross"), classes ? "missed" : `missed ${side}`);
}
