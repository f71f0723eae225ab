// What someone has typed or chosen and not yet sent. It outlasts Back and reload, and ends with the tab or the key.

import { redraw } from "./page.js";

const prefix = "runnel.draft ";

/** The storage is a copy of this, which also holds what is too large to store. */
const drafts = new Map(Object.entries(sessionStorage).filter(([item]) => item.startsWith(prefix)));

/**
 * @param {string} name Unique in the console, so it includes the ID of what the draft is about.
 * @returns {string | undefined}
 */
export const readDraft = (name) => drafts.get(prefix + name);

/**
 * @param {string} name
 * @param {string} value
 */
export function writeDraft(name, value) {
  drafts.set(prefix + name, value);
  try {
    sessionStorage.setItem(prefix + name, value);
  } catch {
    sessionStorage.removeItem(prefix + name); // the storage is full, and a reload must not bring an older draft back
  }
  redraw();
}

/** @param {string} start Drops the drafts whose names begin with this. */
export function dropDrafts(start) {
  for (const item of drafts.keys()) {
    if (!item.startsWith(prefix + start)) continue;
    drafts.delete(item);
    sessionStorage.removeItem(item);
  }
  redraw();
}

/**
 * Properties for an input, a textarea or a select. `value` is what it holds.
 * @param {string} name
 */
export function draft(name, initial = "") {
  return {
    get value() {
      return readDraft(name) ?? initial;
    },
    oninput: (/** @type {Event} */ event) => writeDraft(name, /** @type {HTMLInputElement} */ (event.target).value),
  };
}

/**
 * Properties for a checkbox.
 * @param {string} name
 */
export function checkDraft(name) {
  return {
    type: "checkbox",
    get checked() {
      return Boolean(readDraft(name));
    },
    oninput: (/** @type {Event} */ event) => writeDraft(name, /** @type {HTMLInputElement} */ (event.target).checked ? "on" : ""),
  };
}
