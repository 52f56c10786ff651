// Signs in, switches tabs, and asks the run for its figures each second while the page is seen.

import { call, hasToken, setToken } from "./api.js";
import { showRecent, showStatus } from "./overview.js";
import { $ } from "./parts.js";
import { showScenarios } from "./scenarios.js";
import { showState } from "./state.js";

const TABS = { overview: () => {}, state: showState, scenarios: showScenarios, errors: () => {} };
let tab, timer;

function connection(words, tone) {
  Object.assign($("#connection"), { textContent: words, className: tone });
  $("main").classList.toggle("lost", tone === "bad");
}

function signedIn(is, problem = "") {
  [$("main").hidden, $("nav").hidden, $("#sign-in").hidden] = [!is, !is, is];
  $("#sign-in .problem").textContent = problem;
  if (!is) connection("", "");
}

async function refresh() {
  clearTimeout(timer);
  if (!hasToken()) return signedIn(false);
  if (document.hidden) return;
  try {
    const run = await call("GET", ["status"]);
    signedIn(true);
    connection(run.stale ? "Waiting for the run" : "Live", run.stale ? "warn" : "good");
    showStatus(run);
    showRecent(await call("GET", ["recent"], { refresh: false }));
    if (!run.stale) await TABS[tab](run);
  } catch (error) {
    if (error.status === 401) return signedIn(false, "That is not the token of this run.");
    connection("Not connected", "bad");
    console.error(error);
  } finally {
    clearTimeout(timer);
    if ($("#sign-in").hidden) timer = setTimeout(refresh, 1000);
  }
}

function navigate() {
  if (location.hash.startsWith("#token=")) {
    setToken(decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", "#overview");
  }
  tab = Object.keys(TABS).find((name) => location.hash === `#${name}`) ?? "overview";
  for (const each of document.querySelectorAll("section")) each.hidden = each.dataset.tab !== tab;
  for (const link of document.querySelectorAll("nav a")) {
    if (link.hash === `#${tab}`) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  refresh();
}

$("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(event.target.elements.token.value.trim());
  event.target.reset();
  refresh();
});
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", refresh);
navigate();
