// The tab with coverage by group, and the weak segments. Each row leads to its history.
import { Refusal, get } from "./api.js";
import { h, refill } from "./report/dom.js";
import { groupCard, quantileCard, segmentCard } from "./report/failures.js";
import { card } from "./report/parts.js";
import { address } from "./route.js";
import { skeleton, state } from "./states.js";

const MOST_GROUPS = 50;

export function failuresTab() {
  const element = h("div.stack.dims", skeleton(70, 240));

  async function update({ stream, outline, level, shared, filter }, signal) {
    const history = (params) => address({ stream, tab: "history", params });
    const dimensions = [
      outline.status.kind === "class" && "class",
      outline.horizons.length > 1 && "horizon",
      outline.models.length > 0 && "model",
      ...outline.labels.map((name) => `label_${name}`),
      outline.has_series && "series",
    ].filter(Boolean);
    const cards = [];
    // One after another, since a stream can have 64 labels.
    for (const by of dimensions) {
      const canAsk = (value) => value != null || by === "series" || by.startsWith("label_");
      const link = (value, covered) => (canAsk(value) ? history({ ...shared, [by]: value ?? "", covered }) : null);
      const blank = (text) => card(`Coverage by ${by.replace(/^label_/, "")}`, null, h("p.blank", text));
      try {
        const { items, unit = "outcome" } = await get(`streams/${stream}/coverage`, { ...filter, by, limit: MOST_GROUPS, pending: by !== "class" }, signal);
        cards.push(items.length ? groupCard(by, items, level, unit, link) : blank("No outcomes here yet."));
      } catch (error) {
        if (!(error instanceof Refusal && error.status === 413)) throw error;
        cards.push(blank("There are too many groups. Choose a shorter range."));
      }
    }
    const [{ joint }, quantiles] = [outline.status, outline.quantile_figures];
    const segments = outline.status.segments.filter((segment) => segment.level === level);
    const segmentLink = ({ conditions }) => history({ level, where: JSON.stringify(conditions) });
    const weak = segmentCard(segments, joint ? "run" : "outcome", segmentLink, "In the whole stream, whatever the pickers say. ");
    const advice = "Send `series`, `horizon` or `labels` with each prediction to see coverage by group.";
    const groups = cards.length ? h("div.columns", cards) : state(null, "No groups to compare", advice);
    refill(element, segments.length ? [weak, groups] : [groups, weak], quantiles && quantileCard(quantiles));
  }

  return { element, update, close() {} };
}
