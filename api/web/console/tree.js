// The runs that a run has delegated to, and theirs in turn.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { Refusal } from "./errors.js";
import { between, cost } from "./format.js";
import { live, loaded } from "./live.js";
import { pageState } from "./page.js";
import { badge, firstOf } from "./parts.js";

/** @typedef {{run: Run, children: Branch[]}} Branch */

/**
 * @param {Branch} branch
 * @returns {boolean}
 */
const hasEnded = ({ run, children }) => run.end_time !== undefined && children.every(hasEnded);

/**
 * Returns nothing for a run that has been deleted.
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<Run | undefined>}
 */
async function getRun(id, signal) {
  try {
    return await get(path`/v1/runs/${id}`, signal);
  } catch (error) {
    if (error instanceof Refusal && error.code === "NOT_FOUND") return undefined;
    throw error;
  }
}

/**
 * Reads one run at a time, which leaves the browser's other connections free. What had ended before is not read again.
 * @param {Run} run
 * @param {Branch | undefined} before
 * @param {AbortSignal} signal
 * @returns {Promise<Branch>}
 */
async function loadBranch(run, before, signal) {
  if (!run.child_run_ids.length) return { run, children: [] };
  /** @type {ListRunsResponse} */
  const { runs } = await get(path`/v1/runs?parent_run_id=${run.id}&page_size=500`, signal);
  // A list lacks the cost and the children of a run in progress, and the children that a retry has taken over.
  const ended = new Map(runs.filter((child) => child.end_time).map((child) => [child.id, child]));
  const known = new Map(before?.children.map((child) => [child.run.id, child]));
  const children = [];
  for (const id of run.child_run_ids) {
    const old = known.get(id);
    if (old && hasEnded(old)) {
      children.push(old);
      continue;
    }
    const child = ended.get(id) ?? (await getRun(id, signal));
    if (child) children.push(await loadBranch(child, old, signal));
  }
  return { run, children };
}

/**
 * The total of a child in progress leaves out its own children in progress.
 * @param {Branch} branch
 * @returns {number}
 */
function costOf({ run, children }) {
  if (run.end_time) return run.total_usage?.cost_usd ?? 0;
  return children.reduce((sum, child) => sum + costOf(child), run.usage?.cost_usd ?? 0);
}

/**
 * @param {Branch} parent
 * @returns {import("./dom.js").Child}
 */
function childList({ run: parent, children }) {
  const { shown, more } = firstOf(`children ${parent.id}`, children, 50);
  const items = shown.map((branch) => {
    const { run } = branch;
    const link = h(
      "a",
      { href: path`#/runs/${run.id}` },
      h("span", "name clipped", run.agent),
      h("span", "clipped muted gist", run.input.slice(0, 200)),
      h("span", "meta optional", between(run.create_time, run.end_time)),
      h("span", "meta", cost(costOf(branch))),
      badge(run.state),
    );
    return h("li", { key: run.id }, link, childList(branch));
  });
  return items.length > 0 && h("ul", "", items, more && h("li", "", more));
}

/** @param {Run} run Its latest summary. */
export function runTree(run) {
  if (!run.child_run_ids.length) return undefined;
  const latest = pageState("tree's root", () => ({ run }));
  latest.run = run;
  const tree = pageState("tree", (signal) => {
    /** @type {Branch | undefined} */
    let root;
    const load = async (/** @type {AbortSignal} */ signal) => {
      root = await loadBranch(latest.run, root, signal);
      return root;
    };
    return live(signal, load, (root) => (hasEnded(root) ? Infinity : 2000));
  });
  const branches = h("div", "card", loaded(tree, childList));
  return h("section", { className: "tree", ariaLabel: "Delegated runs" }, h("h2", "", "Delegated runs"), branches);
}
