// What a batch's card in the list and its own page both show.

import { action } from "./action.js";
import { path, send } from "./api.js";
import { batchBudgetForm, dollars, storedBatchBudget } from "./budget.js";
import { h } from "./dom.js";
import { count, tokens } from "./format.js";
import { badge } from "./parts.js";
import { lacksWorkers } from "./progress.js";

/** A retry goes through every row before it answers. */
const retryTime = 300_000;

/** @param {number | string} n */
export const rowCount = (n) => `${count(n)} ${Number(n) === 1 ? "row" : "rows"}`;

/** @param {Batch} batch */
export const totalRows = (batch) => Math.max(Number(batch.spec.item_count), Number(batch.stored_count));

/** @param {Batch} batch */
const endings = (batch) => ({
  succeeded: Number(batch.succeeded_count),
  failed: Number(batch.failed_count),
  cancelled: Number(batch.cancelled_count),
});

/** @param {Batch} batch */
export const endedRows = (batch) => Object.values(endings(batch)).reduce((sum, rows) => sum + rows);

/**
 * The API calls a batch completed however its rows ended. Here that word is kept for one in which all succeeded.
 * @param {Batch} batch
 */
export function batchBadge(batch) {
  const { succeeded, failed, cancelled } = endings(batch);
  if (batch.state !== "BATCH_STATE_COMPLETED" || failed + cancelled === 0) return badge(batch.state);
  return badge(`${succeeded ? "partly_" : ""}${failed ? "failed" : "cancelled"}`);
}

/** @param {Batch} batch */
export function progressBar(batch) {
  const total = totalRows(batch);
  const values = { ariaValueNow: `${endedRows(batch)}`, ariaValueMax: `${total}` };
  return h(
    "div",
    { className: "progress", role: "progressbar", ariaLabel: "Rows ended", ...values },
    Object.entries(endings(batch)).map(([className, rows]) => h("span", { className, style: `width: ${(100 * rows) / (total || 1)}%` })),
  );
}

/**
 * Progress, spending and limits, for facts().
 * @param {Batch} batch
 */
export function batchFigures(batch) {
  const { succeeded, failed, cancelled } = endings(batch);
  const { budget } = batch.spec;
  return {
    Ended: `${count(endedRows(batch))} of ${count(totalRows(batch))}`,
    Succeeded: count(succeeded),
    Failed: count(failed),
    Cancelled: cancelled > 0 && count(cancelled),
    Tokens: tokens(batch.usage),
    Cost: batch.usage?.cost_usd ? dollars(batch.usage.cost_usd) : undefined,
    "Token limit": Number(budget?.tokens) > 0 && count(budget?.tokens ?? 0),
    "Dollar limit": budget?.cost_usd ? dollars(budget.cost_usd) : undefined,
  };
}

/**
 * The buttons that cancel or retry a batch, where they apply. They share the action that is returned.
 * @param {Batch} batch
 */
export function batchControls(batch, className = "") {
  const change = action(`batch ${batch.id}`);
  const retriable = Number(batch.failed_count) - Number(batch.invalid_count);
  const cancel = async () =>
    confirm("Cancel every row that has not ended? They cannot be resumed.") && send("POST", path`/v1/batches/${batch.id}:cancel`);
  const retry = async () =>
    confirm(`Run ${rowCount(retriable)} again? No finished tool call is repeated.`) &&
    send("POST", path`/v1/batches/${batch.id}:retry`, {}, retryTime);
  const buttons = [
    ["BATCH_STATE_RUNNING", "BATCH_STATE_PAUSED"].includes(batch.state) && change.button("Cancel batch", cancel, className),
    batch.state === "BATCH_STATE_COMPLETED" && retriable > 0 && change.button("Retry failed", retry, className),
  ];
  return { change, buttons };
}

/** @param {Batch} batch */
export const needsBudget = (batch) => batch.state === "BATCH_STATE_PAUSED" || Boolean(batch.monthly_budget);

/** @param {Batch} batch */
export function budgetPart(batch) {
  if (needsBudget(batch)) return batchBudgetForm(batch);
  const stored = storedBatchBudget(batch);
  return stored && h("p", { className: "answer muted", role: "status" }, stored);
}

/**
 * Says what a batch's rows wait for, apart from a budget.
 * @param {Batch} batch
 * @returns {import("./dom.js").Child[]}
 */
export function obstacles(batch) {
  if (batch.end_time) return [];
  const { delay } = batch;
  const isUploading = batch.state === "BATCH_STATE_UPLOADING";
  const waiting = batch.monthly_budget ? 0 : Number(batch.waiting_count); // the Inbox cannot raise a monthly budget
  const reasons = {
    upload: isUploading && [
      `The upload is unfinished, with ${rowCount(batch.stored_count)} stored. Nothing runs until all have arrived. `,
      "If it was cut off, send the same file again in the same way, or delete the batch.",
    ],
    delay: delay && `Waiting for ${delay.subject}, with ${rowCount(batch.delayed_count)} delayed: ${delay.message}`,
    answers: waiting > 0 && [
      `Waiting for an approval, an answer or more budget in ${rowCount(waiting)}. `,
      h("a", { href: "#/inbox" }, "Open the Inbox"),
    ],
    workers: !isUploading && lacksWorkers() && "No worker is running, so no row can go on.",
  };
  return Object.entries(reasons).map(([key, reason]) => reason && h("p", { key, className: "hold-up", role: "status" }, reason));
}
