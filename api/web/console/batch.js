// The page of one batch.

import { action } from "./action.js";
import { get, getFile, path, send } from "./api.js";
import { batchBadge, batchControls, batchFigures, budgetPart, endedRows, obstacles, progressBar, rowCount } from "./batch-parts.js";
import { followRows } from "./batch-rows.js";
import { h } from "./dom.js";
import { Outage } from "./errors.js";
import { between, count, duration, when } from "./format.js";
import { live, loaded } from "./live.js";
import { pageState } from "./page.js";
import { facts, saveFile, title } from "./parts.js";

/** Excel reads a CSV file as UTF-8 only if it has a byte-order mark. */
const formats = [
  { label: "Excel", format: "xlsx", extension: "xlsx" },
  { label: "CSV", format: "csv-bom", extension: "csv" },
  { label: "JSON Lines", format: "jsonl", extension: "jsonl" },
];

/** A deletion goes through every row before it answers. */
const deleteTime = 300_000;

/** @param {Batch} batch */
function heading(batch) {
  const { change, buttons } = batchControls(batch);
  /** @type {import("./action.js").Work} */
  const remove = async (signal) => {
    if (!confirm("Delete this batch, with its results and runs? This cannot be undone.")) return;
    await send("DELETE", path`/v1/batches/${batch.id}`, {}, deleteTime);
    if (!signal.aborted) location.replace("#/batches");
  };
  const mayDelete = Boolean(batch.end_time) || batch.state === "BATCH_STATE_UPLOADING";
  const controls = h("div", "row end", buttons, mayDelete && change.button("Delete", remove, "danger"), change.outcome());
  return title(`Batch of ${batch.spec.run.agent}`, batchBadge(batch), controls);
}

/** @param {Batch} batch */
function details(batch) {
  const { run, deadline } = batch.spec;
  const some = (/** @type {string} */ rows) => Number(rows) > 0 && count(rows);
  const allowed = Number.parseFloat(deadline ?? "0") * 1000;
  return facts({
    ID: h("code", "", batch.id),
    Created: when(batch.create_time),
    Took: between(batch.create_time, batch.end_time),
    Deadline: allowed > 0 && `after ${duration(allowed)}`,
    Model: run.model,
    User: run.user,
    "Calls that need approval": run.on_ask === "ASK_POLICY_WAIT" ? "wait" : "are denied",
    "Invalid rows": some(batch.invalid_count),
    "Rows with a denied call": some(batch.denied_count),
    "Rows with an unknown outcome": some(batch.unknown_outcome_count),
  });
}

/** @param {Batch} batch */
function summary(batch) {
  const body = h(
    "div",
    "padded stack",
    progressBar(batch),
    facts(batchFigures(batch)),
    details(batch),
    obstacles(batch),
    batch.deadline_exceeded && h("p", "hold-up", "The deadline passed, so the rows that had not ended were cancelled."),
  );
  return h("section", "card", body, budgetPart(batch));
}

/** @param {Batch} batch */
function downloads(batch) {
  const saving = action("download");
  const current = pageState("download", () => ({ stop: new AbortController() }));
  const buttons = formats.map(({ label, format, extension }) => {
    /** @type {import("./action.js").Work} */
    const save = async (signal) => {
      current.stop = new AbortController();
      const url = path`/v1/batches/${batch.id}:download?format=${format}`;
      const { pieces, notice } = await getFile(url, AbortSignal.any([signal, current.stop.signal])).catch((error) => {
        throw error instanceof Outage ? new Error("The download broke off, so nothing was saved. Try again.") : error;
      });
      saveFile(`${batch.id}.${extension}`, pieces);
      const unended = Number(batch.stored_count) - endedRows(batch);
      return [unended > 0 && `Saved, with ${rowCount(unended)} not yet ended.`, notice].filter(Boolean).join(" ");
    };
    return saving.button(label, save, "small");
  });
  const onclick = () => current.stop.abort(new Error("The download was stopped, so nothing was saved."));
  const busy = saving.busy && [
    h("span", { key: "busy", className: "outcome muted", role: "status" }, "Making the file…"),
    h("button", { key: "stop", className: "small", onclick }, "Stop"),
  ];
  return h(
    "div",
    { className: "row", role: "group", ariaLabel: "Download" },
    h("span", "meta", "Download"),
    buttons,
    busy,
    saving.outcome(),
  );
}

/** @type {import("./routes.js").View} */
export function batchView({ id, query, signal }) {
  /** @type {import("./live.js").Live<Batch>} */
  const batch = live(signal, (signal) => get(path`/v1/batches/${id}`, signal));
  const drawRows = followRows(signal, id, query);
  return () => [
    batch.value ? heading(batch.value) : title("Batch"),
    loaded(batch, (batch) => h("div", "stack batch", summary(batch), downloads(batch), drawRows(batch))),
  ];
}
