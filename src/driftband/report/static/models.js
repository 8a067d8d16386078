// A stream's models side by side, each against the baseline.
import { h } from "./dom.js";
import { amount, change, levelText, share, whole } from "./format.js";
import { badge, card, table } from "./parts.js";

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
