// What stands in for a view while it loads, has failed or is locked, and the steps from an empty service to its first band.
import { token } from "./api.js";
import { amount, interval, levelText, whole } from "./report/format.js";
import { h, icon, withCode } from "./report/parts.js";

export function skeleton(...heights) {
  const blocks = heights.map((height) => h("div.skeleton", { style: `height:${height}px` }));
  return h("div.stack", { role: "status", "aria-label": "Loading" }, blocks);
}

export function state(mark, title, text, ...rest) {
  return h(`section.card.state.${mark ?? ""}`, mark && icon(mark), h("h2", title), h("p", withCode(text)), rest);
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

const EXAMPLE = "example"; // Only this stream is offered made-up numbers, which would spoil a real one.
const serviceUrl = () => new URL(".", location.href).href.replace(/\/$/, "");

/** `body` is already quoted for the shell. */
export function curl(path, body, method) {
  const parts = [
    `curl ${method ? `-X ${method} ` : ""}'${serviceUrl()}/v1/streams/${path}'`,
    token.isNeeded && '-H "Authorization: Bearer $DRIFTBAND_TOKEN"',
    body && `-H 'Content-Type: application/json' -d ${body}`,
  ];
  return parts.filter(Boolean).join(" \\\n  ");
}

function step(number, title, text, command, ...rest) {
  const card = state(number > 4 ? "good" : null, title, text, command && snippet(command), rest);
  if (number <= 4) card.prepend(h("p.small", `Step ${number} of 4`));
  card.classList.add("guide");
  return card;
}

export function firstStep(awaited) {
  const text = awaited.length
    ? "Each appears here as soon as they come. Meanwhile, you can start a stream of your own:"
    : "A stream is made by its first prediction. Send one, and it appears here.";
  const history = h("code", `driftband import FILE --stream NAME --url ${serviceUrl()}`);
  const command = curl(`${EXAMPLE}/predictions`, `'{"id": "first", "prediction": 3.2}'`);
  const title = awaited.length ? `Waiting for the first predictions of ${awaited.slice(0, 3).join(", ")}` : "No streams yet";
  return step(1, title, text, command, h("p.small", "Have a history? ", history, " starts it calibrated."));
}

/** What a stream still needs for its first band. Null once it has issued one, except for the example. */
export function nextStep({ status, newest, levels }) {
  const { stream, settled, calibration } = status;
  const [isExample, wasBounded] = [stream === EXAMPLE, levels.some((level) => level.stream.width != null)];
  if (!newest || (isExample ? status.predictions > 200 : wasBounded || newest.status === "ready")) return null;
  const send = (path, body) => isExample && curl(`${stream}/${path}`, body);
  if (!settled) {
    const text = `Send what happened to \`${serviceUrl()}/v1/streams/${stream}/outcomes\`, with the prediction's \`id\`, or its \`series\` and \`time\`.`;
    return step(2, "Send the first outcome", text, send("outcomes", `'{"id": "first", "outcome": 3.9}'`));
  }
  if (newest.status === "ready") {
    const [{ level, lower, upper }] = newest.intervals ?? [{}];
    const band = level && `For a prediction of ${amount(newest.prediction)}, the ${levelText(level)} band is ${interval(lower, upper)}. `;
    const text = `${band ?? ""}Now send your own predictions to a stream of another name, and delete this one:`;
    return step(5, "Ready: the first band is issued", text, curl(stream, null, "DELETE"));
  }
  const [have, needed] = [calibration.scores ?? settled, calibration.scores_needed ?? 1];
  if (have >= needed && calibration.calibrators <= 1) {
    const command = send("predictions", `'{"prediction": 3.2}'`);
    return step(4, "Ready", "There are enough outcomes. The next prediction gets a band.", command);
  }
  const each = calibration.calibrators > 1 ? " for each horizon and group" : "";
  const text = `A band needs ${whole(needed)} outcomes${each}, and ${whole(have)} ${have === 1 ? "has" : "have"} come. Until then, intervals are unbounded.`;
  const [predict, observe] = [
    send("predictions", String.raw`"{\"id\": \"$i\", \"prediction\": 3}"`),
    send("outcomes", String.raw`"{\"id\": \"$i\", \"outcome\": $((i % 3 + 2)).$((i % 7))}"`),
  ];
  const loop = isExample && `for i in $(seq ${settled} ${settled + needed}); do\n${predict}\n${observe}\ndone`;
  return step(3, "Warming up", text + (isExample ? " This sends some more:" : ""), loop);
}
