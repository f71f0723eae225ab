// How far a run has come. Its summary is the authority: the events lag behind it while no worker runs.

import { get, path } from "./api.js";
import { storedRunBudget } from "./budget.js";
import { runLink } from "./call.js";
import { h } from "./dom.js";
import { joined, when } from "./format.js";
import { live, watchRun } from "./live.js";

/** Events that come this close together are followed by one reading of the summary. */
const settleTime = 100;

/**
 * Keeps a run's summary current, and delivers its events.
 * @param {AbortSignal} signal
 * @param {string} id
 * @param {(event: RunEvent) => void} deliver
 */
export function followRun(signal, id, deliver) {
  /** @type {import("./live.js").Live<Run>} */
  const summary = live(
    signal,
    (signal) => get(path`/v1/runs/${id}`, signal),
    (run) => (run.end_time ? 60_000 : 2000),
  );
  let timer = 0;
  watchRun(signal, id, (event) => {
    deliver(event);
    if (!event.run_started && !event.run_waiting && !event.run_finished && !event.run_delayed) return;
    const catchUp = () => Number(event.sequence) > Number(summary.value?.last_sequence ?? Infinity) && summary.refresh?.();
    clearTimeout(timer);
    timer = setTimeout(catchUp, settleTime);
  });
  return summary;
}

/** @type {import("./live.js").Live<ListAgentsResponse>} */
let fleet = {};

/** @param {AbortSignal} signal The key's, since every page tells of a lack of workers. */
export function watchWorkers(signal) {
  fleet = live(signal, (signal) => get("/v1/agents?check_workers=true", signal), 5000);
  signal.addEventListener("abort", () => {
    fleet = {};
  });
}

/** Whether it is known that no worker is up. */
export const lacksWorkers = () => fleet.value?.no_worker ?? false;

/** @param {Run} run Whether its agent is known to have a harness. */
export const hasHarness = (run) => Boolean(fleet.value?.agents.find(({ name }) => name === run.agent)?.harness);

/**
 * @param {Run} run
 * @returns {import("./dom.js").Child}
 */
function obstacle(run) {
  if (run.delay)
    return joined(
      `Waiting for ${run.delay.subject}: ${run.delay.message}`,
      run.delay.give_up_time && `gives up at ${when(run.delay.give_up_time)}`,
    );
  if (run.state !== "RUN_STATE_QUEUED") return undefined;
  if (run.start_time && Date.parse(run.start_time) > Date.now()) return `Queued until its start time, ${when(run.start_time)}.`;
  if (run.blocked_by_run_id) {
    return ["Queued behind ", runLink(run.blocked_by_run_id, "an earlier turn"), " of this conversation, which must end first."];
  }
  return run.batch_id ? "Queued until its batch and a worker have room for it." : "Queued until a worker takes it.";
}

/**
 * Says what keeps a run from going on, apart from a question, and what budget it was just given.
 * It belongs at the end of a page, where it moves nothing.
 * @param {Run} run
 */
export function holdUp(run) {
  if (run.end_time) return undefined;
  const reason = obstacle(run);
  const stored = run.wait_reason !== "WAIT_REASON_BUDGET" && storedRunBudget(run);
  return [
    stored && h("p", { className: "meta", role: "status" }, stored),
    reason && h("p", { className: "hold-up", role: "status" }, reason),
  ];
}
