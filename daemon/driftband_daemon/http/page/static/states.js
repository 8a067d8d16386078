// What stands in for a view while it loads, is empty, has failed or is locked.
import { token } from "./api.js";
import { h, icon } from "./report/dom.js";
import { withCode } from "./report/parts.js";

export function skeleton(...heights) {
  const blocks = heights.map((height) => h("div.skeleton", { style: `height:${height}px` }));
  return h("div.stack", { role: "status", "aria-label": "Loading" }, blocks);
}

export function state(mark, title, text, ...rest) {
  return h(
    `section.card.state.${mark ?? ""}`,
    mark && icon(mark),
    h("h2", title),
    h("p", withCode(text)),
    rest,
  );
}

export function failure(error, retry) {
  const title = { 0: "No connection", 404: "No such stream" }[error.status] ?? "This cannot be shown";
  const [path] = location.hash.split("?");
  const ways = [
    h("button.button.primary", { onclick: retry }, "Try again"),
    path !== location.hash && h("a", { href: path }, "Clear the choices"),
    path.length > 2 && h("a", { href: "#/" }, "All streams"),
  ];
  return state("warning", title, error.message, h("div.row", ways));
}

export function tokenForm(wasRefused, retry) {
  const input = h("input.field", {
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "off",
    "aria-label": "Token",
    placeholder: "Token",
  });
  const submit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    retry();
  };
  queueMicrotask(() => input.focus());
  return state(
    "lock",
    "This service needs a token",
    "A token shows its own streams, and one that writes also lets you act. It is kept until you sign out or close this tab.",
    h("form.row", { onsubmit: submit }, input, h("button.button.primary", "Open")),
    wasRefused && h("div.bad.toned", { role: "alert" }, "That token was not accepted."),
  );
}

/** Text to copy. The clipboard exists only over HTTPS and on localhost. */
export function snippet(text) {
  const copy = async ({ target }) => {
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
  };
  return h(
    "div.snippet",
    h("pre", h("code", text)),
    navigator.clipboard && h("button.button", { onclick: copy }, "Copy"),
  );
}
