// Has the server parse the page's Markdown, many texts to a request and a few requests a second.

import { send } from "./api.js";
import { isPassing } from "./errors.js";
import { pageState } from "./page.js";

/**
 * @typedef {object} ParsedText
 * @property {import("./markdown-elements.js").Part[]} [blocks]
 * @property {number} settled_blocks
 * @property {number} settled_length
 * @property {boolean} [late] It has no blocks for lack of time.
 */

/** @typedef {{text: string, deliver: (document?: ParsedText) => void}} Job Without a document, there is none yet. */
/** @typedef {{job: () => Job | undefined}} Source */

const interval = 200;
const intervalInOutage = 2000;

/** After this long without a reply, texts are shown as they are. */
const slow = 1000;

// The server's limits for one request. A character can take six bytes of JSON.
const maxTexts = 200;
const maxLength = 256 * 1024;

/** @type {ParsedText} */
const unparsable = { settled_blocks: 0, settled_length: 0 };

class Parser {
  /** @type {Set<Source>} */
  #waiting = new Set();
  #timer = 0;
  #earliest = 0;
  #rounds = Promise.resolve();
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#signal = signal;
  }

  /** @param {Source} source It is asked for its job when the next request is made. */
  add(source) {
    this.#waiting.add(source);
    this.#timer ||= setTimeout(() => this.#nextRound(), this.#earliest - performance.now());
  }

  /**
   * Parses what waits without delay. A view awaits this to show texts in their final shape from the start.
   * @param {number} patience The most milliseconds to wait for that.
   */
  flush(patience = slow) {
    return Promise.race([this.#nextRound(), new Promise((resolve) => setTimeout(resolve, patience))]);
  }

  #nextRound() {
    this.#rounds = this.#rounds.then(() => this.#round());
    return this.#rounds;
  }

  async #round() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    const jobs = [...this.#waiting].flatMap((source) => source.job() ?? []);
    this.#waiting.clear();
    /** @type {Job[]} */
    let batch = [];
    let length = 0;
    for (const job of jobs) {
      if (job.text.length > maxLength) {
        job.deliver(unparsable);
        continue;
      }
      if (batch.length === maxTexts || length + job.text.length > maxLength) {
        await this.#parse(batch);
        batch = [];
        length = 0;
      }
      batch.push(job);
      length += job.text.length;
    }
    if (batch.length) await this.#parse(batch);
  }

  /** @param {Job[]} jobs */
  async #parse(jobs) {
    if (this.#signal.aborted) return;
    this.#earliest = performance.now() + interval;
    const showUnparsed = () => {
      for (const job of this.#signal.aborted ? [] : jobs) job.deliver();
    };
    const timer = setTimeout(showUnparsed, slow);
    /** @type {{documents: ParsedText[]}} */
    const { documents } = await send("POST", "/console/markdown", { texts: jobs.map((job) => job.text) }).catch((error) => {
      this.#earliest = performance.now() + intervalInOutage;
      return { documents: isPassing(error) ? [] : jobs.map(() => unparsable) };
    });
    clearTimeout(timer);
    if (this.#signal.aborted) return;
    if (documents.some((document) => document.late)) this.#earliest = performance.now() + intervalInOutage;
    for (const [i, job] of jobs.entries()) job.deliver(documents[i]);
  }
}

export const parser = () => pageState("markdown", (signal) => new Parser(signal));
