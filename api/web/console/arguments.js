// A tool call's arguments, readable yet exact: what is approved must be what was read.

import { h } from "./dom.js";

const invisible = /((?:(?![\t\n\r])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{DI}])+)/gu;

/**
 * Writes the characters that are invisible or reorder text as the escapes that mean the same.
 * @param {string} json
 */
export function escapeInvisible(json) {
  return json.replace(invisible, (part) => part.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`));
}

/** @param {string} json */
export function argumentsView(json) {
  const parts = json
    .split(invisible)
    .map((part, i) => (i % 2 ? h("mark", { title: "Invisible characters" }, escapeInvisible(part)) : part));
  return h("pre", "", parts);
}
