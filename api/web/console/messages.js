// Draws one turn of a conversation.

import { action } from "./action.js";
import { path, send } from "./api.js";
import { attachmentList } from "./attachments.js";
import { runBudgetForm } from "./budget.js";
import { runLink } from "./call.js";
import { submitOnEnter } from "./composer.js";
import { h } from "./dom.js";
import { draft, dropDrafts, readDraft, writeDraft } from "./drafts.js";
import { count, when } from "./format.js";
import { Markdown } from "./markdown.js";
import { callsView } from "./message-calls.js";
import { pageState } from "./page.js";
import { holdUp } from "./progress.js";
import { redo, retry } from "./redo.js";
import { isFromUser } from "./turn.js";

/** @typedef {import("./turn.js").Turn} Turn */

/** How many more imported messages a click shows. */
const unfoldStep = 100;

/**
 * @param {string} sessionID
 * @param {Turn} turn
 * @param {Message} message
 * @param {string} name The start of its drafts' names.
 */
function editForm(sessionID, turn, message, name) {
  const text = draft(`${name}text`, message.text);
  const saving = action(name);
  const position = turn.questions.indexOf(message); // a listing can replace the message before this form is drawn again
  const onsubmit = saving.handler(async (signal) => {
    if (!text.value.trim()) throw new Error("Write a message first.");
    const texts = turn.questions.map((question, i) => (i === position ? text.value : question.text));
    if (await redo(sessionID, turn, texts, signal)) dropDrafts(name);
  });
  const close = () => dropDrafts(name);
  const onkeydown = (/** @type {KeyboardEvent} */ event) => (event.key === "Escape" && !event.isComposing ? close() : submitOnEnter(event));
  const onmount = (/** @type {HTMLElement} */ element) => element.focus();
  const buttons = h(
    "div",
    "row end",
    h("button", { type: "button", onclick: close }, "Cancel"),
    saving.button("Send edit", undefined, "primary"),
  );
  return h(
    "form",
    { className: "composer card", onsubmit },
    h("textarea", { ...text, ariaLabel: "Edited message", onkeydown, onmount }),
    h("div", "row controls", saving.outcome() || h("span", "meta", "This starts a branch, and keeps the original."), buttons),
  );
}

/**
 * @param {string} sessionID
 * @param {Turn} turn
 * @param {Message} message
 * @param {number} index Among the user's messages.
 */
function question(sessionID, turn, message, index) {
  const name = `edit ${sessionID} ${turn.id} ${index} `;
  const editable = turn.ended && !message.imported;
  const editing = editable && readDraft(`${name}open`);
  const under = h(
    "div",
    "row under",
    h("span", "meta", message.pending ? "The agent gets this with its next step" : when(message.create_time)),
    editable && h("button", { className: "quiet", onclick: () => writeDraft(`${name}open`, "open") }, "Edit"),
  );
  return h(
    "div",
    { key: `question ${index}`, className: `question ${message.pending ? "unread" : ""}`, role: "group", ariaLabel: "User" },
    attachmentList(turn.id, message.attachments),
    editing ? editForm(sessionID, turn, message, name) : [h("p", "bubble", message.text), under],
  );
}

/**
 * @param {Turn} turn
 * @param {Message | undefined} message Without one, only the cards of calls that are no longer listed are left.
 * @param {number} index Among the model's messages.
 * @param {() => Markdown} answer
 */
function reply(turn, message, index, answer = () => turn.answer(index)) {
  const calls = callsView(turn.id, message?.tool_calls ?? [], index);
  if (!message && !calls) return undefined;
  return h(
    "div",
    { key: `reply ${index}`, className: "reply", role: "group", ariaLabel: "Agent" },
    message?.text && answer().draw(),
    calls,
    message?.abridged && h("p", "meta", "Some of this is cut short. ", runLink(turn.id, "The run has all of it.")),
  );
}

/**
 * The imported messages that are shown only on request. Their indexes count back from -1.
 * @param {string} sessionID
 * @param {Turn} turn
 */
function foldedView(sessionID, turn) {
  const name = `unfolded ${turn.id}`;
  const hidden = Math.max(0, turn.folded.length - Number(readDraft(name) ?? 0));
  const shown = turn.folded.slice(hidden).map((message, i, all) => {
    const index = i - all.length;
    const parse = () => {
      const answer = new Markdown();
      answer.set(message.text, true);
      return answer;
    };
    if (isFromUser(message)) return question(sessionID, turn, message, index);
    return reply(turn, message, index, () => pageState(`imported ${turn.id} ${index}`, parse));
  });
  const onclick = () => writeDraft(name, String(shown.length + unfoldStep));
  const label = `Show earlier imported messages (${count(hidden)})`;
  return [hidden > 0 && h("div", "row earlier", h("button", { className: "small", onclick }, label)), shown];
}

/**
 * What a turn that has not ended is doing.
 * @param {Turn} turn
 * @param {boolean} isActive
 */
function progress({ id, run, state }, isActive) {
  const cancelling = action(`cancel ${id}`);
  const cancel = () => send("POST", path`/v1/runs/${id}:cancel`);
  const working = h("p", { className: "working", role: "status", ariaLabel: "The agent is working" }, h("i"), h("i"), h("i"));
  return h(
    "div",
    { key: "progress", className: "stack" },
    run?.wait_reason === "WAIT_REASON_BUDGET" && h("div", "card pending", runBudgetForm(run)),
    run ? holdUp(run) : h("p", "hold-up", "Queued behind the turns above."),
    state === "RUN_STATE_RUNNING" && working,
    !isActive && h("div", "row under", cancelling.button("Cancel this turn", cancel, "quiet"), cancelling.outcome()),
  );
}

/**
 * How a turn has ended, and what can be done about it.
 * @param {string} sessionID
 * @param {Turn} turn
 */
function ending(sessionID, turn) {
  const again = action(`again ${turn.id}`);
  const texts = turn.questions.map((message) => message.text);
  const regenerate = again.button("Regenerate", (signal) => redo(sessionID, turn, texts, signal), "quiet");
  const answer = turn.messages.findLast((message) => !isFromUser(message) && !message.imported)?.text;
  const copy = () => navigator.clipboard.writeText(answer ?? "").then(() => "Copied.");
  const error = turn.messages.at(-1)?.run_error;
  const failure =
    turn.state === "RUN_STATE_FAILED" &&
    h(
      "div",
      "problem row",
      h("p", "", h("strong", "", "This turn failed. "), error),
      again.button("Retry", (signal) => retry(sessionID, turn, signal)),
    );
  const links = h(
    "div",
    "row under",
    turn.state === "RUN_STATE_CANCELLED" && h("strong", { className: "meta", title: error }, "Stopped"),
    answer && isSecureContext && again.button("Copy", copy, "quiet"),
    regenerate,
    runLink(turn.id, "Details"),
    again.outcome(),
  );
  return h("div", { key: "ending" }, failure, links);
}

/**
 * @param {import("./transcript.js").Transcript} transcript
 * @param {Turn} turn
 */
export function turnView(transcript, turn) {
  const { id } = transcript;
  let questions = 0;
  let replies = 0;
  const messages = turn.messages.map((message) =>
    isFromUser(message) ? question(id, turn, message, questions++) : reply(turn, message, replies++),
  );
  messages.push(reply(turn, undefined, replies));
  const last = turn.ended ? ending(id, turn) : progress(turn, turn === transcript.active);
  return h("article", { key: turn.id, className: "chat-turn" }, foldedView(id, turn), messages, last);
}
