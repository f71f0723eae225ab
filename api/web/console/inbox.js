// Everything that waits for a person. Each question is an entry of its own, which keeps its place once it is answered.

import { isPending, questionName } from "./answer.js";
import { get, listRuns, path } from "./api.js";
import { runBudgetForm, storedRunBudget } from "./budget.js";
import { callCard } from "./call.js";
import { h } from "./dom.js";
import { isPassing, Refusal } from "./errors.js";
import { joined, when } from "./format.js";
import { live, loaded } from "./live.js";
import { empty, pager, title } from "./parts.js";
import { steadyQueue } from "./steady.js";

/** The most pages that one refresh reads. */
const maxPages = 10;

/** An inbox that is left open clears its answered entries by itself when it has more than this. */
const maxAnswered = 100;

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
  return run.tool_calls.filter((call) => isPending(call) && !call.claimed).map((call) => ({ run, call }));
}

/**
 * A run that was erased since it was listed must not take the others with it.
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<Run | undefined>}
 */
async function readRun(id, signal) {
  try {
    return await get(path`/v1/runs/${id}`, signal);
  } catch (error) {
    if (error instanceof Refusal && !isPassing(error)) return undefined;
    throw error;
  }
}

/**
 * Lists the waiting runs, and reads those again of which the list leaves out what an answer needs.
 * @param {string | null} token
 */
function wholeRunsLoader(token) {
  /** @type {Map<string, Run | undefined>} By what the list said of each, so that it is read again only when it changes. */
  let known = new Map();
  /** @type {string | undefined} The last run of the first load. */
  let oldest;
  return async (/** @type {AbortSignal} */ signal) => {
    const page = await listWaiting(signal, token);
    // Newer runs can push those that are shown onto later pages, where they must not be taken for answered.
    oldest ??= page.runs.at(-1)?.id;
    for (let pages = 1; pages < maxPages && oldest && page.next_page_token && oldest < (page.runs.at(-1)?.id ?? ""); pages++) {
      const next = await listWaiting(signal, page.next_page_token);
      Object.assign(page, { ...next, runs: [...page.runs, ...next.runs] });
    }
    const whole = async (/** @type {Run} */ run) => {
      const listed = JSON.stringify(run);
      const partial = run.abridged || run.wait_reason === "WAIT_REASON_BUDGET";
      const read = known.get(listed) ?? (partial ? await readRun(run.id, signal) : run);
      return /** @type {const} */ ([listed, read]);
    };
    known = new Map(await Promise.all(page.runs.map(whole)));
    return { ...page, runs: [...known.values()].filter((run) => run !== undefined) };
  };
}

/**
 * @param {Question} question
 * @param {string} closed Why it takes no answer here, if it does not.
 */
function card({ run, call }, closed) {
  if (call && !run.abridged) return callCard(run.id, call, { closed, inSession: run.session_id !== "" });
  if (closed) return h("div", "card", h("p", "answer muted", (!call && storedRunBudget(run)) || closed));
  if (!call) return h("div", "card pending", runBudgetForm(run));
  // Nobody should approve what they cannot read in full. A run can be abridged, but its events never are.
  const link = h("a", { className: "button", href: path`#/runs/${run.id}` }, "Review in the run");
  return h("div", "card pending", h("div", "answer row", link, `The call of ${call.name} is too long to show here in full.`));
}

/**
 * @param {import("./steady.js").Entry<Question>} entry
 * @param {ListRunsResponse} page
 */
function entry({ key, item, gone }, page) {
  const { run } = item;
  const beyond = page.next_page_token && run.id < (page.runs.at(-1)?.id ?? "");
  const closed = beyond ? "This has moved to an older page." : "This was answered, or its run has ended.";
  const link = h("a", { className: "name", href: path`#/runs/${run.id}` }, run.agent);
  const head = h("div", "head", link, h("span", "meta", joined(run.user, run.session_id, when(run.create_time))));
  const about = h("div", "", head, h("p", "muted clipped", run.input));
  const properties = { key, id: encodeURIComponent(key), className: `waiting-run ${gone ? "answered" : "landmark"}`, keepHeight: gone };
  return h("section", properties, about, card(item, gone ? closed : ""));
}

/** @param {Question} question */
const nameOf = ({ run, call }) => (call ? questionName(run.id, call) : `budget ${run.id}`);

/** @type {import("./routes.js").View} */
export function inboxView({ query, signal }) {
  const page = live(signal, wholeRunsLoader(query.get("page_token")));
  return () => {
    const { entries, tidy } = steadyQueue("inbox", page.value?.runs.flatMap(questionsOf) ?? [], nameOf);
    const answered = entries.filter(({ gone }) => gone).length;
    if (answered > maxAnswered && scrollY === 0 && !document.querySelector(".landmark:hover, .landmark:focus-within")) tidy();
    return [
      title("Inbox", answered > 0 && h("button", { className: "small more", onclick: tidy }, "Clear answered")),
      loaded(page, (value) => [
        entries.map((shown) => entry(shown, value)),
        answered === entries.length && empty("Nothing is waiting for an answer."),
        pager("inbox", query, value.next_page_token),
      ]),
    ];
  };
}
