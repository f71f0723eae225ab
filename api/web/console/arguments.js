// A tool call's arguments, readable yet exact: what is approved must be what was read.

import { h } from "./dom.js";
import { isJSON, membersOf } from "./json.js";
import { pageState } from "./page.js";
import { disclosure } from "./parts.js";
import { keptScroll } from "./place.js";

/** Characters that cannot be seen, or that reorder text. */
const invisible = /((?:(?![\t\n]|\r\n)[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{DI}])+)/gu;

/** From this depth on, a value goes below its name, since columns within columns leave it no room. */
const stackedDepth = 3;

/** What is deeper, or comes after this many members in all, is shown as JSON, which stays quick and fits a phone. */
const maxDepth = 16;
const maxMembers = 5000;

/** @param {string} text */
const asEscapes = (text) => text.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** @param {string} text */
export const hasInvisible = (text) => text.search(invisible) >= 0;

/**
 * The same JSON with nothing invisible in it. A carriage return can only be between its tokens, where it means nothing.
 * @param {string} json
 */
export const escapeInvisible = (json) => json.replace(/\r\n?/g, "\n").replace(invisible, asEscapes);

/** @param {string} text */
function marked(text) {
  return text.split(invisible).map((part, i) => (i % 2 ? h("mark", { title: "Invisible characters" }, asEscapes(part)) : part));
}

/** @param {string} json */
export const rawView = (json) => h("pre", "", marked(json));

/**
 * @param {string} json
 * @param {number} depth
 * @param {{members: number}} room What is left of maxMembers.
 * @returns {import("./dom.js").Description}
 */
function valueView(json, depth = 0, room = { members: maxMembers }) {
  if (json.startsWith('"')) return h("span", "string", marked(JSON.parse(json)));
  const members = depth < maxDepth ? membersOf(json) : [];
  if (!members.length || members.length > room.members) return h("code", "literal", marked(json));
  room.members -= members.length;
  const isList = json.startsWith("[");
  const seen = new Set();
  const rows = members.map(({ key, json }) => {
    const repeated = seen.has(key) && [" ", h("mark", { title: "Tools differ in which of the values they take" }, "repeated")];
    seen.add(key);
    const name = /^\S+$/.test(key) ? key : JSON.stringify(key);
    return [h("dt", "", isList ? `[${key}]` : marked(name), repeated), h("dd", "", valueView(json, depth + 1, room))];
  });
  return h("dl", depth < stackedDepth ? "members" : "members stacked", rows);
}

/**
 * Lays out the fields, with real line breaks, and offers the JSON as it was written.
 * @param {string} json
 * @param {string} name Unique in the console.
 */
export function argumentsView(json, name) {
  const cached = pageState(`arguments ${name}`, () => ({ json: "", view: rawView("") }));
  if (cached.json !== json) Object.assign(cached, { json, view: isJSON(json) ? valueView(json.trim()) : rawView(json) });
  return h(
    "div",
    { className: "laid-out", ...keptScroll(`arguments ${name}`) },
    cached.view,
    disclosure(`raw ${name}`, "Raw JSON", () => rawView(json)),
  );
}

/**
 * Whether JSON is easy to read as it is.
 * @param {string} json
 */
export const isBrief = (json) => json.length <= 120 && !json.includes("\\");
