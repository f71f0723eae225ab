// Edits a call's arguments before they are approved, field by field or as JSON. What is not edited is sent as it was.

import { escapeInvisible, hasInvisible, isBrief } from "./arguments.js";
import { h } from "./dom.js";
import { draft, dropDrafts, readDraft, writeDraft } from "./drafts.js";
import { isJSON, membersOf, replaceMembers } from "./json.js";
import { field } from "./parts.js";

/** @param {string} json */
const hasFields = (json) => json.trimStart().startsWith("{") && isJSON(json) && membersOf(json).length > 0;

/** @param {string} text A text area has only "\n", so the kind of line break must be put back. */
const lineBreakOf = (text) => (text.includes("\r\n") ? "\r\n" : "\n");

/**
 * A string is edited as plain text, unless that would hide some of it or change its line breaks.
 * @param {import("./json.js").Member} member
 */
function isText({ json }) {
  if (!json.startsWith('"')) return false;
  const text = JSON.parse(json);
  return !hasInvisible(text) && text.replace(/\r?\n/g, lineBreakOf(text)) === text;
}

/** @param {HTMLElement} element */
const focusFirstField = (element) => element.querySelector("textarea")?.focus({ preventScroll: true });

/**
 * An editor that a button opens. Closing it drops the edit, so nothing hidden is approved.
 * @param {string} name The start of its drafts' names.
 * @param {string} json
 */
export function argumentsEditor(name, json) {
  const whole = draft(`${name}json`);
  const mode = () => readDraft(`${name}mode`);

  /**
   * @param {"fields" | "json"} newMode
   * @param {string} text
   */
  const open = (newMode, text) => {
    dropDrafts(name);
    writeDraft(`${name}mode`, newMode);
    writeDraft(`${name}json`, text);
  };

  /** @param {(key: string) => void} onInvalid */
  const compose = (onInvalid) => {
    if (mode() !== "fields") return whole.value;
    return replaceMembers(whole.value, (member, position) => {
      const typed = readDraft(`${name}field ${position}`);
      if (typed === undefined) return member.json;
      if (isText(member)) return escapeInvisible(JSON.stringify(typed.replaceAll("\n", lineBreakOf(JSON.parse(member.json)))));
      if (!isJSON(typed)) onInvalid(member.key);
      return typed;
    });
  };

  /**
   * @param {import("./json.js").Member} member
   * @param {number} position
   */
  const memberField = (member, position) => {
    const text = isText(member);
    const typed = draft(`${name}field ${position}`, text ? JSON.parse(member.json).replaceAll("\r", "") : member.json);
    return field(
      text ? member.key : `${member.key} (JSON)`,
      h("textarea", { ...typed, className: text ? "fitted" : "fitted mono", rows: 1 }),
    );
  };

  const draw = () => {
    const byField = mode() === "fields";
    const onclick = () =>
      open(
        byField ? "json" : "fields",
        compose(() => {}),
      );
    return h(
      "div",
      { className: "stack editor", onmount: focusFirstField },
      byField
        ? membersOf(whole.value).map(memberField)
        : field("Arguments to send", h("textarea", { ...whole, className: "fitted mono", rows: 3, spellcheck: false })),
      h("button", { className: "quiet", onclick, disabled: !hasFields(whole.value) }, byField ? "Edit as JSON" : "Edit by field"),
    );
  };

  const toggle = () => (mode() ? dropDrafts(name) : open(!isBrief(json) && hasFields(json) ? "fields" : "json", escapeInvisible(json)));
  return {
    fields: mode() && draw(),
    toggle: h("button", { onclick: toggle }, mode() ? "Discard edit" : "Edit arguments"),
    /** Returns "" if the arguments are to stay. */
    edited() {
      if (!mode()) return "";
      const edit = compose((key) => {
        throw new Error(`The value of “${key}” is not valid JSON.`);
      });
      if (edit === escapeInvisible(json)) return "";
      if (!edit.trim()) throw new Error("Give the arguments as a JSON object."); // "" would approve the model's
      return edit;
    },
  };
}
