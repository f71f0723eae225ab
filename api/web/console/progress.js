// How far a run has come. Its summary is the authority: the events lag behind it while no worker runs.

import { get, path } from "./api.js";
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
    const changesState = event.run_started || event.run_waiting || event.run_finished;
    if (!changesState || Number(event.sequence) <= Number(summary.value?.last_sequence ?? 0)) return;
    clearTimeout(timer);
    timer = setTimeout(() => Number(event.sequence) > Number(summary.value?.last_sequence ?? 0) && summary.refresh?.(), settleTime);
  });
  return summary;
}
