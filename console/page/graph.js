// The sources, contexts and sinks, left to right, with the rate on each wire.

import { brief, svg } from "./parts.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [176, 52, 128, 18];
const SIDE = 34;

function model(run) {
  const nodes = new Map();
  const wires = [];
  const add = (id, kind, name, detail) => nodes.set(id, { id, kind, name, detail, column: 0 });
  const wire = (from, to, label, count) => wires.push({ from, to, label, count: count ?? 0 });
  const readers = (channel) => run.contexts.filter((each) => each.inputs.includes(channel));

  for (const channel of new Set([...run.sources.map((s) => s.channel), ...Object.keys(run.channels)])) {
    const sources = run.sources.filter((each) => each.channel === channel);
    const name = sources.map((each) => each.name).join(", ") || "HTTP API";
    const detail = sources.length === 1 ? sources[0].place.replace(/^[^:]*\//, "") : "input";
    const hasEnded = sources.length && sources.every((each) => each.ended);
    add(`in ${channel}`, "source", name, hasEnded ? `${detail} · ended` : detail);
    for (const to of readers(channel)) wire(`in ${channel}`, `at ${to.name}`, channel, run.channels[channel]);
  }
  for (const each of run.contexts) {
    const name = each.partitions > 1 ? `${each.name} ×${each.partitions}` : each.name;
    add(`at ${each.name}`, "context", name, `${brief(each.queued_events)} queued`);
    nodes.get(`at ${each.name}`).cpu = each.cpu_seconds;
    for (const to of new Set([...each.outputs, ...Object.keys(each.sent)])) {
      const named = run.contexts.filter((other) => other.name === to && !each.outputs.includes(to));
      for (const other of named.length ? named : readers(to)) {
        wire(`at ${each.name}`, `at ${other.name}`, named.length ? "" : to, each.sent[to]);
      }
    }
    for (const [sink, count] of Object.entries(each.written)) {
      if (count) wire(`at ${each.name}`, `out ${sink}`, "", count);
    }
  }
  for (const sink of run.sinks) add(`out ${sink}`, "sink", sink, "sink");
  return { nodes, wires };
}

// A wire that would close a cycle goes back, as it does in the engine.
function arrange({ nodes, wires }) {
  const forward = [];
  const leadsTo = (from, to, seen = new Set()) =>
    from === to || (!seen.has(from) && seen.add(from) &&
      forward.some((each) => each.from === from && leadsTo(each.to, to, seen)));
  for (const each of wires) {
    each.isBack = leadsTo(each.to, each.from);
    if (!each.isBack) forward.push(each);
  }
  for (let round = 0; round < nodes.size; round++) {
    for (const { from, to } of forward) {
      nodes.get(to).column = Math.max(nodes.get(to).column, nodes.get(from).column + 1);
    }
  }
  const all = [...nodes.values()];
  const last = Math.max(...all.filter((each) => each.kind !== "sink").map((each) => each.column));
  const columns = [];
  for (const each of all) (columns[each.column = each.kind === "sink" ? last + 1 : each.column] ??= []).push(each);
  const height = Math.max(...columns.map((each) => each.length).flat()) * (HEIGHT + DOWN) - DOWN;
  columns.forEach((column) => column.forEach((each, row) => {
    each.x = 1 + each.column * (WIDTH + ACROSS);
    each.y = 1 + (height + DOWN - column.length * (HEIGHT + DOWN)) / 2 + row * (HEIGHT + DOWN);
  }));
  return { width: columns.length * (WIDTH + ACROSS) - ACROSS + 2, height: height + 2 };
}

// A wire that is not between neighbours passes below the boxes, in the lane at `lane`.
function route(from, to, lane) {
  if (lane === null) {
    const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 2, to.y + HEIGHT / 2];
    const middle = (x1 + x2) / 2;
    return [`M${x1},${y1} C${middle},${y1} ${middle},${y2} ${x2},${y2}`, middle, (y1 + y2) / 2 - 7];
  }
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT - 10, to.x - 2, to.y + HEIGHT - 10];
  const [out, back] = to.column > from.column ? [x1 + 60, x2 - 60] : [x1 - 4, x2 + 4];
  const turn = to.column > from.column ? [x1 + 24, x2 - 24] : [x1 + 30, x2 - 30];
  const path = `M${x1},${y1} C${x1 + 34},${y1} ${turn[0]},${lane} ${out},${lane} H${back}` +
    ` C${turn[1]},${lane} ${x2 - 34},${y2} ${x2},${y2}`;
  return [path, (x1 + x2) / 2, lane - 6];
}

const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

export function drawGraph(run, rate) {
  const { nodes, wires } = model(run);
  if (!nodes.size) return [];
  const size = arrange({ nodes, wires });
  let lane = size.height - 4;
  const drawn = wires.map((each) => {
    const [from, to] = [nodes.get(each.from), nodes.get(each.to)];
    const [d, x, y] = route(from, to, to.column === from.column + 1 ? null : (lane += 22));
    const perSecond = rate(JSON.stringify([each.from, each.to, each.label]), each.count);
    const kind = `wire ${perSecond > 0 ? "flowing" : ""} ${each.isBack ? "back" : ""}`;
    const words = [clipped(each.label, 10), `${brief(perSecond)}/s`].filter(Boolean).join(" · ");
    return [svg("path", { class: kind, d, "marker-end": "url(#arrow)" }), svg("text", { class: "rate", x, y }, words)];
  });
  const boxes = [...nodes.values()].map((each) => {
    const cpu = each.cpu == null ? "" : `${Math.round(100 * rate(each.id, each.cpu))}% CPU · `;
    return svg(
      "g",
      { class: `node ${each.kind}`, transform: `translate(${each.x},${each.y})` },
      svg("title", {}, `${each.name}: ${each.detail}`),
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
      svg("text", { x: 14, y: 22 }, clipped(each.name, 20)),
      svg("text", { x: 14, y: 39, class: "detail" }, clipped(cpu + each.detail, 25)),
    );
  });
  const arrow = svg(
    "marker",
    { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" },
    svg("path", { d: "M0,0 L8,4 L0,8 z" }),
  );
  const side = wires.some((each) => each.isBack) ? SIDE : 0;
  const [width, height] = [size.width + 2 * side, Math.max(size.height, lane + 8)];
  const frame = { width, height, viewBox: `${-side} 0 ${width} ${height}`, role: "img", "aria-label": "The contexts" };
  return svg("svg", frame, arrow, drawn.map(([path]) => path), drawn.map(([, text]) => text), boxes);
}
