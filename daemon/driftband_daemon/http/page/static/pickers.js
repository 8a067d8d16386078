// The pickers for series, horizon, model, level and range, and what their choices ask of the service.
import { voidButton } from "./actions.js";
import { choose, currentRoute, get } from "./api.js";
import { fromLocal, levelText, localText } from "./report/format.js";
import { choices, fill, h, refill } from "./report/parts.js";

const HOUR = 3_600_000;
const PERIODS = { "1h": HOUR, "1d": 24 * HOUR, "7d": 7 * 24 * HOUR, "30d": 30 * 24 * HOUR, "1y": 365 * 24 * HOUR };
const LIMITS = ["from", "to", "first", "last"];
const SHARED = ["series", "horizon", "model", "level", "range", "errors", ...LIMITS];

const pick = (params, names) => Object.fromEntries(names.map((name) => [name, params[name]]));

/**
 * The route and the outline, and: `level`, with its entry of the outline as `own`; `range`, a preset's name or
 * "custom"; `shared`, the choices that apply to all tabs; and `filter`, the query that selects the rows.
 */
export function select(outline, route, usualLevel) {
  const { params, tab } = route;
  const own = [Number(params.level), usualLevel, outline.worst]
    .map((level) => outline.levels.find(({ status }) => status.level === level))
    .find(Boolean);
  const { level } = own.status;
  const isCustom = LIMITS.some((name) => name in params);
  const offered = presets(outline, tab).map(([name]) => name);
  const range = isCustom ? "custom" : offered.includes(params.range) ? params.range : tab ? "all" : "recent";
  const period = range in PERIODS && { from: new Date(outline.settled_to - PERIODS[range]).toISOString() };
  const filter = { ...pick(params, ["series", "horizon", "model", ...LIMITS]), level, ...period };
  return { ...route, outline, own, level, range, shared: pick(params, SHARED), filter };
}

/** Periods count back from the stream's latest outcome. Those are offered that hold some of its steps, and not all. */
function presets({ axis, span, step }, tab) {
  const periods = Object.keys(PERIODS).filter((name) => axis === "time" && 2 * step < PERIODS[name] && PERIODS[name] < span[1] - span[0]);
  return [...(tab ? [] : [["recent", "Recent"]]), ...periods.slice(-4).map((name) => [name, name]), ["all", "All"]];
}

export function presetChoice(range) {
  return { ...pick({}, LIMITS), range };
}

/** The choices for a range on the axis. */
export function rangeChoice([start, stop], axis) {
  const second = (time) => new Date(time * 1000).toISOString().replace(".000", "");
  const limits =
    axis === "time"
      ? { from: second(Math.floor(start / 1000)), to: second(Math.floor(stop / 1000) + 1) }
      : { first: Math.max(Math.ceil(start), 0), last: Math.max(Math.floor(stop), Math.ceil(start), 0) };
  return { ...presetChoice(null), ...limits };
}

/** The range on the axis that a filter asks for, within the stream's own where it leaves an end open. */
export function filterRange({ from, to, first, last }, { axis, span }) {
  const ends = axis === "time" ? [from, to].map(Date.parse) : [first, last].map(parseFloat);
  return ends.map((end, side) => (Number.isNaN(end) ? span[side] : end));
}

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
    range === "custom" && [input(0), input(1), !tab && voidButton(selection, current, () => pick(null))],
  ];
}

function seriesPicker(stream, choose) {
  let [chosen, names, active, searching] = [null, [], 0, null];
  const list = h("ul.card", {
    id: "series-list",
    role: "listbox",
    "aria-label": "Series found",
    hidden: true,
    onmousedown: (event) => event.preventDefault(),
  });
  const input = h("input.field.drops", {
    role: "combobox",
    "aria-label": "Series",
    "aria-controls": list.id,
    "aria-expanded": "false",
    "aria-autocomplete": "list",
    autocomplete: "off",
    placeholder: "All series",
    onfocus: () => input.select(),
    onclick: () => search(""),
    oninput: () => search(input.value),
    onblur: close,
    onkeydown: press,
  });
  const element = h("div.combo", input, list);

  async function search(text) {
    searching?.abort();
    const { signal } = (searching = new AbortController());
    const found = await get(`page/${stream}/series`, { search: text }, signal).catch((error) => ({ items: [], error }));
    if (signal.aborted) return;
    names = text ? found.items : [null, ...found.items];
    const note =
      found.error?.message ?? (found.more ? "Type to find the others" : !names.length && "No series matches");
    const option = (name, index) =>
      h("li", { id: `series-${index}`, role: "option", onclick: () => accept(name) }, name ?? "All series");
    fill(list, names.map(option), note && h("li.small.muted", { role: "presentation" }, note));
    [list.hidden, input.ariaExpanded] = [false, true];
    highlight(Math.max(names.indexOf(text || chosen), 0));
  }

  function highlight(index) {
    active = index;
    names.forEach((_, place) => (list.children[place].ariaSelected = place === active));
    input.setAttribute("aria-activedescendant", names.length ? `series-${active}` : "");
    list.children[active].scrollIntoView({ block: "nearest" });
  }

  function press(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && list.hidden) search("");
    else if (step && names.length) highlight((active + step + names.length) % names.length);
    else if (event.key === "Enter" && !list.hidden && names.length) accept(names[active]);
    else if (event.key === "Escape") close();
    else return;
    event.preventDefault();
  }

  function accept(name) {
    choose((chosen = name));
    close();
  }

  function close() {
    searching?.abort();
    [list.hidden, input.ariaExpanded, input.value] = [true, false, chosen ?? ""];
  }

  function update(name, isOffered) {
    [chosen, element.hidden] = [name ?? null, !isOffered];
    input.placeholder = name === "" ? "Rows with no series" : "All series";
    if (list.hidden) input.value = chosen ?? "";
  }

  return { element, update };
}
