// Tables of where coverage fails, by group, segment and quantile, and of models side by side.
import { amount, change, levelText, share, whole, zoneName } from "./format.js";
import { badge, card, foldedTable, h, linkedRow, table } from "./parts.js";

const FEWEST = 10; // Outcomes.
const COUNTED = { outcome: "Outcomes#", run: "Runs#", step: "Steps#" };

/**
 * `by` is `horizon`, `series`, `class` or `label_<name>`, and `unit` is what the groups count.
 * `link` gives the address of a group's rows, if any.
 */
export function groupCard(by, groups, level, unit, link = () => null) {
  const name = by.replace(/^label_/, "");
  // A group of a few outcomes says little: it goes last, is never marked, and does not stretch the scale.
  const [sizeable, tiny] = [true, false].map((wanted) => groups.filter((group) => (group.settled >= FEWEST || group.lagging === true) === wanted));
  const hasPending = groups.some((group) => group.pending > 0);
  const start = Math.min(level - (1 - level) / 2, ...(sizeable.length ? sizeable : tiny).filter((group) => group.settled).map((group) => group.lower));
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
    const shown = group.value == null ? text : text.split(/(?<=[_.,/])/).map((word) => [word, h("wbr")]);
    return linkedRow(
      h("td.name", href ? h("a", { href, "data-key": `${by} ${text}` }, shown) : shown),
      h(`td.number.${tone && "bad.toned"}`, share(group.coverage, level)),
      h("td.range", h(`div.${tone}`, { role: "img", "aria-label": range, title: range }, group.settled > 0 && marks)),
      h("td.number.muted", whole(group.settled)),
      hasPending && h("td.number", group.pending > 0 && h(`a.${group.lagging ? "toned.warning" : "muted"}`, { href: link(group.value, "pending") }, whole(group.pending))),
    );
  };
  const short = groups.filter(isShort).length;
  const count = short === 0 ? "None is" : short === 1 ? "One is" : `${short} of these are`;
  const steps = unit === "step" ? " Joint bands cover single steps more often than that." : "";
  const lagging = groups.filter((group) => group.lagging).length;
  const late = lagging ? ` ${lagging === 1 ? "One has" : `${lagging} have`} far more rows pending than the rest.` : "";
  const note = `Worst first. ${count} clearly below the target of ${levelText(level)}.${steps}${late}`;
  const headings = [name[0].toUpperCase() + name.slice(1), "Coverage#", "95% interval", COUNTED[unit], hasPending && "Pending#"];
  return card(`Coverage by ${name}`, note, h("div.groups", foldedTable(by, headings, [...sizeable, ...tiny].map(row))));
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
      h("td.number", change(miss(figures)).replace("%", "")),
    );
  };
  const rows = levels.toSorted((a, b) => Math.abs(miss(b)) - Math.abs(miss(a))).map(row);
  const note = `Worst first, over ${whole(settled)} outcomes. A range runs from the share below to the share at or below.`;
  return card("Quantiles", note, foldedTable("quantiles", ["Quantile", "Outcomes below#", "Points off#"], rows, 5));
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
