// Where coverage fails: by group, by weak segment, and in time.
import { h } from "./dom.js";
import { levelText, place, share, whole } from "./format.js";
import { alarmBadge, card, foldedTable, linkedRow } from "./parts.js";

const FEWEST = 10; // Outcomes.

/** `by` is `horizon`, `series`, `class` or `label_<name>`. `link` gives the address of a group's rows, if any. */
export function groupCard(by, groups, level, link = () => null) {
  const name = by.replace(/^label_/, "");
  // A group of a few outcomes says little: it goes last, is never marked, and does not stretch the scale.
  const [sizeable, tiny] = [true, false].map((wanted) => groups.filter((group) => group.settled >= FEWEST === wanted));
  const start = Math.min(level - (1 - level) / 2, ...(sizeable.length ? sizeable : tiny).map((group) => group.lower));
  const left = (value) => `${(Math.max(value - start, 0) / (1 - start)) * 100}%`;
  const isShort = (group) => group.settled >= FEWEST && group.upper < level;
  const row = (group) => {
    const tone = isShort(group) ? "bad" : "";
    const [text, href] = [group.value == null ? h("em", "none") : String(group.value), link(group.value)];
    const range = `95% interval: ${share(group.lower, level)} to ${share(group.upper, level)}`;
    const marks = [
      h("i.target", { style: `left:${left(level)}` }),
      h("i.whisker", { style: `left:${left(group.lower)};right:calc(100% - ${left(group.upper)})` }),
      h("i.point", { style: `left:${left(group.coverage)}` }),
    ];
    return linkedRow(
      h("td.name", href ? h("a", { href }, text) : text),
      h(`td.number.${tone && "bad.toned"}`, share(group.coverage, level)),
      h("td.range", h(`div.${tone}`, { role: "img", "aria-label": range, title: range }, marks)),
      h("td.number.muted", whole(group.settled)),
    );
  };
  const short = groups.filter(isShort).length;
  const count = short === 0 ? "None is" : short === 1 ? "◆ One is" : `◆ ${short} of these are`;
  const note = `Worst first. ${count} clearly below the dashed target of ${levelText(level)}.`;
  const headings = [name[0].toUpperCase() + name.slice(1), "Coverage#", "95% interval", "Outcomes#"];
  return card(`Coverage by ${name}`, note, foldedTable(headings, [...sizeable, ...tiny].map(row)));
}

export function segmentText(conditions) {
  const signs = { "<=": "≤", "!=": "≠" };
  return conditions
    .map(({ field, operator, value }) => `${field} ${signs[operator] ?? operator} ${value}`)
    .join(" and ");
}

export function segmentCard(segments, link = () => null) {
  const row = (segment) => {
    const [text, href] = [h("code", segmentText(segment.conditions)), link(segment)];
    return linkedRow(
      h("td.name", href ? h("a", { href }, text) : text),
      h("td.number.bad.toned", share(segment.coverage, segment.level)),
      h("td.number.muted", whole(segment.settled)),
    );
  };
  if (!segments.length)
    return card(
      "Weak segments",
      "None found. Labels, features, the hour and the prediction are searched from 1,000 outcomes on.",
    );
  const note = "Proposed from earlier outcomes and confirmed on later ones, which these figures count.";
  return card("Weak segments", note, foldedTable(["Rows where", "Coverage#", "Outcomes#"], segments.map(row)));
}

/** Newest first. A click on one calls `zoom` with a range around it. */
export function alarmCard(periods, axis, span, zoom) {
  const row = ({ alarm, summary, start, end }) => {
    const [from, to] = [start, end ?? span[1]].sort((a, b) => a - b);
    const margin = Math.max((to - from) / 2, (span[1] - span[0]) / 100);
    const around = [Math.max(from - margin, span[0]), Math.min(to + margin, span[1])];
    return linkedRow(
      h("td", alarmBadge(alarm)),
      h("td.name.summary", summary),
      h(
        "td.number",
        h("button.link", { onclick: () => zoom(around), title: "Show in the charts" }, place(start, axis)),
      ),
      h("td.number.muted", end == null ? "still firing" : place(end, axis)),
    );
  };
  return card("Alarms", null, foldedTable(["Alarm", "What it saw", "From#", "To#"], periods.map(row).reverse(), 5));
}
