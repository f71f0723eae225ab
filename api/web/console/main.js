// Shows the view that the address names. All state is in the address or on the server, so any
// page can be reloaded or shared.

import { poll } from "./api.js";
import { batchesView } from "./batches.js";
import { describe, fill, h } from "./dom.js";
import { inboxView, listWaiting } from "./inbox.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { startView } from "./start.js";
import { workersView } from "./workers.js";

/**
 * A view fills its page and keeps it current until the signal ends.
 * @typedef {(page: HTMLElement, route: {id: string, query: URLSearchParams, signal: AbortSignal}) => Promise<void>} View
 */

/** @type {Map<string, View>} */
const views = new Map([
  ["runs", runsView],
  ["new", startView],
  ["inbox", inboxView],
  ["batches", batchesView],
  ["workers", workersView],
]);

const main = /** @type {HTMLElement} */ (document.getElementById("view"));
let leaving = new AbortController();

async function navigate() {
  leaving.abort();
  leaving = new AbortController();
  const [, name = "runs", id = "", search = ""] = location.hash.match(/^#\/(\w+)(?:\/([\w.~-]+))?(?:\?(.*))?$/) ?? [];
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === `#/${name}` ? "page" : null;
  document.title = `${id || name} · Runnel`;

  const focused = document.activeElement?.id ?? "";
  const page = h("div");
  fill(main, page);
  scrollTo(0, 0);
  const view = id ? runView : (views.get(name) ?? runsView);
  const showing = view(page, { id, query: new URLSearchParams(search), signal: leaving.signal });
  (document.getElementById(focused) ?? main).focus({ preventScroll: true });
  await showing.catch((error) => page.prepend(h("p", { className: "problem", role: "alert" }, describe(error))));
}

addEventListener("hashchange", navigate);
navigate();

const waiting = /** @type {HTMLElement} */ (document.getElementById("waiting"));
const { signal } = new AbortController();
const countWaiting = async () => {
  const { runs, next_page_token: more } = await listWaiting(signal);
  fill(waiting, runs.length > 0 && `${runs.length}${more ? "+" : ""}`);
};
poll(signal, h("p"), countWaiting, 3000); // its failures are not shown, since each view shows its own
