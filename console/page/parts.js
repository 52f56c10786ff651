// Elements and figures. Text is only ever set as text, so markup in an event stays text.

const SVG = "http://www.w3.org/2000/svg";
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const shownKeys = new WeakMap();

export const $ = (selector) => document.querySelector(selector);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const h = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);
export const empty = (text) => h("p", { class: "empty" }, text);
export const badge = (text) => h("span", { class: "badge" }, text);

// Redraws only if the data has changed, so that a selection or an open entry stays.
export function show(element, data, draw) {
  const key = JSON.stringify(data);
  if (shownKeys.get(element) !== key) element.replaceChildren(...[draw(data)].flat());
  shownKeys.set(element, key);
}

// A heading that starts with # is over figures.
export function table(headings, rows) {
  const heading = (text) => h("th", { class: text[0] === "#" && "number" }, text.replace("#", ""));
  return h("table", {}, h("thead", {}, h("tr", {}, headings.map(heading))), h("tbody", {}, rows));
}

export const pairs = (values) =>
  Object.entries(values).map(([name, value]) => [
    h("span", { class: "pair mono" }, h("i", {}, `${name}=`), JSON.stringify(value)),
    " ",
  ]);

export const whole = (number) => number.toLocaleString("en");

export function brief(number) {
  const notation = Math.abs(number) >= 1e5 ? "compact" : "standard";
  const digits = Math.abs(number) >= 100 ? { maximumFractionDigits: notation === "compact" ? 1 : 0 }
    : { maximumSignificantDigits: 3 };
  return number.toLocaleString("en", { notation, ...digits });
}

export function span(seconds) {
  if (seconds == null) return "–";
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS.at(-1);
  return `${(seconds / size).toFixed(seconds / size < 100 ? 1 : 0)} ${unit}`;
}

// The day and the time of day, in UTC.
export function moment(time) {
  const date = new Date(typeof time === "number" ? time * 1000 : NaN);
  return isNaN(date) ? ["", "–"] : date.toISOString().slice(0, -5).split("T");
}

export function plot(points, floor = Infinity) {
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  const scale = (value, low, high) => (high > low ? (100 * (value - low)) / (high - low) : 50);
  const [low, high] = [Math.min(floor, ...ys), Math.max(...ys)];
  const height = (y) => (high === floor ? 99 : 99 - 0.98 * scale(y, low, high));
  const places = xs[0] === xs.at(-1)
    ? [...ys, ...ys.slice(-1)].map((y, n) => `${(100 * n) / ys.length},${height(y)}`)
    : points.map(([x, y]) => `${scale(x, xs[0], xs.at(-1))},${height(y)}`);
  return svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { class: "area", points: ["0,100", ...places, "100,100"].join(" ") }),
    svg("polyline", { class: "trace", points: places.join(" ") }),
  );
}
