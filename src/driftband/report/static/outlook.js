// One run: recent outcomes, then its bands over the coming steps, with its totals in words.
import { bandFigure } from "./band.js";
import { amount, levelText, place } from "./format.js";
import { colour, h, refill } from "./parts.js";
import { Panel, lifted, stroke, toAxis, tooltip } from "./plot.js";
import { onAxis, rangeOf } from "./timeline.js";

export class RunChart {
  /** `choose` is told when the run that the reader picks was issued, or null for the latest. */
  constructor(choose) {
    Object.assign(this, { choose, panel: new Panel(280, null, "run-plot"), footer: h("footer.row.spread") });
    this.element = h("div.card.timeline.run", { hidden: true }, this.panel.element, this.footer);
  }

  /** `runs` has `issued`, newest first, and the one `shown`. `view` has `level`, `sides`, `quantiles` and `joint`. */
  show(runs, view, name) {
    this.element.hidden = !runs;
    if (!runs) return;
    const { issued, shown } = runs;
    const option = (at) => h("option", { value: at, selected: at === shown.issued_at }, `Issued ${place(at, "time")}`);
    const onchange = ({ target }) => this.choose(target.selectedIndex ? Number(target.value) : null);
    const totals = shown.totals.map(([before, bound, after]) => h("p", before, h("strong", bound), after));
    const content = JSON.stringify([issued, shown.issued_at, shown.totals]);
    if (content !== this.listed) {
      // Only then, or a refresh would close the open menu.
      refill(this.footer, h("div.run-totals", totals), h("select", { "aria-label": "Run", "data-key": "run", onchange }, issued.map(option)));
    }
    this.listed = content;
    const title = shown.issued_at === issued[0] ? "Latest run" : "Earlier run";
    const about = [name, `issued ${place(shown.issued_at, "time")}`].filter(Boolean).join(" · ");
    return this.panel.show([title, h("span", about)], () => runFigure(shown, view));
  }

  close() {
    this.panel.close();
  }
}

function runFigure({ steps, past_at: at, past }, asked) {
  const view = { ...asked, axis: "time", kind: "number", errors: false, range: rangeOf("time", at, steps.at) };
  const name = `${levelText(view.level)} ${view.joint ? "joint band" : view.sides === "both" ? "interval" : `${view.sides} bound`}`;
  const figure = bandFigure({ points: steps }, view, { also: past, name, pending: "Prediction" });
  const text = at.map((where, index) => tooltip(place(where, "time"), `Outcome ${amount(past[index], 5)}`));
  const [x, y, texts] = lifted(at, "time", past, text);
  const outcomes = stroke(x, y, colour("dot"), 1.4, { name: "past", text: texts, mode: "lines+markers", marker: { size: 4 } });
  const start = toAxis(steps.at[0] / 2 + (at.at(-1) ?? steps.at[0]) / 2, "time");
  const divider = { type: "line", yref: "paper", x0: start, x1: start, y0: 0, y1: 1, line: { color: colour("line"), width: 1 } };
  const legend = [["stroke.grey", "Recent outcomes"], ...figure.legend];
  return onAxis({ ...figure, traces: [outcomes, ...figure.traces], shapes: [divider], legend }, view);
}
