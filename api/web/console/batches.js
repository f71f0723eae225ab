import { budgetForm } from "./answer.js";
import { get, path, poll, send } from "./api.js";
import { action, badge, facts, fill, h, keyed, problem } from "./dom.js";
import { cost, count, joined, tokens, when } from "./format.js";
import { pager } from "./pager.js";

/**
 * @param {Batch} batch
 * @param {HTMLElement} failure
 */
function card(batch, failure) {
  const total = Math.max(Number(batch.spec.item_count), Number(batch.stored_count));
  const parts = { succeeded: Number(batch.succeeded_count), failed: Number(batch.failed_count), cancelled: Number(batch.cancelled_count) };
  const done = parts.succeeded + parts.failed + parts.cancelled;
  const bar = h("div", {
    className: "progress",
    role: "progressbar",
    ariaLabel: "Items ended",
    ariaValueNow: `${done}`,
    ariaValueMax: `${total}`,
  });
  for (const [name, part] of Object.entries(parts)) bar.appendChild(h("span", name)).style.width = `${(100 * part) / (total || 1)}%`;

  /**
   * @param {"cancel" | "retry"} verb
   * @param {string} label
   */
  const button = (verb, label) => {
    const onclick = action(failure, async () => confirm(`${label}?`) && send("POST", path`/v1/batches/${batch.id}:${verb}`));
    return h("button", { id: `${verb}-${batch.id}`, className: "small", onclick }, label);
  };
  const paused = batch.state === "BATCH_STATE_PAUSED";
  const head = h(
    "div",
    "head",
    h("h2", "", batch.spec.run.agent),
    badge(batch.state),
    h("span", "meta", joined(batch.id, when(batch.create_time))),
    (paused || batch.state === "BATCH_STATE_RUNNING") && button("cancel", "Cancel batch"),
    batch.state === "BATCH_STATE_COMPLETED" && parts.failed > 0 && button("retry", "Retry failed items"),
  );
  const figures = facts({
    Stored: batch.state === "BATCH_STATE_UPLOADING" && count(batch.stored_count),
    Ended: `${count(done)} of ${count(total)}`,
    Succeeded: count(parts.succeeded),
    Failed: count(parts.failed),
    Cancelled: parts.cancelled > 0 && count(parts.cancelled),
    Waiting: batch.waiting_count !== "0" && h("a", { href: "#/inbox" }, count(batch.waiting_count)),
    Delayed: batch.delay && `${count(batch.delayed_count)}, waiting for ${batch.delay.subject}: ${batch.delay.message}`,
    Tokens: tokens(batch.usage),
    Cost: cost(batch.usage?.cost_usd),
  });
  const form = paused && budgetForm(path`/v1/batches/${batch.id}`, batch.monthly_budget);
  return h("section", "card", h("div", "padded stack", head, bar, figures), form);
}

/** @type {import("./main.js").View} */
export async function batchesView(page, { query, signal }) {
  const [failure, refusal] = [problem(), problem()];
  const list = h("div", "stack");
  const show = keyed(list, (/** @type {Batch} */ batch) => card(batch, refusal));
  const pages = pager("batches", query);
  fill(page, h("div", "title", h("h1", "", "Batches")), failure, refusal, list, pages.element);
  await poll(signal, failure, async () => {
    /** @type {ListBatchesResponse} */
    const { batches, next_page_token: token } = await get(`/v1/batches?${query}`, signal);
    show(batches);
    pages.update(token, !batches.length && "No batches yet. Submit one with runnel batch submit.");
  });
}
