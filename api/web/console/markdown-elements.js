// Turns the server's tree into descriptions. Only the tags and properties that are named here reach the page.

import { h } from "./dom.js";

/**
 * An element of the tree, as package markdown has it.
 * @typedef {object} Part
 * @property {string} tag
 * @property {(Part | string)[]} [children]
 * @property {string} [href]
 * @property {string} [title]
 * @property {boolean} [image]
 * @property {string} [language]
 * @property {number} [start]
 * @property {string} [align]
 * @property {boolean} [checked]
 */

const plainBlocks = /** @type {const} */ (["p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "ul", "li"]);
const plainTags = /** @type {const} */ ([...plainBlocks, "hr", "tr", "em", "strong", "del", "code"]);

/**
 * @param {Part | string} part
 * @returns {import("./dom.js").Child}
 */
export function describe(part) {
  if (typeof part === "string") return part;
  const { tag, href = "", title, image, align = "" } = part;
  const children = (part.children ?? []).map(describe);
  const plainTag = plainTags.find((allowed) => allowed === tag);
  if (plainTag) return h(plainTag, "", children);
  switch (tag) {
    case "ol":
      return h("ol", { start: part.start }, children);
    case "input":
      return h("input", { type: "checkbox", disabled: true, checked: part.checked === true, ariaLabel: "Done" });
    case "pre":
      return h("div", "code", part.language && h("p", "meta clipped", part.language), h("pre", "", h("code", "", children)));
    case "table":
      return h("div", "scroll", h("table", "", h("thead", "", children[0]), h("tbody", "", children.slice(1))));
    case "th":
    case "td":
      return h(tag, ["center", "right"].includes(align) ? `to-${align}` : "", children);
  }
  const className = image ? "image" : "";
  if (tag !== "a" || !/^(https?:\/\/|mailto:)/i.test(href)) return h("span", { className, title }, children);
  return h("a", { className, href, title: title ? `${title}\n${href}` : href, target: "_blank", rel: "noopener noreferrer" }, children);
}

/** @param {Part | string | undefined} part */
const isBlock = (part) => typeof part === "object" && [...plainBlocks, "ol", "pre"].includes(part.tag);

/**
 * Returns the blocks with words added to their last line.
 * @param {(Part | string)[]} blocks
 * @param {string} words
 * @returns {(Part | string)[]}
 */
export function extend(blocks, words) {
  if (!words) return blocks;
  return isBlock(blocks.at(-1)) ? extendLast(blocks, words) : [...blocks, { tag: "p", children: [words] }];
}

/**
 * @param {(Part | string)[]} parts
 * @param {string} words
 * @returns {(Part | string)[]}
 */
function extendLast(parts, words) {
  const last = parts.at(-1);
  if (typeof last === "string") return parts.with(-1, last.trimEnd() + words);
  return last && isBlock(last) ? parts.with(-1, { ...last, children: extendLast(last.children ?? [], words) }) : [...parts, words];
}
