// The runs that a run has delegated to, and theirs in turn.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { Refusal } from "./errors.js";
import { between, cost } from "./format.js";
import { live, loaded } from "./live.js";
import { pageState } from "./page.js";
import { badge, firstOf } from "./parts.js";

/** More requests at once would take the connections that the rest of the page needs. */
const concurrentReads = 3;

/** @typedef {(signal: AbortSignal) => Promise<Read[]>} Read One request. It returns those that follow from it. */

/** @param {Run} run */
const rowsOf = (run) => firstOf(`children ${run.id}`, run.child_run_ids, 50);

/** What is known of a run's descendants. It is read a little at a time, and can be drawn in between. */
class Descendants {
  /** @type {Map<string, Run>} */
  runs = new Map();
  /** @type {Set<string>} Runs in progress that are known only from a list, which lacks their cost and children. */
  #sketched = new Set();
  /** @type {Set<string>} */
  #deleted = new Set();
  /** @type {Read[]} What is left of the current pass. */
  #reads = [];

  isMidway() {
    return this.#reads.length > 0;
  }

  /**
   * Goes on with the current pass, or begins one.
   * @param {Run} root
   * @param {AbortSignal} signal
   */
  async advance(root, signal) {
    const reads = this.isMidway() ? this.#reads : [this.#list(root)];
    const following = await Promise.all(reads.slice(0, concurrentReads).map((read) => read(signal)));
    this.#reads = [...reads.slice(concurrentReads), ...following.flat()];
    return this;
  }

  /**
   * Whether a run and the rows below it are final.
   * @param {Run | undefined} run
   * @returns {boolean}
   */
  isSettled(run) {
    return run?.end_time !== undefined && this.#unsettledRows(run).length === 0;
  }

  /**
   * It is NaN while a part is unknown. The total of a run in progress leaves out its children in progress.
   * @param {string} id
   * @returns {number}
   */
  costOf(id) {
    if (this.#deleted.has(id)) return 0;
    const run = this.runs.get(id);
    if (!run || this.#sketched.has(id)) return Number.NaN;
    if (run.end_time) return run.total_usage?.cost_usd ?? 0;
    return run.child_run_ids.reduce((sum, child) => sum + this.costOf(child), run.usage?.cost_usd ?? 0);
  }

  /** @param {Run} run */
  #unsettledRows(run) {
    return rowsOf(run).shown.filter((id) => !this.#deleted.has(id) && !this.isSettled(this.runs.get(id)));
  }

  /**
   * @param {Run} parent
   * @returns {Read}
   */
  #list(parent) {
    return async (signal) => {
      /** @type {ListRunsResponse} */
      const { runs } = await get(path`/v1/runs?parent_run_id=${parent.id}&page_size=500`, signal);
      for (const run of runs) {
        if (run.end_time) this.#sketched.delete(run.id);
        else if (!this.runs.has(run.id)) this.#sketched.add(run.id);
        if (run.end_time || this.#sketched.has(run.id)) this.runs.set(run.id, run);
      }
      // The list also lacks the children that a retry has taken over.
      return this.#unsettledRows(parent).map((id) => {
        const child = this.runs.get(id);
        return child?.end_time ? this.#list(child) : this.#get(id);
      });
    };
  }

  /**
   * @param {string} id
   * @returns {Read}
   */
  #get(id) {
    return async (signal) => {
      try {
        /** @type {Run} */
        const run = await get(path`/v1/runs/${id}`, signal);
        this.runs.set(id, run);
        this.#sketched.delete(id);
        return this.#unsettledRows(run).length ? [this.#list(run)] : [];
      } catch (error) {
        if (!(error instanceof Refusal && error.code === "NOT_FOUND")) throw error;
        this.runs.delete(id);
        this.#deleted.add(id);
        return [];
      }
    };
  }
}

/**
 * @param {Run} parent
 * @param {Descendants} known
 * @param {(() => void) | undefined} onmore Is called once more rows are to be shown.
 * @returns {import("./dom.js").Child}
 */
function childList(parent, known, onmore) {
  const { shown, more } = rowsOf(parent);
  const children = shown.flatMap((id) => known.runs.get(id) ?? []);
  const items = children.map((run) => {
    const link = h(
      "a",
      { href: path`#/runs/${run.id}` },
      h("span", "name clipped", run.agent),
      h("span", "clipped muted gist", run.input.slice(0, 200)),
      h("span", "meta optional", between(run.create_time, run.end_time)),
      h("span", "meta", cost(known.costOf(run.id))),
      badge(run.state),
    );
    return h("li", { key: run.id }, link, childList(run, known, onmore));
  });
  return (items.length > 0 || more) && h("ul", "", items, more && h("li", { key: "more", onclick: onmore }, more));
}

/** @param {Run} run Its latest summary. */
export function runTree(run) {
  if (!run.child_run_ids.length) return undefined;
  const latest = pageState("tree's root", () => ({ run }));
  latest.run = run;
  const tree = pageState("tree", (signal) => {
    const known = new Descendants();
    const betweenPasses = () => (known.isSettled(latest.run) ? Infinity : 2000);
    const pause = () => (known.isMidway() ? 0 : betweenPasses());
    return live(signal, (signal) => known.advance(latest.run, signal), pause);
  });
  const branches = loaded(tree, (known) => childList(run, known, tree.refresh));
  return h("section", { className: "tree", ariaLabel: "Delegated runs" }, h("h2", "", "Delegated runs"), h("div", "card", branches));
}
