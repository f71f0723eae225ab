// What a model was sent at one step of a run.

import { get, path } from "./api.js";
import { argumentsView, isBrief, rawView } from "./arguments.js";
import { h } from "./dom.js";
import { Refusal } from "./errors.js";
import { bytes, count, joined } from "./format.js";
import { lazyDisclosure } from "./lazy.js";
import { live, loaded } from "./live.js";
import { pageState, redraw } from "./page.js";
import { disclosure, firstOf, saveFile } from "./parts.js";
import { readPrompt } from "./prompt.js";

/** Laying out text is slow, so only this many characters are shown until someone asks for the rest. */
const previewLength = 4000;

class NoRequest extends Error {}

/**
 * @param {string} runID
 * @param {number} step
 * @param {AbortSignal} signal
 */
async function loadRequest(runID, step, signal) {
  const pieces = [];
  for (let offset = "0"; ; ) {
    /** @type {GetModelRequestResponse} */
    const piece = await get(path`/v1/runs/${runID}/steps/${String(step)}/request?offset=${offset}`, signal).catch((error) => {
      throw error instanceof Refusal && error.reason === "PAST_END" ? new NoRequest("The run made no request to a model here.") : error;
    });
    pieces.push(piece.body_json);
    offset = piece.next_offset;
    if (offset !== "0") continue;
    const body = pieces.join("");
    return { step, body, size: new Blob(pieces).size, model: piece.model, changed: piece.session_changed, ...readPrompt(body) };
  }
}

/**
 * A run can end with no request unanswered, and then its last is that of the step before.
 * @type {typeof loadRequest}
 */
async function loadLastRequest(runID, step, signal) {
  try {
    return await loadRequest(runID, step, signal);
  } catch (error) {
    if (error instanceof NoRequest && step > 1) return loadRequest(runID, step - 1, signal);
    throw error;
  }
}

/**
 * @param {string} text
 * @param {string} name Unique in the page.
 */
function longText(text, name, className = "text") {
  const state = pageState(`text ${name}`, () => ({ whole: false }));
  const onclick = () => {
    state.whole = true;
    redraw();
  };
  if (state.whole || text.length <= previewLength) return h("p", className, text);
  const button = h("button", { className: "quiet", onclick }, `Show all ${count(text.length)} characters`);
  return [h("p", className, `${text.slice(0, previewLength)}…`), button];
}

/**
 * @param {import("./prompt.js").Part} part
 * @param {string} name
 */
function partView({ label, text, json }, name) {
  const laidOut = (/** @type {string} */ json) => (isBrief(json) ? rawView(json) : argumentsView(json, name));
  const value = json && (json.length > previewLength ? longText(json, name, "text mono") : laidOut(json));
  return h("div", "", label && h("p", "meta", label), text && longText(text, name), value);
}

/**
 * @param {Awaited<ReturnType<typeof loadRequest>>} request
 * @param {string} name
 * @param {string} fileName
 */
function requestView({ body, size, model, changed, messages, tools, settings }, name, fileName) {
  const messageItem = (/** @type {number} */ i) => {
    const views = messages[i]?.parts.map((part, j) => partView(part, `${name} ${i} ${j}`));
    return h("li", { key: String(i) }, h("span", "name", messages[i]?.role), h("div", "stack", views));
  };
  // What is new at a step is at the end, so a long conversation loses its oldest messages.
  const conversation = [...messages.keys()];
  const instructions = conversation.splice(0, messages[0]?.role === "system" ? 1 : 0);
  const { shown, more } = firstOf(`${name} messages`, conversation.reverse(), 100);
  const gap = more && h("li", { key: "gap" }, h("span"), h("div", "row", h("span", "meta", "Older messages are left out."), more));
  const toolItems = () =>
    tools.map((tool, i) => disclosure(`${name} tool ${i}`, tool.name, () => argumentsView(tool.json, `${name} tool ${i}`)));
  const save = h("button", { className: "small", onclick: () => saveFile(fileName, [body]) }, "Save body");
  const difference = "The model got other messages than these: an earlier run of the session has since been deleted or retried.";
  return h(
    "div",
    "card request",
    h("div", "head", h("span", "meta", joined(model, `messages: ${count(messages.length)}`, bytes(size))), save),
    changed && h("p", "warning", difference),
    h("ol", "", instructions.map(messageItem), gap, shown.reverse().map(messageItem)),
    tools.length > 0 && disclosure(`${name} tools`, `Tools (${count(tools.length)})`, toolItems),
    disclosure(`${name} settings`, "Settings", () => argumentsView(settings, `${name} settings`)),
    disclosure(`${name} body`, "Exact body", () => longText(body, `${name} body`, "text mono body")),
  );
}

/**
 * The request is loaded while this is open. A page has at most one of these for a step.
 * @param {string} runID
 * @param {number} step From 1.
 * @param {object} options
 * @param {string} options.version It changes whenever the server may have another request for the step.
 * @param {boolean} [options.isLast] The run has ended, perhaps before this step.
 * @param {() => void} [options.onshown] Is called whenever it is drawn open, when it may change without an event of the run.
 */
export function modelRequest(runID, step, { version, isLast, onshown }) {
  const name = `request ${runID} ${isLast ? "last" : step}`;
  const load = isLast ? loadLastRequest : loadRequest;
  const start = (/** @type {AbortSignal} */ signal) => live(signal, (signal) => load(runID, step, signal), Infinity);
  const draw = (/** @type {ReturnType<typeof start>} */ request) => {
    onshown?.();
    return loaded(request, (value) => requestView(value, name, `${runID}-step-${value.step}.json`));
  };
  return h("div", "sent", lazyDisclosure(name, isLast ? "The last request" : "What the model was sent", start, draw, version));
}
