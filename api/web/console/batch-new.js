// The form that starts a batch from a file.

import { action } from "./action.js";
import { get, newRequestID, path, send } from "./api.js";
import { chosenVariables, templateEditor, variablePicker } from "./batch-columns.js";
import { BatchFile } from "./batch-file.js";
import { previewReport } from "./batch-preview.js";
import { parseDollars, parseTokens } from "./budget.js";
import { h } from "./dom.js";
import { checkDraft, draft, dropDrafts, readDraft, writeDraft } from "./drafts.js";
import { explain, Outage } from "./errors.js";
import { bytes } from "./format.js";
import { live, loaded } from "./live.js";
import { empty, field, option, title } from "./parts.js";
import { choices } from "./start.js";

const prefix = "new-batch ";

const encodings = {
  "": "UTF-8, or as the file says",
  "windows-1252": "Windows-1252 (Western European)",
  macintosh: "Mac (Western European)",
  "windows-1250": "Windows-1250 (Central European)",
  "iso-8859-2": "ISO-8859-2 (Central European)",
  "windows-1257": "Windows-1257 (Baltic)",
  "windows-1251": "Windows-1251 (Cyrillic)",
  "koi8-r": "KOI8-R (Cyrillic)",
  "windows-1253": "Windows-1253 (Greek)",
  "windows-1254": "Windows-1254 (Turkish)",
  "windows-1255": "Windows-1255 (Hebrew)",
  "windows-1256": "Windows-1256 (Arabic)",
  "windows-874": "Windows-874 (Thai)",
  "windows-1258": "Windows-1258 (Vietnamese)",
  shift_jis: "Shift JIS (Japanese)",
  "euc-jp": "EUC-JP (Japanese)",
  gb18030: "GB18030 (Simplified Chinese)",
  big5: "Big5 (Traditional Chinese)",
  "euc-kr": "EUC-KR (Korean)",
  "utf-16le": "UTF-16, little-endian",
  "utf-16be": "UTF-16, big-endian",
};

const startAction = () => action("start batch");
const typed = (/** @type {string} */ name, initial = "") => draft(prefix + name, initial);
const ticked = (/** @type {string} */ name) => checkDraft(prefix + name);
const checkbox = (/** @type {string} */ name, /** @type {string} */ label) => h("label", "check", h("input", ticked(name)), label);

/** The fields that decide what is read from the file. */
const reading = () => ({
  template: typed("template").value.trim() && typed("template").value,
  var_column: chosenVariables(`${prefix}variables`),
  sheet: typed("sheet").value,
  encoding: typed("encoding").value,
  skip_invalid: ticked("skip_invalid").checked ? "true" : "",
  limit: typed("limit").value.trim(),
});

/** @param {BatchFile} source */
function filePicker(source) {
  const take = (/** @type {File | undefined} */ file) => {
    if (!file) return;
    // A sheet and columns belong to one file, and an encoding that is wrong for a file would garble it without a mistake.
    if (file.name !== readDraft(`${prefix}file`)) for (const name of ["sheet", "encoding", "variables"]) dropDrafts(prefix + name);
    writeDraft(`${prefix}file`, file.name);
    source.choose(file);
  };
  const onchange = (/** @type {Event} */ event) => {
    const input = /** @type {HTMLInputElement} */ (event.target);
    take(input.files?.[0]);
    input.value = ""; // or choosing the same file again, once corrected, would be no change
  };
  const ondrop = (/** @type {DragEvent} */ event) => {
    event.preventDefault();
    take(event.dataTransfer?.files[0]);
  };
  const { file } = source;
  return h(
    "label",
    { className: "picker", ondrop, ondragover: (event) => event.preventDefault() },
    h("input", { type: "file", ariaLabel: "File", accept: ".csv,.tsv,.txt,.xlsx,.xlsm,.jsonl,.ndjson,.json", onchange }),
    h("span", "button", "Choose a file"),
    file ? h("span", "name", `${file.name} (${bytes(file.size)})`) : h("span", "muted", "CSV, Excel or JSON Lines, up to 64 MiB"),
  );
}

/** @param {string[] | undefined} sheets Only a workbook has them, and only other files have an encoding. */
function formatChoice(sheets) {
  const sheet = typed("sheet");
  if (sheets || sheet.value) return field("Sheet", h("select", sheet, option("", "the one that fits"), choices(sheets ?? [], sheet.value)));
  const options = Object.entries(encodings).map(([name, label]) => option(name, label));
  return field("Encoding", h("select", typed("encoding"), options));
}

/** Zero is refused, since the API would take it as no limit. */
function readBudget() {
  const read = (/** @type {string} */ name, /** @type {(text: string) => number} */ parse) => {
    const text = typed(name).value.trim();
    if (text && parse(text) === 0) throw new Error("A budget must be above 0. Leave it empty for no limit.");
    return text ? parse(text) : 0;
  };
  return { tokens: read("tokens", parseTokens), cost_usd: read("dollars", parseDollars) };
}

/**
 * The same rows with the same settings keep their request ID until they have started, even across a reload. So after
 * a lost reply they find their batch, or finish its upload.
 * @param {BatchFile} source
 * @param {string} agent
 * @param {string} model
 */
async function startBatch(source, agent, model) {
  const budget = readBudget();
  const settings = { model, wait_for_approval: ticked("wait").checked ? "true" : "" };
  const name = `${prefix}request ${JSON.stringify([source.preview?.digest, agent, settings])}`;
  const requestID = readDraft(name) ?? newRequestID();
  writeDraft(name, requestID);
  const limits = { budget_tokens: String(budget.tokens || ""), budget_usd: String(budget.cost_usd || "") };
  /** @type {Batch} */
  const batch = await source.send(agent, { ...reading(), ...settings, ...limits, request_id: requestID });
  // A batch that an earlier try made has that try's budget.
  const stored = batch.spec.budget;
  const differs = Number(stored?.tokens ?? 0) !== budget.tokens || (stored?.cost_usd ?? 0) !== budget.cost_usd;
  if (differs) await send("PATCH", path`/v1/batches/${batch.id}`, { budget });
  dropDrafts(`${prefix}request `);
  dropDrafts(`${prefix}limit`); // or the real batch after a trial would be a trial too
  return batch;
}

/**
 * @param {BatchFile} source
 * @param {string} agent
 */
function previewCard(source, agent) {
  const { file, preview, error, checking } = source;
  const current = source.isCurrent(reading());
  const mayCheck = file && !checking && (!current || Boolean(error));
  const onclick = () => {
    startAction().reset();
    source.check(agent, reading());
  };
  const again = h("button", { type: "button", className: "small", onclick }, "Check again");
  const report = error ? h("p", { className: "problem", role: "alert" }, explain(error)) : preview && previewReport(preview);
  return h(
    "section",
    { className: "card padded stack preview", ariaLabel: "Preview", ariaBusy: String(checking) },
    h("div", "head", h("h2", "", "Preview"), checking && h("span", "meta", "Checking the file…"), mayCheck && again),
    h("div", current || !file ? "stack" : "stack gone", report || (!file && h("p", "muted", "Choose a file to see what would run."))),
  );
}

/**
 * @param {Agent[]} agents
 * @param {BatchFile} source
 */
function batchForm(agents, source) {
  const agent = typed("agent", agents[0]?.name);
  const chosen = agents.find((candidate) => candidate.name === agent.value);
  const model = typed(`model ${agent.value}`);
  source.keepCurrent(agent.value, reading());

  const starting = startAction();
  /** @type {import("./action.js").Work} */
  const begin = async (signal) => {
    if (!source.file) throw new Error("Choose a file first.");
    if (!source.isCurrent(reading())) throw new Error("Nothing was started, since the preview was not up to date. Look at it first.");
    if (source.error || !source.preview?.ready) throw new Error("Nothing was started. The preview says why.");
    const batch = await startBatch(source, agent.value, model.value).catch((error) => {
      throw error instanceof Outage ? new Outage(`${error.message} Starting again is safe, and makes no second batch.`) : error;
    });
    if (!signal.aborted) location.hash = path`#/batches/${batch.id}`;
  };
  const amount = (/** @type {string} */ name) => h("input", { ...typed(name), inputMode: "decimal", placeholder: "no limit" });
  const names = agents.map((candidate) => candidate.name);
  const models = [option("", chosen?.model || "the chain's own"), choices(chosen?.models ?? [], model.value)];
  const limit = h("input", { ...typed("limit"), inputMode: "numeric", placeholder: "all" });
  const settings = h(
    "div",
    "card padded stack",
    filePicker(source),
    h("div", "pair", field("Agent", h("select", agent, choices(names, agent.value))), field("Model", h("select", model, models))),
    templateEditor(typed("template"), source.preview?.columns ?? []),
    variablePicker(`${prefix}variables`, source.preview?.columns ?? []),
    h("div", "pair", formatChoice(source.preview?.sheets), field("Rows for a trial", limit)),
    h("div", "pair", field("Budget in tokens", amount("tokens")), field("Budget in US dollars", amount("dollars"))),
    checkbox("skip_invalid", "Skip invalid rows, and report them as failed"),
    checkbox("wait", "Wait for approvals, which are otherwise denied"),
  );
  const busy = starting.busy && h("span", { className: "outcome muted", role: "status" }, "Storing the rows…");
  const start = h("div", "row", starting.button("Start batch", begin, "primary"), busy, starting.outcome());
  // This is no <form>, since Enter in a field must not start thousands of runs.
  return h("div", { className: "new-batch", oninput: () => starting.reset() }, settings, previewCard(source, agent.value), start);
}

/** @type {import("./routes.js").View} */
export function newBatchView({ signal }) {
  /** @type {import("./live.js").Live<ListAgentsResponse>} */
  const catalog = live(signal, (signal) => get("/v1/agents", signal), 30_000);
  const source = new BatchFile(signal);
  const none = "There is no agent to run. Add one to the configuration.";
  return () => [title("New batch"), loaded(catalog, ({ agents }) => (agents.length ? batchForm(agents, source) : empty(none)))];
}
