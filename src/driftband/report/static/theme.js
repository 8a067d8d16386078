// Light or dark: as the system has it, unless the reader chose the other.
import { h, icon } from "./dom.js";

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
