import { action } from "./action.js";
import { get, path, send } from "./api.js";
import { batchBudgetForm } from "./budget.js";
import { h } from "./dom.js";
import { cost, count, joined, tokens, when } from "./format.js";
import { live, loaded } from "./live.js";
import { badge, empty, facts, pager, title } from "./parts.js";
import { steadyFeed } from "./steady.js";

/** @param {Batch} batch */
function card(batch) {
  const total = Math.max(Number(batch.spec.item_count), Number(batch.stored_count));
  const parts = { succeeded: Number(batch.succeeded_count), failed: Number(batch.failed_count), cancelled: Number(batch.cancelled_count) };
  const done = parts.succeeded + parts.failed + parts.cancelled;
  const bar = h(
    "div",
    { className: "progress", role: "progressbar", ariaLabel: "Items ended", ariaValueNow: `${done}`, ariaValueMax: `${total}` },
    Object.entries(parts).map(([className, part]) => h("span", { className, style: `width: ${(100 * part) / (total || 1)}%` })),
  );

  const change = action(`batch ${batch.id}`);
  /**
   * @param {"cancel" | "retry"} verb
   * @param {string} label
   */
  const button = (verb, label) =>
    change.button(label, async () => confirm(`${label}?`) && send("POST", path`/v1/batches/${batch.id}:${verb}`), "small");
  const paused = batch.state === "BATCH_STATE_PAUSED";
  const head = h(
    "div",
    "head",
    h("h2", "", batch.spec.run.agent),
    badge(batch.state),
    h("span", "meta", joined(batch.id, when(batch.create_time))),
    (paused || batch.state === "BATCH_STATE_RUNNING") && button("cancel", "Cancel batch"),
    batch.state === "BATCH_STATE_COMPLETED" && parts.failed > 0 && button("retry", "Retry failed items"),
    change.outcome(),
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
  const body = h("div", "padded stack", head, bar, figures);
  return h("section", { key: batch.id, className: "card", keepHeight: !paused }, body, paused && batchBudgetForm(batch));
}

/** @type {import("./routes.js").View} */
export function batchesView({ query, signal }) {
  /** @type {import("./live.js").Live<ListBatchesResponse>} */
  const page = live(signal, (signal) => get(`/v1/batches?${query}`, signal));
  return () => {
    const { entries, more } = steadyFeed("batches", page.value?.batches ?? [], (batch) => batch.id);
    const cards = entries.map(({ item }) => card(item));
    return [
      title("Batches", more),
      loaded(page, ({ next_page_token: token }) => [
        cards.length ? h("div", "stack steady", cards) : empty("No batches yet. Submit one with runnel batch submit."),
        pager("batches", query, token),
      ]),
    ];
  };
}
