// What a token that writes allows: voiding rows, accepting an alarm and adopting settings. Each asks first.
import { access, get, send } from "./api.js";
import { moment, place, plural, zoneName } from "./report/format.js";
import { fill, h, withCode } from "./report/parts.js";

/** A dialog whose main button runs `act`. It stays open, with the reason, if the service refuses. */
function confirmation(title, body, verb, act) {
  const [problem, button] = [h("p.bad.toned", { role: "alert" }), h("button.button.primary", verb)];
  const submit = async (event) => {
    event.preventDefault();
    Object.assign(button, { disabled: true, textContent: "Working…" });
    try {
      await act();
      dialog.close();
      dispatchEvent(new Event("hashchange"));
    } catch (error) {
      fill(problem, withCode(error.message));
      Object.assign(button, { disabled: false, textContent: verb });
    }
  };
  const cancel = h("button.button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h("form.stack", { onsubmit: submit }, h("h2", title), body, problem, h("div.row", cancel, button));
  const dialog = h("dialog.card", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  addEventListener("hashchange", () => dialog.close(), { once: true }); // It was about the view that has been left.
  return { button, problem };
}

function actionButton(look, text, onclick, key = text) {
  return access.mayWrite && h(`button.${look}`, { onclick, "data-key": key }, text);
}

export function acceptButton(stream, alarm, effect) {
  const accept = () => send("POST", `streams/${stream}/accept`, { alarm });
  const ask = () => confirmation(`Accept the ${alarm} alarm?`, h("p", effect), "Accept", accept);
  return Boolean(effect) && actionButton("link", "Accept…", ask, `accept ${alarm}`);
}

export function takeBackButton(stream, { void: id, text }) {
  const takeBack = () => send("DELETE", `streams/${stream}/void/${id}`);
  const body = [h("p", text), h("p.muted", "The rows count again, and the stream is rebuilt with them.")];
  const ask = () => confirmation("Take this void back?", body, "Take back", takeBack);
  return id != null && actionButton("link", "Take back…", ask, `void ${id}`);
}

export function adoptButton(stream, changes, then) {
  const adopt = async () => {
    await send("PUT", `streams/${stream}/settings`, {}, changes);
    then();
  };
  const lines = Object.entries(changes).map(([key, value]) => h("p", h("code", `${key} = ${JSON.stringify(value)}`)));
  const effect = "The stream is rebuilt from its history. Its other settings, and what it has issued, stay as they are.";
  const ask = () => confirmation(`Change the settings of ${stream}?`, [h("div", lines), h("p.muted", effect)], "Adopt", adopt);
  return access.mayConfigure && actionButton("button.primary", "Adopt…", ask);
}

/** `current` gives the selection as it is on screen, once what is being typed has been applied. `then` follows a void. */
export function voidButton({ outline }, current, then) {
  const button = !outline.status.total_of && actionButton("button", "Void this range…", async () => askToVoid(await current(), then));
  // Leaving the field first would redraw the pickers, and the button with them, in the middle of the click.
  if (button) button.onmousedown = (event) => event.preventDefault();
  return button;
}

function askToVoid({ stream, filter, outline }, then) {
  const [first, last] = [filter.first, filter.last].map((number) => (number == null ? null : Number(number)));
  const range = { from: filter.from, to: filter.to, first, last };
  let request;
  const only = h(
    "select",
    { "aria-label": "What is wrong", onchange: count },
    h("option", { value: "" }, "The predictions are wrong"),
    h("option", { value: "outcomes" }, "Only the outcomes are wrong"),
  );
  const reason = h("input.field", { "aria-label": "Reason", placeholder: "Reason", maxlength: 2000 });
  const [scope, found] = [h("p", { role: "status" }, "Counting…"), h("p.muted")];
  const post = (more) => send("POST", `streams/${stream}/void`, {}, { ...request, ...more });
  const effect = "Void rows stay in the history, but are neither counted nor learned from. You can take a void back.";
  const { button, problem } = confirmation("Void this range?", [scope, found, only, reason, h("p.small.muted", effect)], "Void", () =>
    post({ reason: reason.value }).then(then),
  );

  async function count() {
    button.disabled = only.disabled = true;
    try {
      request = { ...range, series: filter.series, model: filter.model, only: only.value || null };
      const { predictions, outcomes } = await post({ dry_run: true });
      const counts = [!only.value && plural(predictions, "prediction"), (only.value || outcomes > 0) && plural(outcomes, "outcome")];
      const end = async (order) => (await get(`streams/${stream}/history`, { ...filter, horizon: null, void: false, order, limit: 1 })).items[0]?.id;
      const ids = outline.axis === "row" ? [await end("oldest"), await end("newest")] : [];
      const rows = [
        outline.has_series && (filter.series == null ? "all series" : `the series ${filter.series || "with no name"}`),
        outline.horizons.length > 1 && "all horizons",
        outline.models.length > 0 && (filter.model && !only.value ? `the model ${filter.model}` : "all models"),
        (range.from || range.to) && `${range.from ? moment(range.from) : "the start"} to ${range.to ? moment(range.to) : "the end"} (${zoneName()})`,
        (first ?? last) != null && `${place(first ?? 0, "row")} to ${last == null ? "the end" : place(last, "row")}`,
        ids[0] && `from the id ${ids[0]} to ${ids[1]}`,
      ];
      fill(scope, h("strong", `${counts.filter(Boolean).join(" and ")} will be voided.`));
      fill(found, `That is ${rows.filter(Boolean).join(", ")}.`);
      fill(problem);
      button.disabled = !predictions && !outcomes;
    } catch (error) {
      fill(scope);
      fill(problem, withCode(error.message));
    }
    only.disabled = false;
  }
  count();
}
