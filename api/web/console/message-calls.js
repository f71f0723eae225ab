// The tool calls of one message in a conversation.

import { isPending } from "./answer.js";
import { callCard } from "./call.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { pageState } from "./page.js";
import { badge, disclosure } from "./parts.js";
import { steadyQueue } from "./steady.js";

/** More calls than this in one message are folded into one line. */
const maxCallLines = 6;

/**
 * @param {string} runID
 * @param {ToolCall} call
 * @param {string} name A draft's.
 */
function line(runID, call, name) {
  const shortArguments = h("span", "meta clipped", (call.edited_arguments_json || call.arguments_json).slice(0, 200));
  return disclosure(name, [h("code", "", call.name), shortArguments, badge(call.state)], () => callCard(runID, call));
}

/**
 * @param {string} runID
 * @param {import("./steady.js").Entry<ToolCall>} entry
 */
function card(runID, { item: call, gone }) {
  if (!gone) return callCard(runID, call, { note: call.resolved_by && `answered by ${call.resolved_by}` });
  const state = isPending(call) || call.result ? call.state : "closed";
  return callCard(runID, { ...call, state }, { closed: "This was answered, or its run has ended." });
}

/**
 * A call that has asked keeps its card, so that nothing moves when it is answered. That holds too for the calls of
 * descendants and of a chain's tasks, which are listed only for a while.
 * @param {string} runID
 * @param {ToolCall[]} calls
 * @param {number} index The message's, among the model's. Imported calls need not have IDs of their own.
 */
export function callsView(runID, calls, index) {
  const name = `calls ${runID} ${index} `;
  const asked = pageState(`asked ${name}`, () => new Set());
  for (const call of calls.filter(isPending)) asked.add(call.id);
  const hasAsked = (/** @type {ToolCall} */ call) => asked.has(call.id);
  const { entries } = steadyQueue(name, calls.filter(hasAsked), (call) => call.id);
  if (!calls.length && !entries.length) return undefined;

  const own = calls.filter((call) => !call.path.length);
  const lines = () => own.map((call, i) => !hasAsked(call) && line(runID, call, name + i));
  const rest = own.length > maxCallLines ? disclosure(`${name}all`, `${count(own.length)} tool calls`, lines) : lines();
  const cards = entries.map((entry) => card(runID, entry));
  return h("div", "calls", rest, cards);
}
