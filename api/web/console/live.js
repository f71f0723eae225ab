// Loads data and keeps it current. Whatever cannot be kept current is reported by one notice, until it recovers.

import { path, readStream } from "./api.js";
import { h } from "./dom.js";
import { explain, isPassing, Outage, Refusal } from "./errors.js";
import { clock } from "./format.js";
import { redraw } from "./page.js";

/** A load that has taken this long makes its data stale, though it may still succeed. */
const slow = 4000;

/** @typedef {{trouble: string, updated?: Date}} Freshness */

/** @type {Set<Freshness>} */
const stale = new Set();

/**
 * Sends "refresh" to have everything loaded again, "recover" when nothing is stale any more, and "contact" at each
 * answer that finds nothing stale.
 */
export const liveEvents = new EventTarget();

export const refreshAll = () => liveEvents.dispatchEvent(new Event("refresh"));

/**
 * Returns a function that reports some data as stale for a reason or, without one, as current.
 * @param {AbortSignal} signal
 */
function trackFreshness(signal) {
  /** @type {Freshness} */
  const freshness = { trouble: "" };
  signal.addEventListener("abort", () => stale.delete(freshness));
  return (trouble = "") => {
    if (signal.aborted) return;
    freshness.trouble = trouble;
    if (trouble) stale.add(freshness);
    else freshness.updated = new Date();
    if (!trouble && stale.delete(freshness) && !stale.size) liveEvents.dispatchEvent(new Event("recover"));
    if (!stale.size) liveEvents.dispatchEvent(new Event("contact"));
    redraw();
  };
}

/**
 * It floats above the page, so that it moves nothing.
 * @param {string | false} [otherwise] What to say while nothing is stale.
 */
export function staleNotice(otherwise) {
  const [first] = stale;
  const times = [...stale].flatMap(({ updated }) => (updated ? [updated.getTime()] : []));
  const age = times.length ? `This page may be out of date: last updated ${clock(Math.min(...times))}. ` : "";
  const trouble = first?.trouble ?? otherwise;
  const text = trouble && h("p", "", h("strong", "", trouble), first && ` ${age}Reconnecting…`);
  return h("div", { className: "stale", role: "status" }, text);
}

/**
 * Waits for a time or until the signal ends, and then for as long as nobody looks at the tab.
 * @param {number} ms
 * @param {AbortSignal} signal
 */
async function rest(ms, signal) {
  await new Promise((resolve) => {
    if (signal.aborted) resolve(undefined);
    if (Number.isFinite(ms)) setTimeout(resolve, ms);
    signal.addEventListener("abort", resolve, { once: true });
  });
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/**
 * @template Value
 * @typedef {object} Live
 * @property {Value} [value] The latest that was loaded. It stays during an outage.
 * @property {unknown} [refusal] Why the server will not give it, if it will not.
 * @property {() => void} [refresh] Loads it again now.
 */

/**
 * Loads something now, again at intervals and after every action, until the signal ends.
 * @template Value
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<Value>} load
 * @param {number | ((value: Value) => number)} every Milliseconds between loads. Infinity is for what does not change.
 * @returns {Live<Value>}
 */
export function live(signal, load, every = 2000) {
  /** @type {Live<Value>} */
  const data = {};
  const report = trackFreshness(signal);

  /** @param {AbortSignal} round Returns the time until the next. */
  const loadOnce = async (round) => {
    const timer = setTimeout(report, slow, "The server is slow to answer.");
    try {
      const value = await load(round);
      round.throwIfAborted();
      Object.assign(data, { value, refusal: undefined });
      report();
      return typeof every === "number" ? every : every(value);
    } catch (error) {
      if (round.aborted) return 0;
      const passing = isPassing(error);
      if (!passing) Object.assign(data, { value: undefined, refusal: error });
      report(passing ? explain(error) : "");
      return passing ? 2000 : 30_000;
    } finally {
      clearTimeout(timer);
    }
  };

  // A refresh also ends a load in flight, whose reply could be older than the action.
  let round = new AbortController();
  data.refresh = () => round.abort();
  liveEvents.addEventListener("refresh", data.refresh, { signal });
  signal.addEventListener("abort", data.refresh);
  (async () => {
    for (; !signal.aborted; round = new AbortController()) await rest(await loadOnce(round.signal), round.signal);
  })();
  return data;
}

/**
 * Draws live data, or says why it is not there.
 * @template Value
 * @param {Live<Value>} data
 * @param {(value: Value) => import("./dom.js").Child} draw
 */
export function loaded({ value, refusal }, draw) {
  if (value !== undefined) return draw(value);
  if (refusal) return h("p", { key: "refusal", className: "problem", role: "alert" }, explain(refusal));
  return h("p", { key: "loading", className: "loading" }, "Loading…");
}

/**
 * Delivers each of a run's events once and in order, however often the connection drops, and redraws the page.
 * It stops at a refusal, which the run's live summary shows.
 * @param {AbortSignal} signal
 * @param {string} id
 * @param {(event: RunEvent) => void} deliver
 * @param {number} after The sequence of the last event that is not wanted.
 */
export async function watchRun(signal, id, deliver, after = 0) {
  const report = trackFreshness(signal);
  if (document.hidden) await rest(0, signal); // a tab that opens in the background gets no visibilitychange
  for (let backoff = 250; !signal.aborted; backoff = Math.min(2 * backoff, 3000)) {
    // Browsers allow six connections to a host, so tabs in the background must not keep any open.
    const attempt = new AbortController();
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: attempt.signal });
    try {
      // Asking for the last event again makes the server answer at once, which shows that it is back.
      const url = path`/v1/runs/${id}:watch?after_sequence=${String(Math.max(0, after - 1))}`;
      for await (const messages of readStream(url, AbortSignal.any([signal, attempt.signal]))) {
        const events = /** @type {RunEvent[]} */ (messages);
        backoff = 250;
        report();
        for (const event of events.filter(({ sequence }) => Number(sequence) > after)) {
          after = Number(event.sequence);
          deliver(event);
        }
        if (events.at(-1)?.run_finished) return;
      }
      throw new Outage("The connection was lost.");
    } catch (error) {
      if (error instanceof Refusal && !isPassing(error)) return report();
      if (isPassing(error)) report(explain(error));
      else if (!signal.aborted && !attempt.signal.aborted) throw error;
    } finally {
      attempt.abort();
    }
    await rest(backoff, signal);
  }
}
