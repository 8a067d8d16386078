// The tab that replays the stream with another method or level, beside a replay with its present settings.
import { adoptButton } from "./actions.js";
import { Refusal, choose, get } from "./api.js";
import { bandFigure, bandTitle } from "./report/band.js";
import { amount, bandName, change, levelText, moment, plural, share, whole, widthName } from "./report/format.js";
import { card, choices, colour, figures, fill, h, refill } from "./report/parts.js";
import { Panel, centred, tooltip } from "./report/plot.js";
import { coverageFigure, coverageLine, coverageTitle, onAxis, rangeOf } from "./report/timeline.js";
import { curl, skeleton, snippet, state } from "./states.js";

const SETTLE = 120; // Milliseconds that the slider must rest before a replay.
const SLOW = 1500;

export function whatIfTab() {
  const [band, rolling, scores] = [280, 200, 200].map((height) => new Panel(height));
  const slider = h("input", { id: "level", type: "range", min: 50, max: 99.5, step: 0.5, oninput: slide });
  const [reading, methods, note] = [h("output", { for: "level" }), h("div"), h("footer", { role: "status" })];
  const [totals, adopt, results] = [h("div"), h("div"), h("div.stack.dims", skeleton(98, 330))];
  const controls = h(
    "div.trial-controls",
    h("div", h("span.label", "Method"), methods),
    h("div", h("label", { for: "level" }, "Level"), h("div.slider", slider, reading)),
  );
  const pair = h("div.columns", h("div.card", scores.element), h("div.card", rolling.element));
  const drawn = [totals, h("div.card", band.element), pair, adopt];
  let [waiting, running] = [];
  const stopWaiting = () => {
    clearTimeout(waiting);
    waiting = null;
  };

  function slide() {
    reading.value = slider.ariaValueText = `${slider.value}%`;
    const from = location.hash;
    stopWaiting();
    waiting = setTimeout(() => {
      stopWaiting();
      if (location.hash === from) choose({ try_level: +(slider.value / 100).toFixed(3) }, { replace: true });
      else dispatchEvent(new Event("hashchange")); // The reader has gone back meanwhile.
    }, SETTLE);
  }

  async function update({ stream, outline, params, level: picked, plotly }, signal) {
    const inForce = outline.status.levels.map(({ level }) => level);
    const [level] = inForce.toSorted((a, b) => Math.abs(a - picked) - Math.abs(b - picked));
    const [method, tried] = [params.try_method ?? outline.status.method, Number(params.try_level ?? level)];
    refill(methods, choices("Method", outline.methods.map((name) => [name, name]), method, (name) => choose({ try_method: name })));
    if (!waiting) {
      slider.value = tried * 100;
      reading.value = slider.ariaValueText = levelText(tried);
    }
    const slow = setTimeout(() => fill(note, "Replaying. A method's first use compiles it, which can take a minute."), SLOW);
    try {
      await running; // The service goes on with a replay that is given up, so they are sent one at a time.
      signal.throwIfAborted();
      const { series, horizon, model } = params;
      const replay = get(`page/${stream}/whatif`, { series, horizon, model, level, try_level: tried, try_method: method });
      running = replay.catch(() => {});
      const [found] = await Promise.all([replay, plotly]);
      signal.throwIfAborted();
      await show(stream, found, outline, bandName(params));
    } catch (error) {
      if (signal.aborted || !(error instanceof Refusal && error.status === 422)) throw error;
      fill(note, "Nothing stored is changed.");
      fill(results, state("warning", "This cannot be replayed", error.message));
    } finally {
      clearTimeout(slow);
    }
  }

  function show(stream, found, { status: { kind, total_of: parent }, sides }, picked) {
    const { axis, present, tried } = found;
    const rows = found.learned
      ? `the last ${plural(found.replayed, "prediction")}, of which the first ${whole(found.learned)} only calibrate,`
      : `all ${plural(found.replayed, "prediction")}`;
    fill(note, `Replayed ${rows} under both settings, as they stood at ${moment(Date.now())}. Nothing stored is changed.`);
    fill(totals, comparison(found, widthName(kind, sides), picked));
    refill(adopt, adoption(stream, found, parent));
    if (!totals.isConnected) fill(results, drawn);
    const near = { axis, kind, sides, range: rangeOf(axis, tried.band.points.at) };
    const all = { axis, kind, range: rangeOf(axis, tried.rolling.at, present.rolling.at) };
    const coverage = () => {
      const figure = coverageFigure(tried.rolling, all, tried.level, "trial", present.rolling.coverage);
      figure.traces.splice(1, 0, coverageLine(present.rolling, all, present.level, "muted", "present"));
      const legend = [["stroke.trial", "Tried"], ["stroke.grey", "Present"], ["area.grey", "Chance"]];
      return onAxis({ ...figure, legend }, all);
    };
    const scaling = tried.method === "auto" ? ", which auto adjusts" : "";
    const title = bandTitle(near);
    return Promise.all([
      band.show([title, h("span", bandName(found))], () =>
        onAxis(bandFigure(tried.band, near, { hue: "trial", other: present.band.points }), near),
      ),
      rolling.show(coverageTitle(tried.rolling), coverage),
      scores.show(
        ["Calibration scores", h("span", `${found.scores.name}, last ${whole(found.scores.count)}${scaling}`)],
        () => scoresFigure(found.scores, tried.level),
      ),
    ]);
  }

  function close() {
    stopWaiting();
    [band, rolling, scores].forEach((panel) => panel.close());
  }

  return { element: h("div.stack", h("div.card", controls, note), results), update, close };
}

function adoption(stream, { changes, lines, tried }, parent) {
  if (!Object.keys(changes).length) return card("These are the present settings", "Choose another method or level.");
  if (parent) return card("Adopt this choice", `A total has the settings of its parent, so adopt it in ${parent}.`);
  if (lines) {
    const section = `[streams.${stream.includes(".") ? `"${stream}"` : stream}]`;
    const how = "The settings file names this stream, so change it there. Then restart the service or send it SIGHUP.";
    return card("Adopt this choice", how, snippet(`# Under ${section}, in place of any lines with these keys:\n${lines}`));
  }
  const button = adoptButton(stream, changes, () => choose({ level: tried.level, try_level: null, try_method: null }));
  const command = curl(`${stream}/settings`, `'${JSON.stringify(changes)}'`, "PUT");
  const how = button ? "It applies to the whole stream, which keeps its other settings." : "Sign in with the write token, or run this with it.";
  return card("Adopt this choice", how, button ? h("div.adopt", button) : snippet(command));
}

function comparison({ present, tried, settled }, width, picked) {
  const growth = tried.width != null && present.width && tried.width !== present.width
    ? `${change(tried.width / present.width - 1)} `
    : "";
  return figures(
    [
      `Coverage with ${tried.method} at ${levelText(tried.level)}`,
      share(tried.coverage, tried.level),
      `against ${share(present.coverage, present.level)} with ${present.method} at ${levelText(present.level)}`,
      "trial-tone",
    ],
    [
      `Mean ${width.toLowerCase()}`,
      amount(tried.width),
      `${growth}against ${amount(present.width)} now`,
      "trial-tone",
    ],
    ["Unbounded", share(tried.unbounded), `against ${share(present.unbounded)} now`, "trial-tone"],
    [tried.runs != null ? "Runs compared" : "Outcomes compared", whole(tried.runs ?? settled), picked ? `of ${picked}` : "of the whole stream"],
  );
}

function scoresFigure({ edges, counts, lower, upper, count }, level) {
  const centres = counts.map((_, index) => edges[index] / 2 + edges[index + 1] / 2);
  const isInside = (centre) => (lower == null || centre >= lower) && (upper == null || centre <= upper);
  const marks = [lower, upper].filter((mark) => mark != null);
  const bars = {
    type: "bar",
    name: "scores",
    x: centres,
    y: counts,
    marker: { color: centres.map((centre) => (isInside(centre) ? colour("trial", 0.55) : colour("muted", 0.4))) },
    hovertext: counts.map((size, index) =>
      tooltip(plural(size, "score"), `${amount(edges[index])} to ${amount(edges[index + 1])}`),
    ),
    hoverinfo: "text",
  };
  const label = (mark) => {
    const side = mark > edges[edges.length >> 1] ? { xanchor: "right", xshift: -4 } : { xanchor: "left", xshift: 4 };
    return {
      x: mark,
      y: 1,
      yref: "paper",
      yanchor: "top",
      text: `<b>${amount(mark)}</b>`,
      showarrow: false,
      font: { color: colour("text") },
      ...side,
    };
  };
  return {
    traces: [bars],
    y: { nticks: 4, range: [0, Math.max(1, ...counts) * 1.15] },
    shapes: marks.map((x) => ({
      type: "line",
      name: "quantile",
      x0: x,
      x1: x,
      yref: "paper",
      y0: 0,
      y1: 1,
      line: { color: colour("text"), width: 1.5, dash: "4px,3px" },
    })),
    annotations: marks.length ? marks.map(label) : [centred(count ? "Too few scores for this level" : "No scores yet")],
    description: `Histogram of ${plural(count, "score")}, whose ${levelText(level)} quantile is ${amount(upper)}`,
    legend: [["dashes.grey", `${levelText(level)} quantile`]],
  };
}
