import { list, path } from "./api.js";
import { batchBadge, batchControls, batchFigures, budgetPart, needsBudget, obstacles, progressBar } from "./batch-parts.js";
import { h } from "./dom.js";
import { joined, when } from "./format.js";
import { live, loaded } from "./live.js";
import { empty, facts, pager, title } from "./parts.js";
import { steadyFeed } from "./steady.js";

/** @param {import("./steady.js").Entry<Batch>} entry */
function card({ key, item: batch, gone }) {
  const { change, buttons } = batchControls(batch, "small");
  const head = h(
    "div",
    "head",
    h("h2", "", h("a", { id: `batch-${batch.id}`, href: path`#/batches/${batch.id}` }, batch.spec.run.agent)),
    batchBadge(batch),
    h("span", "meta", joined(batch.id, when(batch.create_time))),
    !gone && buttons,
    change.outcome(),
  );
  const body = h("div", "padded stack batch-summary", head, progressBar(batch), facts(batchFigures(batch)), obstacles(batch));
  return h("section", { key, className: gone ? "card gone" : "card", keepHeight: !needsBudget(batch) }, body, budgetPart(batch));
}

/** @type {import("./routes.js").View} */
export function batchesView({ query, signal }) {
  /** @type {import("./live.js").Live<ListBatchesResponse>} */
  const page = live(signal, (signal) => list("batches", query, signal));
  const nothing = query.has("page_token") ? "There are no older batches." : "No batches yet. Start one from a file with New batch.";
  return () => {
    const { entries, more } = steadyFeed("batches", page.value?.batches ?? [], (batch) => batch.id);
    return [
      title("Batches", h("div", "row end", more, h("a", { className: "button", href: "#/new-batch" }, "New batch"))),
      loaded(page, ({ next_page_token: token }) => [
        entries.length ? h("div", "stack steady", entries.map(card)) : empty(nothing),
        pager("batches", query, token),
      ]),
    ];
  };
}
