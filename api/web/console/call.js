// One tool call, from its request to its result.

import { action } from "./action.js";
import { answerForm, isPending, questionName } from "./answer.js";
import { get, path } from "./api.js";
import { argumentsView, isBrief, rawView } from "./arguments.js";
import { h } from "./dom.js";
import { count, duration, joined, when } from "./format.js";
import { pageState } from "./page.js";
import { badge, saveFile } from "./parts.js";
import { keptScroll } from "./place.js";

/**
 * @param {string} id
 * @param {string} text
 */
export const runLink = (id, text) => h("a", { href: path`#/runs/${id}` }, text);

/**
 * A whole result can be too large to lay out, so it goes to a file.
 * @param {string} runID
 * @param {ToolCall} call
 */
function saveButton(runID, call) {
  const saving = action(`save ${runID} ${call.id}`);
  const onclick = saving.handler(async (signal) => {
    const pieces = [];
    let offset = "0";
    do {
      /** @type {ReadToolResultResponse} */
      const piece = await get(path`/v1/runs/${runID}/calls/${call.id}/result?offset=${offset}`, signal);
      pieces.push(piece.result_json);
      offset = piece.next_offset;
    } while (offset !== "0");
    saveFile(`${runID}-${call.id}.json`, pieces);
  });
  const title = `The server's whole reply, ${count(call.result?.size_bytes ?? 0)} bytes`;
  return [h("button", { className: "quiet", title, onclick }, "Save result"), saving.outcome()];
}

/**
 * @param {ToolResult} result
 * @param {string} name
 */
function resultView(result, name) {
  const cut = result.truncated && h("p", "meta cut", "This is only the start. Save the result to read all of it.");
  return h("div", result.is_error ? "result error" : "result", h("pre", keptScroll(`result ${name}`), result.text), cut);
}

/** @param {ToolCall} call */
function relatives(call) {
  if (call.path.length) return call.path.map(({ run_id: id, agent }, i) => [i ? " › " : "from ", runLink(id, agent)]);
  return call.child_run_id && runLink(call.child_run_id, "Open its run");
}

/** The questions that this page has shown, by call. Their cards keep their height once they are answered. */
const askedHere = () => pageState("questions", () => /** @type {Map<string, string>} */ (new Map()));

/**
 * @param {string} runID
 * @param {ToolCall} call Whole if it is pending, never from an abridged run.
 * @param {{note?: string, closed?: string, inSession?: boolean}} more `closed` says why a call that looks pending takes no answer.
 */
export function callCard(runID, call, { note = "", closed = "", inSession = true } = {}) {
  const key = `${runID} ${call.id}`;
  if (isPending(call)) askedHere().set(key, questionName(runID, call));
  const question = askedHere().get(key);
  const answering = question === undefined ? undefined : action(question);
  const open = isPending(call) && !closed && !call.claimed && !answering?.remark;
  const settled = answering !== undefined && !open;
  const taken = isPending(call) && call.claimed && !closed;
  const shutState = answering?.remark ? "answered" : "closed";
  // Programs give results all the time, so those do not stop a page from following its end.
  const overtaken = settled && !answering.remark && !question?.includes("AWAITING_RESULT");

  const deadline = open && call.answer_deadline && `Answer by ${when(call.answer_deadline)}`;
  const took = call.duration && duration(1000 * Number.parseFloat(call.duration));
  const head = h(
    "div",
    "head",
    h("code", "name", call.name),
    badge(isPending(call) && !open && !taken ? shutState : call.state),
    h("span", "relatives", relatives(call)),
    h("span", "meta", joined(open && call.approval_reason, deadline, note, took)),
    Number(call.result?.size_bytes) > 0 && saveButton(runID, call),
  );
  const edit = call.edited_arguments_json;
  const show = (/** @type {string} */ json, /** @type {string} */ name) =>
    answering || !isBrief(json) ? argumentsView(json, name) : rawView(json);
  const shownArguments = h(
    "div",
    "arguments",
    show(call.arguments_json, key),
    edit && [h("p", "meta cut", "The approver changed the arguments to:"), show(edit, `${key} edit`)],
  );
  // The remark takes over the focus of the button that it replaces, which keeps the keyboard's place in the page.
  const onmount = (/** @type {HTMLElement} */ element) =>
    document.activeElement === document.body && answering?.remark && element.focus({ preventScroll: true });
  const remark = settled && (answering.outcome() || (taken ? "A program is carrying this out." : closed));
  return h(
    "div",
    {
      key,
      className: `call card ${open ? "pending" : ""} ${answering ? "asked" : ""} ${overtaken ? "overtaken" : ""}`,
      keepHeight: settled,
    },
    head,
    shownArguments,
    open && answerForm(runID, call, inSession),
    remark && h("p", { className: "answer muted", tabIndex: -1, onmount }, remark),
    call.result && resultView(call.result, key),
  );
}
