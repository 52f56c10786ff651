// Looks up sessions, and rows of the MemoryStore.

import { call } from "./api.js";
import { $, badge, empty, h, pairs, show, table } from "./parts.js";

function offer(select, choices) {
  const chosen = select.value;
  show(select, choices, () => choices.map(([value, text]) =>
    h("option", { value, selected: value === chosen && "" }, text)));
}

export async function showState(run) {
  const monitors = run.contexts.flatMap((context) => context.monitors.map((each) => ({ ...each, context })));
  monitors.sort((left, right) => (right.kind === "session") - (left.kind === "session"));
  offer($("#find-session select"), monitors.map(({ name, context }) =>
    [JSON.stringify([name, context.name]), `${name} in ${context.name}`]));
  const tables = await call("GET", ["store"]).catch(() => null);
  $("#find-rows").hidden = !tables?.length;
  offer($("#find-rows select"), (tables ?? []).map((name) => [name, name]));
  show($("#no-store"), tables && tables.length > 0, (hasRows) =>
    hasRows ? [] : empty(tables ? "The store has no rows." : "The app has no MemoryStore."));
}

function instance({ key, state, listeners }) {
  const event = ({ type, ...fields }) => h("div", {}, badge(String(type)), " ", pairs(fields));
  return h(
    "div",
    { class: "instance" },
    h("h3", {}, key == null ? "Instance" : `Session ${JSON.stringify(key)}`),
    h("div", {}, pairs(state)),
    listeners.map(({ action, partial_matches }) => [
      h("div", { class: "quiet" }, `Listening for ${action}${partial_matches.length ? ", after" : ""}`),
      partial_matches.map((events) => h("pre", {}, events.map(event))),
    ]),
  );
}

function onSubmit(form, results, find) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(form));
    const found = await find(fields).catch((error) => h("p", { class: "problem" }, error.message));
    results.replaceChildren(...[found].flat());
  });
}

onSubmit($("#find-session"), $("#instances"), async ({ monitor, key }) => {
  const [name, context] = JSON.parse(monitor);
  const found = await call("GET", ["monitors", name, "instances"], { context, key });
  return found.length ? found.map(instance) : empty(key ? "No session has that key." : "There is none.");
});

onSubmit($("#find-rows"), $("#rows"), async ({ table: name, prefix }) => {
  const found = await call("GET", ["store", name], { prefix });
  const row = ({ key, value }) =>
    h("tr", {}, h("td", { class: "mono" }, key), h("td", { class: "mono wide" }, JSON.stringify(value)));
  return found.length ? table(["Key", "Value"], found.map(row)) : empty("No row has such a key.");
});
