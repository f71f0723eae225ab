// Draws the bar, and the view that the address names. All state is in the address, in drafts or on the server, so any
// page can be reloaded or shared.

import { h, render } from "./dom.js";
import { stripOldAddress } from "./generation.js";
import { listWaiting, questionsOf } from "./inbox.js";
import { currentKey, forgetKey, isAskingForKey, keyEvents, keyPrompt } from "./key.js";
import { live, staleNotice } from "./live.js";
import { beginVisit, paintWith, redrawNow } from "./page.js";
import { empty } from "./parts.js";
import { enterPlace, keepingPlace, savePlace } from "./place.js";
import { lacksWorkers, watchWorkers } from "./progress.js";
import { resolve, sections } from "./routes.js";
import { anchoringPointer, guardingButtons } from "./steady.js";

let route = resolve(location.hash);

/** @type {() => import("./dom.js").Child} */
let drawView = () => undefined;

/** @type {import("./live.js").Live<ListRunsResponse>} */
let waiting = {};

/** The count floats beside its link, so that it moves no other. */
function waitingCount() {
  const questions = waiting.value?.runs.flatMap(questionsOf).length ?? 0;
  const more = questions > 99 || waiting.value?.next_page_token;
  return h("span", { id: "waiting", className: "count" }, questions > 0 && `${Math.min(questions, 99)}${more ? "+" : ""}`);
}

/** @param {(typeof sections)[number]} section */
function link(section) {
  const properties = { href: `#/${section.name}`, ariaCurrent: section === route.section ? "page" : null };
  return !section.unlisted && h("a", properties, section.label, section.name === "inbox" && waitingCount());
}

function drawPage() {
  const logo = h("img", { src: "/console/icon.svg", alt: "", width: 22, height: 22 });
  const bar = h(
    "header",
    "bar",
    h("a", { className: "brand", href: "#/" }, logo, h("span", "", "Runnel")),
    h("nav", { ariaLabel: "Sections" }, sections.map(link)),
    currentKey().key && h("button", { id: "forget", onclick: forgetKey }, "Forget key"),
    h("a", { className: "button primary", href: "#/new" }, "New run"),
  );
  // The key leaves the query out, so that a filter keeps the focus when it changes the address.
  const view = h("div", { key: `${route.section?.name}/${route.id}` }, drawView());
  const notice = staleNotice(lacksWorkers() && "No worker is running.");
  render(document.body, bar, h("main", { id: "view", tabIndex: -1 }, view), notice, keyPrompt());
}

function visit() {
  const signal = beginVisit();
  stripOldAddress();
  route = resolve(location.hash);
  if (isAskingForKey()) drawView = () => undefined;
  else drawView = route.view?.({ id: route.id, query: route.query, signal }) ?? (() => empty("There is no page at this address."));
  document.title = isAskingForKey() || !route.section ? "Runnel" : `${route.id || route.section.label} · Runnel`;
  enterPlace();
  drawPage(); // a new page has nothing to hold still
  redrawNow();
  const focused = document.activeElement;
  if (!focused?.closest("main, dialog")) document.getElementById("view")?.focus({ preventScroll: true });
}

function start() {
  waiting = isAskingForKey() ? {} : live(currentKey().signal, listWaiting, 3000);
  if (!isAskingForKey()) watchWorkers(currentKey().signal);
  visit();
}

paintWith(() => guardingButtons(() => keepingPlace(() => anchoringPointer(drawPage))));
keyEvents.addEventListener("change", start);
addEventListener("hashchange", () => {
  savePlace();
  visit();
});
// A page that the browser has kept in memory may be from before the key was dropped.
addEventListener("pageshow", (event) => event.persisted && location.reload());
start();
