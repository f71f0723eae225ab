// Everything that waits for a person. Each question is an entry of its own, which keeps its place once it is answered.

import { action } from "./action.js";
import { isPending, questionName } from "./answer.js";
import { get, listRuns, path } from "./api.js";
import { runBudgetForm } from "./budget.js";
import { callCard } from "./call.js";
import { h } from "./dom.js";
import { joined, when } from "./format.js";
import { live, loaded } from "./live.js";
import { empty, pager, title } from "./parts.js";
import { steadyQueue } from "./steady.js";

/** @typedef {{run: Run, call?: ToolCall}} Question Without a call, it asks for budget. */

/**
 * @param {AbortSignal} signal
 * @param {string | null} [token]
 */
export function listWaiting(signal, token) {
  return listRuns(new URLSearchParams({ awaiting_answer: "true", page_token: token ?? "" }), signal);
}

/**
 * @param {Run} run
 * @returns {Question[]}
 */
export function questionsOf(run) {
  if (run.wait_reason === "WAIT_REASON_BUDGET") return [{ run }];
  return run.tool_calls.filter(isPending).map((call) => ({ run, call }));
}

/**
 * Lists the waiting runs, and reads those again of which the list leaves out what an answer needs.
 * @param {string | null} token
 */
function wholeRunsLoader(token) {
  /** @type {Map<string, Run>} By what the list said of each, so that it is read again only when it changes. */
  let known = new Map();
  return async (/** @type {AbortSignal} */ signal) => {
    const page = await listWaiting(signal, token);
    const whole = async (/** @type {Run} */ run) => {
      const listed = JSON.stringify(run);
      const partial = run.abridged || run.wait_reason === "WAIT_REASON_BUDGET";
      /** @type {Run} */
      const read = known.get(listed) ?? (partial ? await get(path`/v1/runs/${run.id}`, signal) : run);
      return /** @type {const} */ ([listed, read]);
    };
    known = new Map(await Promise.all(page.runs.map(whole)));
    return { ...page, runs: [...known.values()] };
  };
}

/**
 * @param {Question} question
 * @param {boolean} gone
 */
function card({ run, call }, gone) {
  const closed = gone ? "This no longer waits: it was answered, or its run has ended." : "";
  if (call && !run.abridged) return callCard(run.id, call, { closed });
  if (gone) return h("div", "card", h("p", "answer muted", action(`budget ${path`/v1/runs/${run.id}`}`).remark || closed));
  if (!call) return h("div", "card pending", runBudgetForm(run));
  // Nobody should approve what they cannot read in full. A run can be abridged, but its events never are.
  const link = h("a", { className: "button", href: path`#/runs/${run.id}` }, "Review in the run");
  return h("div", "card pending", h("div", "answer row", link, `The call of ${call.name} is too long to show here in full.`));
}

/** @param {import("./steady.js").Entry<Question>} entry */
function entry({ key, item, gone }) {
  const { run } = item;
  const link = h("a", { className: "name", href: path`#/runs/${run.id}` }, run.agent);
  const head = h("div", "head", link, h("span", "meta", joined(run.user, run.session_id, when(run.create_time))));
  const about = h("div", "", head, h("p", "muted clipped", run.input));
  return h("section", { key, className: `waiting-run ${gone ? "answered" : ""}`, keepHeight: gone }, about, card(item, gone));
}

/** @param {Question} question */
const nameOf = ({ run, call }) => (call ? questionName(run.id, call) : `budget ${run.id}`);

/** @type {import("./routes.js").View} */
export function inboxView({ query, signal }) {
  const page = live(signal, wholeRunsLoader(query.get("page_token")));
  return () => {
    const { entries, tidy } = steadyQueue("inbox", page.value?.runs.flatMap(questionsOf) ?? [], nameOf);
    const answered = entries.filter(({ gone }) => gone).length;
    return [
      title("Inbox", answered > 0 && h("button", { className: "small more", onclick: tidy }, "Clear answered")),
      loaded(page, ({ next_page_token: token }) => [
        entries.map(entry),
        answered === entries.length && empty("Nothing is waiting for an answer."),
        pager("inbox", query, token),
      ]),
    ];
  };
}
