// Fills a page of runs. The server looks for about a second at a time, so a rare match can take many requests.

import { get } from "./api.js";
import { live } from "./live.js";

const usualPause = 2000;

/** A search rests this many times as long as it kept the server busy. */
const restFactor = 15;

/** What a request takes beyond this many milliseconds is a stall, and no work of the search. */
const longestLook = 2000;

/**
 * One pass through the list.
 * @typedef {object} Search
 * @property {Run[]} runs
 * @property {string} token Where it goes on. Once it is done, that is the next page's.
 * @property {number} effort The milliseconds that it has spent on looking for matches.
 * @property {number} began In milliseconds since 1970.
 * @property {boolean} done The page is full, or the list has ended.
 */

/** @param {Search} search */
export const isCostly = (search) => restFactor * search.effort > usualPause;

/**
 * Makes a search's next request.
 * @param {Search} search
 * @param {URLSearchParams} filters
 * @param {AbortSignal} signal
 * @returns {Promise<Search>}
 */
async function advance(search, filters, signal) {
  const size = Number(filters.get("page_size")) || 50;
  // The server holds its matches back while it looks for more. Asked for one, it answers as soon as it has that.
  const wanted = filters.get("search") && !search.runs.length ? 1 : size - search.runs.length;
  const query = new URLSearchParams({ ...Object.fromEntries(filters), page_token: search.token, page_size: String(wanted) });
  const asked = performance.now();
  /** @type {ListRunsResponse} */
  const { runs: found, next_page_token: token } = await get(`/v1/runs?${query}`, signal);
  const runs = [...search.runs, ...found];
  const done = !token || runs.length >= size;
  // A list that one request fills from an index is cheap, however slow the network is.
  const isScan = Boolean(filters.get("search")) || !done;
  const effort = search.effort + (isScan ? Math.min(performance.now() - asked, longestLook) : 0);
  return { runs, token, effort, began: search.began, done };
}

/**
 * Keeps a page of runs current. The first pass is shown as it goes, and each later one replaces it once it is done.
 * `firstFound` is how many runs the first has found.
 * @param {AbortSignal} signal
 * @param {URLSearchParams} filters
 */
export function searchRuns(signal, filters) {
  const begin = () => ({ runs: [], token: filters.get("page_token") ?? "", effort: 0, began: Date.now(), done: false });
  /** @type {Search} */
  let search = begin();
  let shown = search;
  let firstFound = 0;
  const load = async (/** @type {AbortSignal} */ signal) => {
    if (search.done) search = begin();
    search = await advance(search, filters, signal);
    if (!shown.done) firstFound = search.runs.length;
    if (!shown.done || search.done) shown = search;
    return { ...shown, firstFound, busy: !search.done };
  };
  const pause = () => Math.max(usualPause, restFactor * search.effort);
  return live(signal, load, () => (search.done ? pause() : 0));
}
