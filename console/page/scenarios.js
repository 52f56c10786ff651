// Each scenario's instances, with a form that creates or edits one.

import { call } from "./api.js";
import { $, badge, empty, h, pairs, show, table, whole } from "./parts.js";

const cards = new Map();

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function asValue(text, usual) {
  try {
    return typeof usual === "string" ? text : JSON.parse(text);
  } catch {
    return text;
  }
}

function makeCard({ name, context, params: defaults }) {
  const list = h("div", { class: "scroll" });
  const problem = h("p", { class: "problem", role: "alert" });
  const instance = h("input", { required: "" });
  const inputs = Object.keys(defaults).map((param) => [param, h("input", {})]);
  const submit = h("button", { class: "primary" });
  const cancel = h("button", { type: "button", click: () => load(null) }, "Cancel");
  let shownValues;

  function load(edited) {
    shownValues = edited?.params ?? defaults;
    [instance.value, instance.disabled, cancel.hidden] = [edited?.name ?? "", !!edited, !edited];
    for (const [param, input] of inputs) input.value = asText(shownValues[param]);
    submit.textContent = edited ? "Save" : "Create";
  }

  async function command(method, target, body) {
    try {
      await call(method, ["scenarios", name, "instances", target], { context }, body);
      problem.textContent = "";
      load(null);
      await showScenarios();
    } catch (error) {
      problem.textContent = error.message;
    }
  }

  function save(event) {
    event.preventDefault();
    const edited = inputs.filter(([param, input]) => input.value !== asText(shownValues[param]));
    const params = edited.map(([param, input]) => [param, asValue(input.value, defaults[param])]);
    command(instance.disabled ? "PATCH" : "POST", instance.value, { params: Object.fromEntries(params) });
  }

  const remove = (each) => confirm(`Delete the instance ${each.name}?`) && command("DELETE", each.name);
  const row = (each) => h(
    "tr",
    {},
    h("td", {}, h("b", {}, each.name)),
    h("td", {}, badge(each.state)),
    h("td", {}, pairs(each.params)),
    h("td", { class: "wide" }, pairs(each.outputs)),
    h("td", {}, h("button", { click: () => load(each) }, "Edit"), h("button", { click: () => remove(each) }, "Delete")),
  );
  const about = h("small", {});
  const form = h(
    "form",
    { class: "fields", submit: save },
    h("label", {}, "Instance", instance),
    inputs.map(([param, input]) => h("label", {}, param, input)),
    submit,
    cancel,
  );
  load(null);
  return {
    element: h("div", { class: "card" }, h("h2", {}, name, about), list, form, problem),
    update({ count, instances }) {
      const part = count > instances.length ? `, of which these are ${instances.length}` : "";
      about.textContent = `in ${context} · ${whole(count)} running${part}`;
      show(list, instances, () => instances.length
        ? table(["Instance", "State", "Parameters", "Outputs", ""], instances.map(row))
        : empty("No instance is running."));
    },
  };
}

export async function showScenarios() {
  const scenarios = await call("GET", ["scenarios"]);
  const keys = scenarios.map(({ name, context, params }) => JSON.stringify([name, context, params]));
  scenarios.forEach((each, n) => {
    if (!cards.has(keys[n])) cards.set(keys[n], makeCard(each));
    cards.get(keys[n]).update(each);
  });
  show($("#scenario-list"), keys, () => keys.length ? keys.map((key) => cards.get(key).element)
    : h("div", { class: "card" }, empty("The app has no scenario.")));
}
