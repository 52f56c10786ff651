// What follows the run by itself: the figures, the plots, the output and the errors.

import { drawGraph } from "./graph.js";
import { $, badge, brief, empty, h, moment, pairs, plot, show, span, table, whole } from "./parts.js";

const HISTORY = 60;
const history = { events: [], emitted: [] };
let counters = new Map();

// Gives a function from a counter's name and value to its rate since the last status.
function ratesAt(now) {
  const before = counters;
  counters = new Map();
  return (name, count) => {
    counters.set(name, [now, count]);
    const [then, was] = before.get(name) ?? [now, count];
    return now > then ? Math.max(0, count - was) / (now - then) : 0;
  };
}

function tile(label, value, detail, extra = {}) {
  return h(
    "div",
    { class: "card tile" },
    h("div", { class: "label" }, label),
    h("div", { class: `value ${extra.tone ?? ""}` }, value),
    h("div", { class: "detail", title: detail }, detail),
    extra.points?.length > 2 && plot(extra.points.slice(1), 0),
  );
}

function tiles(run, rate) {
  const flow = (label, name) => {
    const perSecond = rate(name, run[name]);
    history[name] = [...history[name], [run.now, perSecond]].slice(-HISTORY);
    return tile(label, `${brief(perSecond)}/s`, `${whole(run[name])} in all`, { points: history[name] });
  };
  const monitors = run.contexts.flatMap((each) => each.monitors);
  const partial = monitors.reduce((sum, each) => sum + each.partial_matches, 0);
  const oldest = Math.max(0, ...monitors.map((each) => each.oldest_seconds ?? 0));
  const holder = run.clock_held_by && `held by ${run.clock_held_by}`;
  const lag = run.clock == null ? "not started" : `${span(run.clock_lag_seconds)} behind`;
  const waiting = run.persistent ? `${brief(run.outbox_bytes)} bytes of output wait` : "no state is kept";
  return [
    flow("Events in", "events"),
    flow("Emitted", "emitted"),
    tile(`Clock ${moment(run.clock)[0]}`, moment(run.clock)[1], [lag, holder].filter(Boolean).join(" · ")),
    tile("Partial matches", brief(partial), oldest ? `the oldest is ${span(oldest)} old` : "–"),
    tile("Errors", brief(run.errors), `${whole(run.late)} late events`, { tone: run.errors ? "bad" : "" }),
    tile("Snapshot age", span(run.snapshot_age_seconds), waiting),
  ];
}

function notes(run) {
  return [
    ...(run.clock_held_because ? [`The clock is held by ${run.clock_held_by}: ${run.clock_held_because}.`] : []),
    ...(run.held_events ? [`${whole(run.held_events)} events are held back for earlier ones.`] : []),
    ...Object.entries(run.ignored).map(([type, n]) => `Nothing listened for ${whole(n)} of the type ${type}.`),
    ...run.changes.map((change) => `Changed at run time: ${change}.`),
  ];
}

function figures(each, running, mark) {
  const partial = mark + whole(each.partial_matches);
  const cells = [whole(running), whole(each.events), whole(each.matches), partial];
  cells.push(span(each.oldest_seconds), whole(each.errors), span(each.seconds));
  return cells.map((text, n) => h("td", { class: n === 5 && each.errors ? "number bad" : "number" }, text));
}

function monitorTable(contexts) {
  const rows = contexts.flatMap((context) => context.monitors.flatMap((each) => {
    const mark = each.estimated ? "≈ " : "";
    const name = h("td", {}, h("b", {}, each.name), each.kind !== "monitor" && badge(each.kind));
    const about = [h("td", {}, context.name), h("td", { class: "wide" }, pairs(each.params))];
    return [
      h("tr", {}, name, about, figures(each, each.instances, mark)),
      each.listeners.map((own) => h(
        "tr",
        { class: "listener" },
        h("td", { class: "mono", title: own.place }, own.name),
        h("td", {}),
        h("td", { class: "wide" }, `on ${own.types.join(", ") || "time"}`),
        figures(own, own.listening, mark),
      )),
    ];
  }));
  const headings = ["#Running", "#Events", "#Matches", "#Partial", "#Oldest", "#Errors", "#CPU"];
  return rows.length ? table(["Name", "Context", "Parameters", ...headings], rows)
    : empty("No monitor is running. Add one with: correlator inject FILE.py");
}

export function showStatus(run) {
  const rate = ratesAt(run.now);
  $("#app").textContent = run.app;
  $("#tiles").replaceChildren(...tiles(run, rate));
  $("#graph").replaceChildren(...[drawGraph(run, rate)].flat());
  show($("#notes"), notes(run), (lines) => lines.map((line) => h("li", {}, line)));
  show($("#monitors"), run.contexts.map(({ name, monitors }) => ({ name, monitors })), monitorTable);
  $("#error-count").textContent = brief(run.errors);
  $("#error-count").hidden = !run.errors;
}

function figure({ name, labels, points }) {
  const values = points.map(([, value]) => value);
  const about = Object.entries(labels).map((pair) => pair.join("=")).join(" ");
  return h(
    "figure",
    {},
    h("figcaption", {}, h("span", { title: about }, name, " ", h("small", {}, about)), h("b", {}, brief(values.at(-1)))),
    plot(points),
    h(
      "div",
      { class: "range" },
      h("span", {}, `${moment(points[0][0])[1]} – ${moment(points.at(-1)[0])[1]}`),
      h("span", {}, `${brief(Math.min(...values))} to ${brief(Math.max(...values))}`),
    ),
  );
}

function outputRow({ channel, event: { type, time, ...fields } }) {
  return h(
    "tr",
    {},
    h("td", { class: "mono quiet" }, moment(time)[1]),
    h("td", {}, badge(String(type)), channel && h("small", {}, ` ${channel}`)),
    h("td", { class: "wide" }, pairs(fields)),
  );
}

function errorEntry(entry, isOpen) {
  const place = [entry.context, entry.monitor, [entry.file, entry.line].filter(Boolean).join(":")];
  const event = entry.event && JSON.stringify(entry.event);
  const key = JSON.stringify(entry);
  return h(
    "details",
    { "data-key": key, open: isOpen(key) && "" },
    h(
      "summary",
      {},
      h("span", { class: "mono quiet" }, moment(entry.time).join(" ")),
      h("span", { class: "bad" }, entry.cause),
      h("span", { class: "quiet" }, place.filter(Boolean).join(" · ")),
    ),
    [entry.text, event, entry.traceback].filter(Boolean).map((text) => h("pre", {}, text)),
  );
}

export function showRecent({ metrics, output, errors }) {
  show($("#plots"), metrics, () => metrics.length ? metrics.map(figure)
    : empty("What a monitor gives to self.publish() is plotted here."));
  if (!$("#pause").hasAttribute("aria-pressed")) {
    show($("#output"), output, () => output.length
      ? table(["Time", "Type", "Fields"], output.map(outputRow).reverse())
      : empty("Nothing has been emitted yet."));
  }
  const open = [...document.querySelectorAll("details[open]")].map((each) => each.dataset.key);
  show($("#error-list"), errors, () => errors.length
    ? errors.map((each) => errorEntry(each, (key) => open.includes(key))).reverse()
    : empty("There has been no error."));
}

$("#pause").addEventListener("click", ({ target }) => {
  const pauses = !target.hasAttribute("aria-pressed");
  target.textContent = pauses ? "Resume" : "Pause";
  if (pauses) target.setAttribute("aria-pressed", "true");
  else target.removeAttribute("aria-pressed");
});
