// Regenerate, edit and retry. The first two send a turn again to a fork, so the conversation as it was is kept.

import { get, newRequestID, path, send } from "./api.js";
import { readPieces } from "./attachments.js";
import { dropDrafts, readDraft, writeDraft } from "./drafts.js";
import { isTurnedDown } from "./errors.js";
import { toBase64 } from "./files.js";
import { currentKey } from "./key.js";

/** @typedef {import("./turn.js").Turn} Turn */

const unsentStates = ["TOOL_CALL_STATE_DENIED", "TOOL_CALL_STATE_CANCELLED"];

/** @param {Turn} turn */
function mayRepeatCalls(turn) {
  const calls = turn.messages.flatMap((message) => (message.imported ? [] : message.tool_calls));
  const names = new Set(calls.filter((call) => !unsentStates.includes(call.state)).map((call) => call.name));
  const warning = "What those calls did is not undone, and the new answer may do it a second time. Go on?";
  return !names.size || confirm(`This turn called ${[...names].join(", ")}. ${warning}`);
}

/**
 * @param {Run} run
 * @param {AbortSignal} signal
 */
function readAttachments(run, signal) {
  const read = async (/** @type {AttachmentInfo} */ { media_type, name }, /** @type {number} */ index) => {
    const pieces = await readPieces(path`/v1/runs/${run.id}/attachments/${String(index)}`, signal);
    return { media_type, name, data: await toBase64(new Blob(pieces)) };
  };
  return Promise.all(run.attachments.map(read));
}

/**
 * Sends a turn to a fork from before it, and goes there. Returns false if the user thinks better of it.
 * @param {string} sessionID
 * @param {Turn} turn
 * @param {string[]} texts What the user wrote in it. Messages that steered the turn become part of its question.
 * @param {AbortSignal} signal
 */
export async function redo(sessionID, turn, texts, signal) {
  if (!mayRepeatCalls(turn)) return false;
  /** @type {Run} */
  const run = await get(path`/v1/runs/${turn.id}`, signal);
  const attachments = await readAttachments(run, signal);
  const input = texts.join("\n\n");

  // Another try after a lost reply finds the same fork and the same run.
  const name = `redo ${sessionID} ${turn.id} `;
  const earlierFork = readDraft(`${name}input`) === input && readDraft(`${name}fork`);
  const fork = earlierFork || newRequestID();
  writeDraft(`${name}input`, input);
  writeDraft(`${name}fork`, fork);
  const key = currentKey();
  await send("POST", path`/v1/sessions/${sessionID}:fork`, { before_run_id: turn.id, new_session_id: fork });
  key.signal.throwIfAborted(); // the fork gets its turn even if the page was left
  const { agent, model, user, labels } = run;
  const request = { agent, model, user, labels, input, attachments, history: turn.history, settings_from_run_id: run.id };
  await send("POST", "/v1/runs", { ...request, session_id: fork, request_id: fork }).catch(async (error) => {
    // The fork of an earlier try may have turns by now. If the deletion fails, the refusal is still what matters.
    if (isTurnedDown(error) && !earlierFork) {
      dropDrafts(name);
      await send("DELETE", path`/v1/sessions/${fork}`).catch(() => undefined);
    }
    throw error;
  });
  dropDrafts(name);
  if (!signal.aborted) location.hash = path`#/conversations/${fork}`;
  return true;
}

/**
 * Continues a failed turn. One that a fork has inherited would go on in the fork's source, so it is sent anew.
 * @param {string} sessionID
 * @param {Turn} turn
 * @param {AbortSignal} signal
 */
export async function retry(sessionID, turn, signal) {
  /** @type {Run} */
  const run = await get(path`/v1/runs/${turn.id}`, signal);
  const texts = turn.questions.map((message) => message.text);
  if (run.session_id === sessionID) await send("POST", path`/v1/runs/${turn.id}:retry`);
  else await redo(sessionID, turn, texts, signal);
}
