// Elements, small pieces and the theme. Text only ever becomes text nodes, so nothing a user sent can be taken for markup.

/** `h("a.small", {href, onclick}, "text", child)`. Attributes and children that are null or false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Like `fill`, but the keyboard's focus returns to the element with the same `data-key`. */
export function refill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, ...children);
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  return element;
}

/** Shows one child, or hides the element. Text that has not changed is left alone, since it may be selected. */
export function renew(element, child) {
  if (element.textContent !== child?.textContent) fill(element, child);
  element.hidden = !child;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, ...children);
}

const CIRCLE = "M8 1.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13z";
const ICONS = {
  good: `${CIRCLE}M5.3 8.2l1.9 1.9 3.5-3.9`,
  unsure: `${CIRCLE}M8 4.8V8l2 1.4`,
  warning: `${CIRCLE}M8 4.8v3.6M8 11v.1`,
  bad: "M8 1.8L1.2 13.8h13.6zM8 6.4v3.2M8 11.7v.1",
  cross: "M4 4l8 8M12 4l-8 8",
  download: "M8 2v8M4.5 7L8 10.5 11.5 7M2.5 13.5h11",
  theme: "M13.8 9.6A6.2 6.2 0 0 1 6.4 2.2a6.2 6.2 0 1 0 7.4 7.4z",
  lock: "M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7",
};

export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}

/** `subject` names the rows that it is about, unless that is all of them. */
export function sentence({ facts, verdict, tone }, subject) {
  return h(`p.sentence.${tone}`, icon(tone), h("span", subject && [h("span.subject", subject), " "], `${facts} `, h("strong", verdict), "."));
}

/** Text in which what stands between backticks is code. */
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

export const badge = (tone, text) => h(`span.badge.${tone}`, icon(tone), text);
export const alarmBadge = (alarm) => badge(alarm === "coverage" ? "bad" : "warning", alarm);

export function card(title, note, ...body) {
  return h("section.card", h("header", h("h2", title), note && h("p", note)), body);
}

/** Each figure is `[name, value, note, tone]`. */
export function figures(...entries) {
  const figure = ([name, value, note, tone]) =>
    h("div", h("dt", name), h(`dd.value.${tone ?? ""}`, value), h("dd.note", note));
  return h("dl.card.figures", entries.map(figure));
}

/** A heading that ends in `#` is for numbers. */
export function table(headings, rows) {
  const heading = (text) => h(text.endsWith("#") ? "th.number" : "th", { scope: "col" }, text.replace(/#$/, ""));
  return h("div.scroll", h("table", h("thead", h("tr", headings.filter(Boolean).map(heading))), h("tbody", rows)));
}

/** A row that acts as the link or button in it, wherever it is clicked. */
export function linkedRow(...cells) {
  const follow = (event) => {
    if (!event.target.closest("a, button") && !getSelection().toString()) row.querySelector("a, button").click();
  };
  const row = h("tr", cells);
  if (row.querySelector("a, button")) {
    row.classList.add("linked");
    row.addEventListener("click", follow);
  }
  return row;
}

const unfolded = new Set(); // The names of the tables that the reader has opened, which stay open when redrawn.

/** A table that shows its first rows, and a button for the rest. */
export function foldedTable(name, headings, rows, first = 8) {
  const rest = rows.length > first + 1 ? rows.slice(first) : [];
  const show = (isOpen) => {
    unfolded[isOpen ? "add" : "delete"](name);
    rest.forEach((row) => (row.hidden = !isOpen));
    button.textContent = isOpen ? "Show fewer" : `Show ${rest.length} more`;
    button.ariaExpanded = isOpen;
  };
  const button = h("button.more", { onclick: () => show(!unfolded.has(name)), "data-key": `more ${name}` });
  show(unfolded.has(name));
  return [table(headings, rows), rest.length > 0 && button];
}

/** A row of buttons, one of them pressed. Each option is `[value, text]`. */
export function choices(label, options, chosen, choose) {
  const button = ([value, text]) => {
    const attributes = { "aria-pressed": String(value === chosen), "data-key": `${label} ${value}` };
    return h("button", { type: "button", onclick: () => choose(value), ...attributes }, text);
  };
  return h("div.choices", { role: "group", "aria-label": label }, options.map(button));
}

/** Each turn is `[text, action]`, with no action where there is no such page. */
export function pager(text, ...turns) {
  const button = ([name, onclick]) => h("button.button", { disabled: !onclick, ...(onclick && { onclick }), "data-key": name }, name);
  return h("footer.row.spread", text, h("div.row", turns.map(button)));
}

const systemDark = matchMedia("(prefers-color-scheme: dark)");

/** Applies the theme and adds its switch to the top bar. `storage` keeps the choice. */
export function startTheme(storage) {
  const root = document.documentElement.dataset;
  const system = () => (systemDark.matches ? "dark" : "light");
  const apply = (theme) => {
    root.theme = theme;
    dispatchEvent(new Event("themechange"));
  };
  const toggle = () => {
    apply(root.theme === "dark" ? "light" : "dark");
    if (root.theme === system()) storage?.removeItem("driftband-theme");
    else storage?.setItem("driftband-theme", root.theme);
  };
  const follow = () => apply(storage?.getItem("driftband-theme") ?? system());
  systemDark.addEventListener("change", follow);
  follow();
  const label = "Switch between light and dark";
  const button = h("button.button", { onclick: toggle, "aria-label": label, title: label }, icon("theme"));
  document.querySelector(".top .end").append(button);
}

/** One of the theme's colours, for Plotly, which cannot read CSS variables. */
export function colour(name, opacity = 1) {
  const hex = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  return `rgba(${[1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16))},${opacity})`;
}
