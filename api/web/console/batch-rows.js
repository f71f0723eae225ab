// A batch's rows: a page of them at a time, of all states or of one.

import { path, readStream } from "./api.js";
import { endedRows } from "./batch-parts.js";
import { rowDetails } from "./batch-row.js";
import { runLink } from "./call.js";
import { h } from "./dom.js";
import { draft, readDraft, writeDraft } from "./drafts.js";
import { cost, count } from "./format.js";
import { live, loaded } from "./live.js";
import { pageState } from "./page.js";
import { badge, empty, table } from "./parts.js";
import { steadyFeed } from "./steady.js";

const pageSize = 50;

/** No cell shows more characters than this, and laying out whole texts would be slow. */
const cellLength = 300;

/** Rows come whole, so a page of long ones is read again less often: at about this rate. */
const charactersPerMs = 200;

const columns = { Row: "", State: "", Input: "optional", "Answer or error": "", Cost: "optional number", Run: "optional" };

/**
 * Which rows are shown. `from` is the number of the first that may be, counting from 1.
 * @typedef {{id: string, state: string, from: number}} Selection
 */

/** @param {Selection} selection */
function address({ id, state, from }) {
  const query = new URLSearchParams();
  if (state) query.set("state", state);
  if (from > 1) query.set("from", String(from));
  return `${path`#/batches/${id}`}?${query}`;
}

/**
 * How many rows a batch has in each state that it counts, and under "" in all.
 * @param {Batch} batch
 * @returns {Record<string, string>}
 */
const countsOf = (batch) => ({
  "": batch.stored_count,
  succeeded: batch.succeeded_count,
  failed: batch.failed_count,
  cancelled: batch.cancelled_count,
  waiting: batch.waiting_count,
});

/** @param {string} state A tab's or the API's. */
const isEnding = (state) => /(succeeded|failed|cancelled)$/i.test(state);

/**
 * Reads a page of rows, and the first of the next page if there is one. The server searches until it has as many as
 * were asked for, so this asks for no more than there can be.
 * @param {Batch} batch
 * @param {Selection} selection
 * @param {AbortSignal} signal
 */
async function readRows(batch, { id, state, from }, signal) {
  const most = Number(countsOf(batch)[state] ?? Number(batch.stored_count) - endedRows(batch));
  if (most === 0) return { results: [], next: undefined };
  const query = new URLSearchParams({ first_index: String(from - 1), limit: String(Math.min(pageSize + 1, most)) });
  if (state) query.set("state", `RUN_STATE_${state.toUpperCase()}`);
  /** @type {BatchResult[]} */
  const results = [];
  for await (const messages of readStream(`${path`/v1/batches/${id}/results`}?${query}`, signal)) results.push(...messages);
  return { results: results.slice(0, pageSize), next: results[pageSize] };
}

/**
 * @param {import("./steady.js").Entry<BatchResult>} entry
 * @param {string} batchID
 */
function row({ key, item: result, gone }, batchID) {
  const name = `row ${batchID} ${result.index}`;
  const open = Boolean(readDraft(name));
  const toggle = () => writeDraft(name, open ? "" : "open");
  const onclick = (/** @type {Event} */ event) => {
    const onControl = event.target instanceof Element && event.target.closest("a, button");
    if (!onControl && getSelection()?.isCollapsed) toggle();
  };
  const doubt = result.unknown_call_count > 0 && h("span", "warning", "A tool call has an unknown outcome. ");
  const cells = [
    h(
      "td",
      "",
      h("button", { className: "quiet", ariaExpanded: String(open), onclick: toggle }, result.custom_id || `#${Number(key) + 1}`),
    ),
    h("td", "", badge(result.state)),
    h("td", "optional muted input", result.input.slice(0, cellLength)),
    h(
      "td",
      result.error ? "result-cell refusal" : "result-cell",
      h("div", "", doubt, (result.error || result.output).slice(0, cellLength)),
    ),
    h("td", "optional number", cost(result.usage?.cost_usd)),
    h("td", "optional", runLink(result.run_id, "Open")),
  ];
  return [
    h("tr", { key, className: gone ? "gone" : "", onclick }, cells),
    open && h("tr", { key: `${key} details`, className: "opened" }, h("td", { colSpan: cells.length }, rowDetails(result))),
  ];
}

/**
 * @param {Batch} batch
 * @param {Selection} selection
 */
function stateTabs(batch, selection) {
  const counts = { ...countsOf(batch), running: "", queued: "" };
  const tabs = Object.entries(counts).map(([state, rows]) => {
    const ariaCurrent = state === selection.state ? "true" : null;
    const href = address({ ...selection, state, from: 1 });
    return h("a", { href, ariaCurrent }, state || "all", rows && h("span", "meta", ` ${count(rows)}`));
  });
  return h("div", { className: "row states", role: "group", ariaLabel: "Rows by state" }, tabs);
}

/**
 * @param {Batch} batch
 * @param {Selection} selection
 * @param {BatchResult | undefined} next
 */
function rowPager(batch, selection, next) {
  const link = (/** @type {string} */ label, /** @type {number} */ from) =>
    h("a", { className: "button", href: address({ ...selection, from }) }, label);
  const wanted = draft(`go to row ${batch.id}`);
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    location.hash = address({ ...selection, from: Number(wanted.value) });
  };
  const limits = { type: "number", min: "1", max: batch.stored_count, required: true };
  const number = h("input", { ...wanted, ...limits, ariaLabel: "Row number", placeholder: "Row number" });
  const isPaged = Boolean(next) || selection.from > 1;
  return h(
    "div",
    "row pager",
    isPaged && h("form", { className: "row jump", onsubmit }, number, h("button", "", "Go")),
    selection.from > 1 && link("First", 1),
    selection.from > 1 && !selection.state && link("Previous", selection.from - pageSize),
    next && link("Next", Number(next.index) + 1),
  );
}

/**
 * The time until a page of rows is read again. Rows that have ended stay as they are until the batch's summary changes.
 * @param {string} state
 * @param {{batch: Batch, results: BatchResult[], next?: BatchResult}} page
 */
function pauseAfter(state, { batch, results, next }) {
  const isFullAndEnded = next && results.every((result) => isEnding(result.state));
  if (batch.end_time || isEnding(state) || isFullAndEnded) return Infinity;
  const characters = results.reduce((sum, { input, output, metadata_json: rest }) => sum + input.length + output.length + rest.length, 0);
  return Math.max(2000, characters / charactersPerMs);
}

/**
 * Returns the function that describes the rows that the address selects, and keeps them current from its first call.
 * @param {AbortSignal} signal
 * @param {string} id
 * @param {URLSearchParams} query
 */
export function followRows(signal, id, query) {
  const selection = { id, state: query.get("state") ?? "", from: Math.max(1, Number.parseInt(query.get("from") ?? "", 10) || 1) };
  /** What in a summary tells that the rows have changed. A retry changes the batch's end. */
  const markOf = (/** @type {Batch} */ batch) => `${batch.end_time} ${countsOf(batch)[selection.state]}`;
  /** @type {Batch} */
  let summary;
  let isReading = false;
  const load = async (/** @type {AbortSignal} */ signal) => {
    const batch = summary;
    isReading = true;
    const rows = await readRows(batch, selection, signal);
    isReading = false;
    return { batch, ...rows };
  };

  return (/** @type {Batch} */ batch) => {
    summary = batch;
    const page = pageState("rows", () => live(signal, load, (page) => pauseAfter(selection.state, page)));
    // A reading that is under way is left to end, or on a busy batch none might. One that failed is repeated anyway.
    if (page.value && !isReading && markOf(page.value.batch) !== markOf(batch)) page.refresh?.();
    const { entries, more } = steadyFeed("rows", page.value?.results ?? [], (result) => result.index);
    const nothing = `No ${selection.state} rows${selection.from > 1 ? ` from row ${count(selection.from)} on` : ""}.`;
    const rows = entries.flatMap((entry) => row(entry, id)).filter(Boolean);
    return h(
      "section",
      "rows",
      h("div", "row rows-head", stateTabs(batch, selection), more),
      loaded(page, ({ next }) => [rows.length ? table(columns, rows) : empty(nothing), rowPager(batch, selection, next)]),
    );
  };
}
