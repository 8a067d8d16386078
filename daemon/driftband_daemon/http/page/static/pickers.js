// The pickers for series, horizon, model, level and range.
import { voidButton } from "./actions.js";
import { h, refill } from "./report/dom.js";
import { levelText } from "./report/format.js";
import { choices } from "./report/parts.js";
import { fromLocal, localText } from "./report/zone.js";
import { choose, currentRoute } from "./route.js";
import { filterRange, presetChoice, presets, rangeChoice, select } from "./selection.js";
import { seriesPicker } from "./series.js";

export function pickers(stream) {
  const series = seriesPicker(stream, (name) => choose({ series: name }));
  const [others, ranges] = [h("div.row"), h("div.row")];
  const element = h("div.bar", { hidden: true }, h("div.row", series.element, others), ranges);
  let shown;

  function update(selection) {
    const { outline, params, level, tab } = selection;
    const levels = outline.levels.map(({ status: { level }, in_force: inForce }) => [
      level,
      levelText(level) + (inForce ? "" : " (former)"),
    ]);
    // Remade only when they change, or a refresh would close an open menu.
    const { horizons, models, has_series: hasSeries, timezone } = outline;
    const content = JSON.stringify([params, tab, level, levels, horizons, models, hasSeries, timezone, presets(outline, tab)]);
    if (content === shown) return;
    shown = content;
    series.update(params.series, hasSeries);
    refill(
      others,
      (horizons.length > 1 || params.horizon != null) && listPicker("Horizon", horizons, params.horizon),
      (models.length > 0 || params.model != null) && tab !== "models" && listPicker("Model", models, params.model),
      levels.length > 1 && choices("Level", levels, level, (chosen) => choose({ level: chosen })),
    );
    refill(ranges, tab !== "whatif" && rangePicker(selection));
    ranges.hidden = !ranges.children.length;
    others.hidden = !others.children.length;
    others.parentElement.hidden = others.hidden && !outline.has_series;
    element.hidden = tab === "audit" || (others.parentElement.hidden && ranges.hidden);
  }

  return { element, update };
}

function listPicker(label, offered, chosen) {
  const name = label.toLowerCase();
  const values = [...new Set([...offered.map(String), chosen ?? String(offered[0])])];
  const options = values.map((value) => h("option", { value, selected: value === chosen }, `${label} ${value}`));
  const onchange = ({ target }) => choose({ [name]: target.value || null });
  return h("select", { "aria-label": label, "data-key": name, onchange }, h("option", { value: "" }, `All ${name}s`), options);
}

function rangePicker(selection) {
  const { outline, tab, range, filter } = selection;
  const { axis } = outline;
  const ends = filterRange(filter, outline);
  const pick = (name) => choose(name === "custom" ? rangeChoice(ends, axis) : presetChoice(name));
  const input = (side) => {
    const name = (axis === "time" ? ["from", "to"] : ["first", "last"])[side];
    const kind =
      axis === "time"
        ? { type: "datetime-local", value: localText(ends[side]).slice(0, 16) }
        : { type: "number", min: 0, value: ends[side] };
    // On leaving the field or on Enter, since a date is a valid one after every digit typed.
    const apply = ({ target }) => {
      if (target.value && target.value !== target.defaultValue && target.checkValidity()) {
        const value = axis === "time" ? new Date(fromLocal(Date.parse(`${target.value}Z`))).toISOString() : target.value;
        choose({ [name]: value });
      }
    };
    const onkeydown = (event) => event.key === "Enter" && apply(event);
    return h("input.field", {
      ...kind,
      "aria-label": ["From", "To"][side],
      "data-key": name,
      onblur: apply,
      onkeydown,
    });
  };
  const current = async () => {
    const before = location.href;
    document.activeElement.blur();
    if (location.href !== before) await new Promise((done) => addEventListener("hashchange", done, { once: true }));
    return select(outline, currentRoute(), selection.level);
  };
  return [
    choices("Range", [...presets(outline, tab), ["custom", "Custom"]], range, pick),
    range === "custom" && [input(0), input(1), !tab && voidButton(selection, current)],
  ];
}
