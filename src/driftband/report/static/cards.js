// Tables of where coverage fails, by group, segment and quantile, and of models side by side.
import { amount, change, levelText, share, whole, zoneName } from "./format.js";
import { alarmBadge, badge, card, foldedTable, h, linkedRow, table } from "./parts.js";

const FEWEST = 10; // Outcomes. A group with fewer does not stretch the scale.
const COUNTED = { outcome: "Outcomes#", run: "Runs#", step: "Steps#" };

/** `link` gives the address of a group's rows, if any, and takes the verdict to narrow them to. */
export function groupCard({ by, unit, count, items }, level, link = () => null) {
  const name = by.replace(/^label_/, "");
  const coverage = ({ covered, settled }) => (settled ? covered / settled : null);
  const isShort = (group) => group.covered < group.lower * group.settled;
  const sizeable = items.filter((group) => group.settled >= FEWEST);
  const start = Math.min(level - (1 - level) / 2, ...sizeable.flatMap((group) => [group.lower, coverage(group)]));
  const left = (value) => `${(Math.max(value - start, 0) / (1 - start)) * 100}%`;
  const waiting = ["Pending", "Overdue"].filter((heading) => items.some((group) => group[heading.toLowerCase()] > 0));
  const row = (group) => {
    const tone = group.alarms.includes("group") || isShort(group) ? "warning" : "";
    const [text, href] = [String(group.value ?? ""), link(group.value)];
    const range = `Chance allows ${share(group.lower, level)} to ${share(group.upper, level)}`;
    const marks = [
      h("i.chance", { style: `left:${left(group.lower)};right:calc(100% - ${left(group.upper)})` }),
      h("i.target", { style: `left:${left(level)}` }),
      h("i.point", { style: `left:${left(coverage(group))}` }),
    ];
    const counted = (state) => {
      const look = state === "overdue" && group.alarms.includes(state) ? "toned.warning" : "muted";
      const to = link(group.value, state);
      return h("td.number", group[state] > 0 && h(`${to ? "a" : "span"}.${look}`, { href: to }, whole(group[state])));
    };
    const shown = group.value == null ? h("em", "none") : text.split(/(?<=[_.,/])/).map((word) => [word, h("wbr")]);
    return linkedRow(
      h("td.name", href ? h("a", { href, "data-key": `${by} ${text}` }, shown) : shown, group.alarms.map((alarm) => [" ", alarmBadge(alarm)])),
      h(`td.number.${tone && "warning.toned"}`, share(coverage(group), level)),
      h("td.range", group.settled > 0 && h(`div.${tone}`, { role: "img", "aria-label": range, title: range }, marks)),
      h("td.number.muted", whole(group.settled)),
      waiting.map((heading) => counted(heading.toLowerCase())),
    );
  };
  const [short, lucky] = [items.filter(isShort).length, Math.round(count / 40)];
  const notes = [
    count > items.length ? `The worst ${items.length} of ${whole(count)}.` : "Worst first.",
    `${short > 1 ? `${short} are` : short ? "One is" : "None is"} further below ${levelText(level)} than chance explains.`,
    short > 0 && lucky > 0 && `Among so many, about ${whole(lucky)} would be even if all were well.`,
    unit === "step" && "Joint bands cover single steps more often than that.",
  ];
  const headings = [name[0].toUpperCase() + name.slice(1), "Coverage#", "By chance", COUNTED[unit], ...waiting.map((text) => `${text}#`)];
  return card(`Coverage by ${name}`, notes.filter(Boolean).join(" "), h("div.groups", foldedTable(by, headings, items.map(row))));
}

export function segmentText(conditions) {
  const signs = { "<=": "≤", "!=": "≠" };
  return conditions
    .map(({ field, operator, value }) => `${field} ${signs[operator] ?? operator} ${value}${field === "hour" ? ` (${zoneName()})` : ""}`)
    .join(" and ");
}

export function segmentCard(segments, unit, link = () => null, scope = "") {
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
  const note = `${scope}Proposed from earlier outcomes and confirmed on later ones, which these figures count.`;
  return card("Weak segments", note, foldedTable("segments", ["Rows where", "Coverage#", COUNTED[unit]], segments.map(row)));
}

/** How often outcomes fell below each quantile. `calibration` is a status's or a summary's `quantiles`. */
export function quantileCard({ settled, levels }) {
  const miss = ({ level, below, at_or_below: atOrBelow }) => Math.max(below - level, 0) + Math.min(atOrBelow - level, 0);
  const row = (figures) => {
    const shares = new Set([share(figures.below), share(figures.at_or_below)]);
    return h(
      "tr",
      h("td", levelText(figures.level)),
      h("td.number", [...shares].join(" to ")),
      h("td.number", miss(figures) ? change(miss(figures)).replace("%", "") : "0"),
    );
  };
  const isLong = levels.length > 9;
  const rows = (isLong ? levels.toSorted((a, b) => Math.abs(miss(b)) - Math.abs(miss(a))) : levels).map(row);
  const note = `${isLong ? "Worst first, over" : "Over"} ${whole(settled)} outcomes. A range runs from the share below to the share at or below.`;
  return card("Quantiles", note, foldedTable("quantiles", ["Quantile", "Outcomes below#", "Points off#"], rows));
}

const MODEL_VERDICTS = { better: ["good", "better"], worse: ["bad", "worse"], unclear: ["unsure", "no clear difference"] };

/** The interval behind a verdict, as shares of the baseline's error. */
function doubt({ shared, paired, baseline, error_difference: found }) {
  if (!shared) return null;
  const relative = (end) => (baseline.error ? change(end / baseline.error) : amount(end));
  const range = found.lower == null ? "too few time steps" : `error ${relative(found.lower)} to ${relative(found.upper)}`;
  return h("div.small.muted", `${range}, ${paired ? "on the same targets" : "over the same period"}`);
}

/** The baseline is the first of `items`. `link` gives the address of a model's charts, if any. */
export function modelsCard(items, level, isClass, link = () => null) {
  const figure = (item, name, heading, format = amount) => {
    const [own, base] = [item[name], item.baseline?.[name]];
    const relative = own != null && base && name !== "coverage" ? `${change(own / base - 1)} ` : "";
    const against = base != null && h("div.small.muted", `${relative}against ${format(base)}`);
    return h("td.number", { "data-name": heading }, format(own), against);
  };
  const measures = [
    ["error", isClass ? "Brier score" : "Mean error"],
    ["coverage", "Coverage", (value) => share(value, level)],
    ["width", isClass ? "Set size" : "Width"],
    !isClass && ["interval_score", "Interval score"],
  ].filter(Boolean);
  const row = (item, index) => {
    const [name, href] = [item.model ?? h("em", "no name"), item.model && link(item.model)];
    const verdict = MODEL_VERDICTS[item.shared && item.verdict] ?? ["unsure", "nothing to compare"];
    return h(
      "tr",
      h("td.name.lead", href ? h("a", { href }, name) : name),
      h("td", index ? [badge(...verdict), doubt(item)] : h("span.badge", "baseline")),
      measures.map((measure) => figure(item, ...measure)),
      h("td.number.muted", { "data-name": "Compared" }, whole(item.shared), h("div.small", `of ${whole(item.settled)}`)),
    );
  };
  const headings = ["Model", "Verdict", ...measures.map(([, heading]) => `${heading}#`), "Compared#"];
  const note = `At ${levelText(level)}, each against the baseline. Lower errors and scores are better.`;
  const test = `The verdict is on the ${isClass ? "Brier score" : "mean error"}, and its 95% interval holds however often you look.`;
  return card("Models", note, h("div.stacks", table(headings, items.map(row))), h("footer", test));
}
