// All that is known of one row of a batch, with the runs that retries have replaced.

import { get, path } from "./api.js";
import { argumentsView } from "./arguments.js";
import { attachmentList } from "./attachments.js";
import { runLink } from "./call.js";
import { h } from "./dom.js";
import { cost, count, duration, tokens, when } from "./format.js";
import { live, loaded } from "./live.js";
import { pageState } from "./page.js";
import { badge, facts } from "./parts.js";

/** The row's run shows what is longer than this many characters. */
const textLength = 5000;

/** The page of the oldest run that is shown leads further back. */
const mostEarlierRuns = 20;

/**
 * Returns a run's attachments, and the runs that it continues, latest first.
 * @param {string} runID
 * @param {AbortSignal} signal
 */
async function readRuns(runID, signal) {
  /** @type {(id: string) => Promise<Run>} */
  const read = (id) => get(path`/v1/runs/${id}`, signal);
  const latest = await read(runID);
  const earlier = [];
  for (let run = latest; run.retry_of && earlier.length < mostEarlierRuns; ) {
    run = await read(run.retry_of);
    earlier.push(run);
  }
  return { attachments: latest.attachments, earlier };
}

/**
 * @param {string} label
 * @param {import("./dom.js").Child} content
 */
const part = (label, content) => h("div", { key: label }, h("h3", "meta", label), content);

/** @param {import("./live.js").Live<{earlier: Run[]}>} runs */
function earlierRuns(runs) {
  const line = (/** @type {Run} */ run) =>
    h(
      "p",
      { key: run.id, className: "row" },
      badge(run.state),
      runLink(run.id, when(run.end_time) || run.id),
      h("span", "muted", run.error),
    );
  return (
    Boolean(runs.value?.earlier.length || runs.refusal) &&
    part(
      "Earlier runs",
      loaded(runs, ({ earlier }) => earlier.map(line)),
    )
  );
}

/** @param {BatchResult} result */
export function rowDetails(result) {
  const runs = pageState(`runs of ${result.run_id}`, (signal) => live(signal, (signal) => readRuns(result.run_id, signal), Infinity));
  const text = (/** @type {string} */ label, /** @type {string} */ whole, className = "") =>
    whole && part(label, h("p", `text ${className}`, whole.slice(0, textLength), whole.length > textLength && "… (the run has the rest)"));
  const figures = facts({
    Run: runLink(result.run_id, result.run_id),
    "Row number": count(Number(result.index) + 1),
    Model: result.model,
    Took: result.duration && duration(Number.parseFloat(result.duration) * 1000),
    Tokens: tokens(result.usage),
    Cost: cost(result.usage?.cost_usd),
    "Denied calls": result.denied_call_count > 0 && count(result.denied_call_count),
  });
  return h(
    "div",
    "stack",
    text("Input", result.input),
    attachmentList(result.run_id, runs.value?.attachments ?? []),
    text("Answer", result.output),
    text("Error", result.error, "refusal"),
    result.metadata_json && part("Columns", argumentsView(result.metadata_json, `columns ${result.run_id}`)),
    figures,
    earlierRuns(runs),
  );
}
