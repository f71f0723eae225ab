// Says what a file would run, or what is wrong with it.

import { rowCount } from "./batch-parts.js";
import { h } from "./dom.js";
import { sentence } from "./errors.js";
import { count } from "./format.js";

/** @typedef {import("./batch-file.js").Preview} Preview */

/** @type {Record<string, string>} For each field of the server's form that may mend a mistake. */
const hints = {
  sheet: "Choose it under Sheet.",
  encoding: "Choose it under Encoding.",
  template: "Write one under Prompt.",
  limit: "Try fewer rows, split the file, or use the command line.",
};

/** @param {NonNullable<Preview["mistakes"]>[number]} mistake */
function mistakeLine({ sheet, line, message, field }) {
  const place = [sheet && `Sheet “${sheet}”`, line > 0 && `${sheet ? "row" : "Line"} ${line}`].filter(Boolean).join(", ");
  return h("li", "", place && h("strong", "", `${place}: `), sentence(message), hints[field] && ` ${hints[field]}`);
}

/** @param {Preview} preview */
function mistakeList({ ready, mistakes = [], mistake_count: total, skippable }) {
  const lead = ready ? `${rowCount(total)} will be reported as failed, without running:` : "Nothing can start until this is put right:";
  return h(
    "div",
    { className: ready ? "mistakes hold-up" : "mistakes problem", role: ready ? "status" : "alert" },
    h("p", "", lead),
    h("ul", "", mistakes.map(mistakeLine), total > mistakes.length && h("li", "", `And ${count(total - mistakes.length)} more.`)),
    skippable && h("p", "", "Correct the file and choose it again, or tick “Skip invalid rows”."),
  );
}

/**
 * A file without the column "input" is nothing wrong: its prompt has not been written yet.
 * @param {Preview} preview
 */
const lacksOnlyPrompt = ({ mistakes, columns }) => !columns?.includes("input") && mistakes?.some(({ field }) => field === "template");

/** @param {Preview} preview */
export function previewReport(preview) {
  if (lacksOnlyPrompt(preview)) return h("p", "muted", "Write a prompt that uses the file's columns to see what would run.");
  const prompts = (preview.prompts ?? []).map(({ custom_id: id, input, cut }) =>
    h("li", "", h("span", "meta clipped", id), h("p", "text", input, cut && "…")),
  );
  const trial = `This is a trial, with only the first ${count(preview.row_count)} of the file's ${rowCount(preview.file_row_count)}.`;
  return [
    preview.row_count < preview.file_row_count && h("p", "warning", trial),
    preview.ready && h("p", "", h("strong", "", `${rowCount(preview.row_count - preview.mistake_count)} will run.`), " The first prompts:"),
    preview.ready && h("ol", "prompts", prompts),
    preview.notices?.map((notice) => h("p", "warning", sentence(notice))),
    preview.mistake_count > 0 && mistakeList(preview),
  ];
}
