import { budgetForm, isPending } from "./answer.js";
import { get, listRuns, path, poll } from "./api.js";
import { CallCard } from "./call.js";
import { fill, h, keyed, problem } from "./dom.js";
import { joined, when } from "./format.js";
import { pager } from "./pager.js";

/**
 * @param {AbortSignal} signal
 * @param {string | null} [token]
 */
export function listWaiting(signal, token) {
  return listRuns(new URLSearchParams({ state: "RUN_STATE_WAITING", page_token: token ?? "" }), signal);
}

/**
 * @param {Run} run
 * @returns {HTMLElement[]}
 */
function questions(run) {
  if (run.wait_reason === "WAIT_REASON_BUDGET") {
    return [h("div", "card pending", budgetForm(path`/v1/runs/${run.id}`, run.monthly_budget))];
  }
  // Nobody should approve what they cannot read in full. A run can be abridged, but its events never are.
  if (run.abridged) {
    const link = h("a", { className: "button", href: path`#/runs/${run.id}` }, "Review in the run");
    return [h("div", "card pending", h("div", "answer row", link, "It is too long to show here in full."))];
  }
  return run.tool_calls.filter(isPending).map((call) => {
    const card = new CallCard(run.id, call.id, call.name);
    card.show(call);
    return card.element;
  });
}

/** @param {Run} run */
function entry(run) {
  const link = h("a", { id: `run-${run.id}`, className: "name", href: path`#/runs/${run.id}` }, run.agent);
  const head = h("div", "head", link, h("span", "meta", joined(run.user, run.session_id, when(run.create_time))));
  return h("section", "waiting-run stack", h("div", "", head, h("p", "muted clipped", run.input)), ...questions(run));
}

/** @type {import("./main.js").View} */
export async function inboxView(page, { query, signal }) {
  const failure = problem();
  const list = h("div");
  const show = keyed(list, entry, (run) => `${run.id} ${run.last_sequence}`);
  const pages = pager("inbox", query);
  fill(page, h("div", "title", h("h1", "", "Inbox")), failure, list, pages.element);
  /** @type {Map<string, Run>} */
  const waiting = new Map();
  await poll(signal, failure, async () => {
    const { runs, next_page_token: token } = await listWaiting(signal, query.get("page_token"));
    for (const id of waiting.keys()) if (!runs.some((run) => run.id === id)) waiting.delete(id);
    // New entries go last, so that they cannot slide another Approve button under the pointer.
    for (const run of runs) {
      if (waiting.get(run.id)?.last_sequence === run.last_sequence) continue;
      waiting.set(run.id, run.abridged ? await get(path`/v1/runs/${run.id}`, signal) : run);
    }
    show([...waiting.values()]);
    pages.update(token, !runs.length && "Nothing is waiting for an answer.");
  });
}
