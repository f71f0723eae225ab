// An answer as Markdown. The server parses it, since the page may not turn a string into markup.
//
// While a text grows, only its last block is parsed again, and plain words are added to that without a request.
// Once it is finished it is parsed whole, because a link may be defined anywhere.

import { h } from "./dom.js";
import { describe, extend } from "./markdown-elements.js";
import { parser } from "./markdown-parser.js";
import { redraw } from "./page.js";

/** Where plain words end, within a line. */
const markup = /[\n\r*_`~[\]<&\\|@/]|www\./;

/** A line that plain words can only continue: it is past any list's marker, and is no fence and no table's row. */
const openLine = /^(?!\s*(```|~~~))(?!.*\|).*\p{L}/u;

/** A last block of this length is parsed again only when it has grown by a share, so the work stays linear. */
const longBlock = 4000;
const growthShare = 1 / 16;

/** A busy server can run out of time on any text, but one that does so this often is the cause itself. */
const maxLateTries = 5;

export class Markdown {
  #text = "";
  #finished = false;
  #parsed = blank();
  /** @type {import("./dom.js").Description | undefined} */
  #drawn;
  #onchange;

  /** @param {() => void} [onchange] For an owner that keeps descriptions: draw() now returns another. */
  constructor(onchange) {
    this.#onchange = onchange;
  }

  /** @param {string} piece */
  append(piece) {
    this.#text += piece;
    this.#changed();
  }

  /** Returns the whole text. */
  finish() {
    this.#finished = true;
    this.#changed();
    return this.#text;
  }

  /**
   * @param {string} text It need not continue the text so far.
   * @param {boolean} finished
   */
  set(text, finished) {
    if (text === this.#text && finished === this.#finished) return;
    if (this.#finished || !text.startsWith(this.#text)) this.#parsed = blank();
    this.#text = text;
    this.#finished = finished;
    this.#changed();
  }

  draw() {
    this.#drawn ??= h("div", "markdown", [...this.#parsed.settled, ...this.#drawOpen()]);
    return this.#drawn;
  }

  /** Markup that is about to be parsed is held back, so that it does not flash by. Where that can take long, it shows. */
  #drawOpen() {
    const { open, start, end, failed, isOpenLine } = this.#parsed;
    const { words, rest } = this.#unparsed();
    const showsRest = failed || end - start > longBlock;
    if (showsRest && (!end || (isOpenLine && open.at(-1)?.tag === "pre"))) return extend(open, words + rest).map(describe);
    const blocks = extend(open, words).map(describe);
    return showsRest && rest.trim() ? [...blocks, h("p", "", rest.replace(/^\n+/, ""))] : blocks;
  }

  /** What has not been parsed: the plain words that continue the last line, and the rest. */
  #unparsed() {
    const { end, isOpenLine } = this.#parsed;
    const text = this.#text.slice(end);
    const continues = end ? isOpenLine : /^\p{L}/u.test(text);
    const found = continues ? text.search(markup) : 0;
    return found < 0 ? { words: text, rest: "" } : { words: text.slice(0, found), rest: text.slice(found) };
  }

  #changed() {
    this.#drawn = undefined;
    this.#onchange?.();
    parser().add(this);
    redraw();
  }

  /**
   * For the parser: what to parse now, if anything.
   * @returns {import("./markdown-parser.js").Job | undefined}
   */
  job() {
    const parsed = this.#parsed;
    const whole = this.#finished;
    if (parsed.closed || (parsed.failed === "for good" && !whole)) return undefined;
    const isShown = !this.#unparsed().rest.trim();
    const hasGrown = this.#text.length - parsed.end >= (parsed.end - parsed.start - longBlock) * growthShare;
    if (whole ? isShown && !parsed.end : isShown || !hasGrown) return undefined;

    const from = whole ? 0 : parsed.start;
    const text = this.#text.slice(from);
    return {
      text,
      deliver: (document) => {
        if (document?.late) parsed.lateTries++;
        const isFinal = document !== undefined && (!document.late || parsed.lateTries >= maxLateTries);
        if (document?.blocks) advance(parsed, text, from, { ...document, blocks: document.blocks });
        else parsed.failed = isFinal ? "for good" : "for now";
        parsed.closed = whole && isFinal;
        this.#changed();
      },
    };
  }
}

/**
 * How far a text has been parsed.
 * @typedef {object} Parsed
 * @property {import("./dom.js").Child[]} settled The blocks that can no longer change.
 * @property {import("./markdown-elements.js").Part[]} open The blocks after them.
 * @property {number} start Where the open blocks start in the text.
 * @property {number} end Where they end, without the white space after them.
 * @property {boolean} isOpenLine
 * @property {"" | "for now" | "for good"} failed
 * @property {number} lateTries
 * @property {boolean} closed The finished text has had its turn.
 */

/** @returns {Parsed} */
const blank = () => ({ settled: [], open: [], start: 0, end: 0, isOpenLine: false, failed: "", lateTries: 0, closed: false });

/**
 * @param {Parsed} parsed
 * @param {string} text What was parsed.
 * @param {number} from Where that starts in the whole text.
 * @param {import("./markdown-parser.js").ParsedText & {blocks: import("./markdown-elements.js").Part[]}} document
 */
function advance(parsed, text, from, { blocks, settled_blocks: count, settled_length: length }) {
  const trimmed = text.trimEnd();
  parsed.settled = (from ? parsed.settled : []).concat(blocks.slice(0, count).map(describe));
  parsed.open = blocks.slice(count);
  parsed.start = from + length;
  parsed.end = from + trimmed.length;
  parsed.isOpenLine = openLine.test(trimmed.slice(trimmed.lastIndexOf("\n") + 1));
  parsed.failed = "";
}
