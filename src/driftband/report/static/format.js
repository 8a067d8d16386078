// Numbers and times as people read them. Times are in the stream's zone: a local one is held as the UTC time that reads the same.

const DAY = 86_400_000;
let [zone, offsetFormat, dailyOffsets] = ["UTC", null, new Map()];

export const zoneName = () => zone;

/** Falls back to UTC if the browser does not know the zone. */
export function setZone(timeZone) {
  if (timeZone === zone) return;
  try {
    offsetFormat = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
    [zone, dailyOffsets] = [timeZone, new Map()];
  } catch {
    zone = "UTC";
  }
}

function offsetAt(time) {
  const [, sign, hours = 0, minutes = 0, seconds = 0] = offsetFormat.format(time).match(/GMT(?:(.)(\d+):(\d+):?(\d+)?)?$/);
  return (sign === "+" ? 1000 : -1000) * (hours * 3600 + minutes * 60 + Number(seconds));
}

/** Asking `Intl` for each of a chart's points would be slow, so that is done only on days when the clocks change. */
function toLocal(time) {
  if (zone === "UTC") return time;
  const day = Math.floor(time / DAY);
  if (!dailyOffsets.has(day)) dailyOffsets.set(day, [offsetAt(day * DAY), offsetAt((day + 1) * DAY)]);
  const [before, after] = dailyOffsets.get(day);
  return time + (before === after ? before : offsetAt(time));
}

export function fromLocal(local) {
  const guess = 2 * local - toLocal(local);
  return local - (toLocal(guess) - guess);
}

/** ISO 8601 with no offset, from milliseconds or from ISO 8601 with one. */
export const localText = (time) => new Date(toLocal(+new Date(time))).toISOString().slice(0, -1);

const LOCALE = "en-US";

export const whole = (count) => count.toLocaleString(LOCALE);
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const levelText = (level) => `${+(level * 100).toPrecision(12)}%`;

/** A share, with enough digits to tell it from the level. */
export const share = (value, level = 0.9) => (value == null ? "–" : `${(value * 100).toFixed(level > 0.99 ? 3 : 1)}%`);

export function amount(value, digits = 4) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  const precision = size >= 10 ** digits ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return value.toLocaleString(LOCALE, precision).replace("-", "−");
}

export function change(ratio) {
  if (ratio == null || !Number.isFinite(ratio)) return "–";
  return `${ratio < 0 ? "−" : "+"}${Math.abs(ratio * 100).toFixed(1)}%`;
}

/** The far side of a one-sided bound is only a limit, such as 0, and is left out. */
export function interval(least, most, sides) {
  const [lower, upper] = [sides === "upper" ? null : least, sides === "lower" ? null : most];
  if (lower == null && upper == null) return "unbounded";
  if (lower == null) return `at most ${amount(upper, 5)}`;
  return upper == null ? `at least ${amount(lower, 5)}` : `${amount(lower, 5)} to ${amount(upper, 5)}`;
}

/** Takes milliseconds or ISO 8601, and leaves out seconds that are 0. */
export const moment = (time) => localText(time).slice(0, 19).replace("T", " ").replace(/:00$/, "");
export const place = (at, axis) =>
  axis === "time" ? moment(at).replace(/ 00:00$/, "") : `row ${whole(Math.round(at))}`;

export function ago(time) {
  const seconds = Math.max(0, (Date.now() - new Date(time)) / 1000);
  if (seconds > 60 * 86400) return `on ${moment(time).slice(0, 10)}`;
  const [unit, length] =
    [
      ["d", 86400],
      ["h", 3600],
      ["min", 60],
      ["s", 1],
    ].find(([, size]) => seconds >= size) ?? [];
  return unit ? `${whole(Math.floor(seconds / length))} ${unit} ago` : "just now";
}

export const widthName = (kind, sides) =>
  kind === "class" ? "Set size" : sides === "both" ? "Width" : "Distance to the bound";

export function bandName({ series, horizon, model }) {
  return [series, horizon != null && `horizon ${horizon}`, model && `model ${model}`].filter(Boolean).join(" · ");
}
