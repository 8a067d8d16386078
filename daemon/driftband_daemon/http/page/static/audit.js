// The tab with who did what to the stream.
import { get } from "./api.js";
import { h, refill } from "./report/dom.js";
import { moment, plural } from "./report/format.js";
import { card, table } from "./report/parts.js";
import { skeleton } from "./states.js";

const MOST = 200;

export function auditTab() {
  const element = h("div.dims", skeleton(240));

  async function update({ stream }, signal) {
    const { items, next_cursor: more } = await get("audit", { stream, limit: MOST }, signal);
    const row = (item) =>
      h("tr", h("td.when", item.at ? moment(item.at) : "–"), h("td.name", item.actor || "–"), h("td", item.action), h("td.name", details(item)));
    const body = items.length ? table(["When", "Who", "Action", "What"], items.map(row)) : h("p.blank", "Nothing has been changed.");
    refill(element, card("Audit trail", more ? `The latest ${MOST}. GET /v1/audit has the rest.` : "Newest first.", body));
  }

  return { element, update, close() {} };
}

function details({ id, predictions, outcomes, alarm, changed = {} }) {
  const settings = Object.entries(changed).map(([key, value]) => `${key} = ${JSON.stringify(value)}`);
  const counts = [predictions && plural(predictions, "prediction"), outcomes && plural(outcomes, "outcome")];
  return [id && `void ${id}`, alarm, ...counts, ...settings].filter(Boolean).join(", ");
}
