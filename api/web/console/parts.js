// Small parts that all views share.

import { h } from "./dom.js";
import { readDraft, writeDraft } from "./drafts.js";
import { count } from "./format.js";
import { keptScroll } from "./place.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {string} heading
 * @param {Child[]} rest
 */
export const title = (heading, ...rest) => h("div", "title", h("h1", "", heading), rest);

/** @param {string} text What to say in place of an empty list. */
export const empty = (text) => h("p", { key: "empty", className: "empty card" }, text);

/**
 * @param {string} label
 * @param {import("./dom.js").Description} control
 */
export function field(label, control) {
  return h("label", "field", h("span", "", label), { ...control, properties: { ...control.properties, ariaLabel: label } });
}

/**
 * @param {string} value
 * @param {string} label
 */
export const option = (value, label = value) => h("option", { key: value, value }, label);

/**
 * Labelled values. Empty ones are left out.
 * @param {Record<string, Child>} values
 */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  const fact = (/** @type {[string, Child]} */ [name, value]) => h("div", { key: name }, h("dt", "", name), h("dd", "", value));
  return h("dl", "facts", given.map(fact));
}

/** @param {string} state An enum's value, such as RUN_STATE_QUEUED, or a word. */
export function badge(state) {
  const word = state.replace(/^.*_STATE_/, "").toLowerCase();
  return h("span", `badge ${word}`, word.replaceAll("_", " "));
}

/**
 * @param {Record<string, string>} columns Each heading with its class.
 * @param {Child[]} rows
 */
export function table(columns, rows) {
  const headings = Object.entries(columns).map(([name, className]) => h("th", { className, scope: "col" }, name));
  const box = { className: "card scroll steady", ...keptScroll(`table ${Object.keys(columns)}`) };
  return h("div", box, h("table", "", h("thead", "", h("tr", "", headings)), h("tbody", "", rows)));
}

/**
 * A <details> that stays open across Back and reload, and whose content is drawn only while it is.
 * @param {string} name A draft's.
 * @param {Child} summary
 * @param {() => Child} content
 */
export function disclosure(name, summary, content) {
  const open = Boolean(readDraft(name));
  const ontoggle = (/** @type {Event} */ event) => writeDraft(name, /** @type {HTMLDetailsElement} */ (event.target).open ? "open" : "");
  return h("details", { open, ontoggle }, h("summary", "", summary), open && content());
}

/**
 * The start of a long list, and a button that shows the rest.
 * @template Item
 * @param {string} name A draft's.
 * @param {Item[]} items
 * @param {number} limit
 */
export function firstOf(name, items, limit) {
  if (items.length <= limit || readDraft(`all ${name}`)) return { shown: items };
  const onclick = () => writeDraft(`all ${name}`, "shown");
  return { shown: items.slice(0, limit), more: h("button", { className: "small", onclick }, `Show all ${count(items.length)}`) };
}

/**
 * Links between the pages of a list. A page's token is in the address, so Back and reload work.
 * @param {string} route The address without "#/" and the query.
 * @param {URLSearchParams} query
 * @param {string} token The next page's.
 */
export function pager(route, query, token) {
  const first = new URLSearchParams(query);
  first.delete("page_token");
  const next = new URLSearchParams([...first, ["page_token", token]]);
  return h(
    "div",
    "row pager",
    query.has("page_token") && h("a", { className: "button", href: `#/${route}?${first}` }, "Newest"),
    token && h("a", { className: "button", href: `#/${route}?${next}` }, "Older"),
  );
}

/**
 * Has the browser save a file. Its type is dropped, so that it can never be opened as a page of this origin.
 * @param {string} name
 * @param {BlobPart[]} pieces
 */
export function saveFile(name, pieces) {
  const href = URL.createObjectURL(new Blob(pieces, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
