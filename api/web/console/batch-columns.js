// What the form for a new batch does with a file's columns: put them in the prompt, and pass them as variables.

import { h } from "./dom.js";
import { readDraft, writeDraft } from "./drafts.js";
import { disclosure, field } from "./parts.js";

/**
 * A name with braces, a quote that is no inch mark, a dot at its start or a space at an end needs the quoted form.
 * @param {string} column
 */
const placeholderOf = (column) => (/[{}]|(?<!\d)"|^[.\s]|\s$|^$/.test(column) ? `{{.${JSON.stringify(column)}}}` : `{{${column}}}`);

/**
 * @param {ReturnType<typeof import("./drafts.js").draft>} template
 * @param {string[]} columns
 */
export function templateEditor(template, columns) {
  const insert = (/** @type {string} */ column) => {
    const editor = /** @type {HTMLTextAreaElement} */ (document.getElementById("template"));
    editor.setRangeText(placeholderOf(column), editor.selectionStart, editor.selectionEnd, "end");
    editor.focus();
    editor.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const placeholder = "Such as: Classify {{text}}. Leave it empty to send the column “input” as it is.";
  const buttons = columns.map((name) =>
    h("button", { key: name, type: "button", className: "small clipped", onclick: () => insert(name) }, name),
  );
  return [
    field("Prompt", h("textarea", { ...template, id: "template", rows: 5, placeholder })),
    h("div", { className: "row columns", role: "group", ariaLabel: "Columns" }, buttons.length > 0 && h("span", "meta", "Insert"), buttons),
  ];
}

/**
 * @param {string} name Of the draft that holds them.
 * @returns {string[]}
 */
export const chosenVariables = (name) => JSON.parse(readDraft(name) ?? "[]");

/**
 * @param {string} name Of the draft that holds the choice.
 * @param {string[]} columns
 */
export function variablePicker(name, columns) {
  const chosen = chosenVariables(name);
  const box = (/** @type {string} */ column) => {
    const checked = chosen.includes(column);
    const oninput = () => {
      const now = chosenVariables(name);
      writeDraft(name, JSON.stringify(now.includes(column) ? now.filter((other) => other !== column) : [...now, column]));
    };
    return h("label", { key: column, className: "check" }, h("input", { type: "checkbox", checked, oninput }), column);
  };
  // One that the file no longer has is still offered, so that it can be taken back.
  const offered = [...new Set([...columns, ...chosen])];
  return disclosure(`${name} shown`, `Columns as variables${chosen.length ? ` (${chosen.length})` : ""}`, () => [
    h("p", "meta", "For an agent whose instructions or chain have {{var:name}}."),
    h("div", "row columns", offered.map(box)),
  ]);
}
