import { isPending } from "./answer.js";
import { callCard } from "./call.js";
import { count, joined } from "./format.js";

/**
 * @typedef {object} Known
 * @property {ToolCall} call
 * @property {number} sequence Of the last event about it.
 * @property {string} resolution
 * @property {string} progress
 */

/** A run's tool calls, as its events tell them. */
export class Calls {
  /** @type {Map<string, Known>} */
  #known = new Map();

  /**
   * Returns the IDs of the calls that the event is about.
   * @param {RunEvent} event
   */
  apply(event) {
    const { tool_call_pending: pending, tool_call_resolved: resolved, tool_call_started: started } = event;
    const { tool_call_progress: progress, tool_call_finished: finished, tool_call_unsent: unsent } = event;
    const calls = pending ? [pending.call] : (event.turn_finished?.tool_calls ?? []);
    for (const call of calls) this.#change(call.id, event, call);

    const id = (resolved ?? started ?? progress ?? finished ?? unsent)?.call_id;
    if (!id) return calls.map((call) => call.id);
    const known = this.#change(id, event, {});
    const { call } = known;
    if (resolved) {
      const accepted = call.state === "TOOL_CALL_STATE_AWAITING_APPROVAL" ? "approved" : "answered";
      call.state = resolved.denied ? "denied" : accepted;
      call.edited_arguments_json = resolved.arguments_json || call.edited_arguments_json;
      known.resolution = `${call.state} by ${resolved.resolved_by}${resolved.for_session ? " for the session" : ""}`;
    } else if (started) {
      Object.assign(call, { name: started.name, state: "TOOL_CALL_STATE_RUNNING", child_run_id: started.child_run_id });
      call.arguments_json ||= started.arguments_json;
    } else if (unsent) {
      call.state = "TOOL_CALL_STATE_REQUESTED";
    } else if (progress) {
      const { message, total, progress: done } = progress;
      known.progress = joined(message, total ? `${count(done)} of ${count(total)}` : count(done));
    } else if (finished) {
      const { name, state, result, duration, child_run_id } = finished;
      Object.assign(call, { name, state, result, duration, child_run_id });
      known.progress = "";
    }
    return [id];
  }

  /**
   * @param {string} id
   * @param {RunEvent} event
   * @param {Partial<ToolCall>} change
   */
  #change(id, event, change) {
    const blank = /** @type {ToolCall} */ (/** @type {unknown} */ ({ id, name: "", state: "", arguments_json: "", path: [] }));
    const known = this.#known.get(id) ?? { call: blank, sequence: 0, resolution: "", progress: "" };
    Object.assign(known.call, change);
    known.sequence = Number(event.sequence);
    this.#known.set(id, known);
    return known;
  }

  /** @param {string} id */
  isPending(id) {
    const known = this.#known.get(id);
    return known !== undefined && isPending(known.call);
  }

  /**
   * @param {Run} run Its summary. An answer becomes an event only once a worker takes it, but the summary has it at once.
   * @param {string} id
   */
  card(run, id) {
    const known = this.#known.get(id);
    if (!known) return undefined;
    const { call, sequence, resolution, progress } = known;
    const more = { note: joined(resolution, progress), inSession: run.session_id !== "" };
    if (!isPending(call) || Number(run.last_sequence) < sequence) return callCard(run.id, call, more);
    const latest = run.tool_calls.find((candidate) => candidate.id === id);
    if (run.end_time) return callCard(run.id, call, { closed: "The run has ended." });
    if (latest && !isPending(latest)) {
      return callCard(run.id, call, {
        closed: latest.resolved_by ? `Answered by ${latest.resolved_by}.` : "This call no longer needs an answer.",
      });
    }
    return callCard(run.id, { ...call, answer_deadline: latest?.answer_deadline, claimed: latest?.claimed ?? false }, more);
  }
}
