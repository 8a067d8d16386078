// One stream: its sentence and figures, then the tabs and pickers.
// A tab has `element`, `close()` and `update(selection, signal)`; `selection` is described in selection.js.
import { get, loadPlotly } from "./api.js";
import { auditTab } from "./audit.js";
import { chartsTab } from "./charts.js";
import { failuresTab } from "./failures.js";
import { nextStep } from "./guide.js";
import { historyTab } from "./history.js";
import { modelsTab } from "./models.js";
import { opening } from "./opening.js";
import { pickers } from "./pickers.js";
import { fill, h, refill, renew } from "./report/dom.js";
import { badge } from "./report/parts.js";
import { setZone, zoneName } from "./report/zone.js";
import { address } from "./route.js";
import { select } from "./selection.js";
import { skeleton, state } from "./states.js";
import { whatIfTab } from "./whatif.js";

// A tab that `follows` is drawn again when the stream changes. What-if reads too many rows for that.
const TABS = new Map([
  ["", { name: "Charts", open: chartsTab, plots: true, follows: true }],
  ["failures", { name: "Where it fails", open: failuresTab, follows: true }],
  ["history", { name: "History", open: historyTab, follows: true }],
  ["models", { name: "Models", open: modelsTab, follows: true, offered: (outline) => outline.models.length > 0 }],
  ["whatif", { name: "What if", open: whatIfTab, plots: true }],
  ["audit", { name: "Audit", open: auditTab, follows: true }],
]);

export function streamPage(stream) {
  const [about, top, guide, tabs, body] = [
    h("span.row.muted"),
    h("div.stack", skeleton(28, 98)),
    h("div"),
    h("nav.tabs", { "aria-label": "Views" }),
    h("div", skeleton(420)),
  ];
  const crumbs = h("h1", h("a.crumb", { href: "#/" }, "Streams"), h("span.crumb", " / "), stream);
  const bar = pickers(stream);
  let [tab, tabName, drawn, firstLevel] = [];

  async function update(route, signal, isRefresh) {
    const name = TABS.has(route.tab) ? route.tab : "";
    const { open, plots, follows } = TABS.get(name);
    const plotly = plots && loadPlotly();
    const { series, horizon, model } = route.params;
    const outline = await get(`page/${stream}/outline`, { series, horizon, model }, signal);
    const { status } = outline;
    setZone(outline.timezone);
    firstLevel ??= outline.worst; // Kept, or the page would switch levels as they take turns at being the worst.
    const selection = select(outline, { ...route, tab: name }, firstLevel);
    fill(about, `method ${status.method} · times in ${zoneName()}`, status.rebuilding && badge("unsure", "rebuilding"));
    refill(top, opening(selection));
    renew(guide, nextStep(outline));
    const offered = [...TABS].filter(([, { offered }]) => offered?.(outline) ?? true);
    refill(tabs, offered.map(([key, { name: text }]) => tabLink(selection, key, text)));
    bar.update(selection);
    if (!status.ever_issued) {
      fill(body, state(null, "No predictions yet", "Charts appear with the stream's first prediction."));
      return;
    }
    const news = JSON.stringify(status);
    if (isRefresh && tab && (!follows || news === drawn)) return;
    if (!tab || name !== tabName) {
      tab?.close();
      [tab, tabName] = [open(), name];
      fill(body, tab.element);
    }
    await tab.update({ ...selection, plotly }, signal);
    drawn = news;
  }

  return {
    element: h("div.stack", h("div.row.title", crumbs, about), top, guide, h("div.toolbar", tabs, bar.element), body),
    update,
    close: () => tab?.close(),
  };
}

/** Every choice goes along, so that each tab is as it was left. */
function tabLink({ stream, tab, params }, key, text) {
  const href = address({ stream, tab: key, params });
  return h("a", { href, "aria-current": key === tab && "page", "data-key": text }, text);
}
