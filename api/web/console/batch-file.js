// The file of a new batch, and the server's preview of it. The console never reads rows itself.

import { path, sendForm } from "./api.js";
import { isPassing } from "./errors.js";
import { liveEvents } from "./live.js";
import { redraw } from "./page.js";

/** The server's limit. It is checked here too, since a browser may miss a refusal that comes while it is sending. */
const mostMiB = 64;

/** Each preview sends the whole file, so a larger one is sent again only on request. */
const smallBytes = 2 << 20;

/** The milliseconds without typing after which a small file is previewed again. */
const typingPause = 400;

/** What the server allows a file to arrive in, and as long again to read it. */
const fileTime = 600_000;

/**
 * @typedef {object} Preview
 * @property {boolean} ready
 * @property {number} row_count
 * @property {number} file_row_count
 * @property {string} digest
 * @property {string[]} [sheets]
 * @property {string[]} [columns]
 * @property {string[]} [notices]
 * @property {{custom_id: string, input: string, cut: boolean}[]} [prompts]
 * @property {{sheet: string, line: number, message: string, field: string}[]} [mistakes]
 * @property {number} mistake_count
 * @property {boolean} skippable
 */

/** @typedef {Record<string, string | string[]>} Fields Of the server's form. Empty ones are not sent, and a list repeats its field. */

export class BatchFile {
  /** @type {File | undefined} */
  file;
  /** @type {Preview | undefined} The latest, which may be for earlier fields. */
  preview;
  /** @type {unknown} Why the file could not be chosen, or the latest preview failed. */
  error;
  checking = false;
  /** The fields, as JSON, of the preview that was last asked for. */
  #asked = "";
  #round = new AbortController();
  /** How many previews in a row have met an outage. */
  #outages = 0;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    signal.addEventListener("abort", () => this.#round.abort());
    liveEvents.addEventListener("recover", () => this.#askAgain(), { signal });
  }

  /**
   * Takes a copy, so that what runs is what was previewed even if the file is saved again.
   * @param {File} chosen
   */
  async choose(chosen) {
    const round = this.#nextRound();
    Object.assign(this, { file: undefined, preview: undefined, error: undefined, checking: false });
    try {
      if (chosen.size > mostMiB << 20) throw new Error(`${chosen.name} is larger than ${mostMiB} MiB. Split it, or use the command line.`);
      const content = await chosen.arrayBuffer();
      if (round.aborted) return;
      this.file = new File([content], chosen.name);
      this.#asked = "";
    } catch (error) {
      this.error = error;
    }
    redraw();
  }

  /**
   * Whether the preview, or its error, is for these fields.
   * @param {Fields} reading
   */
  isCurrent(reading) {
    return !this.checking && this.#asked === JSON.stringify(reading);
  }

  /**
   * Previews a file that is new, or that is small and has new fields.
   * @param {string} agent
   * @param {Fields} reading
   */
  keepCurrent(agent, reading) {
    if (!this.file || this.#asked === JSON.stringify(reading)) return;
    if (!this.#asked) this.check(agent, reading);
    else if (this.file.size <= smallBytes) this.check(agent, reading, typingPause);
  }

  /**
   * @param {string} agent
   * @param {Fields} reading
   */
  async check(agent, reading, delay = 0) {
    const round = this.#nextRound();
    this.#asked = JSON.stringify(reading);
    this.checking = true;
    redraw();
    await new Promise((resolve) => setTimeout(resolve, delay));
    const outcome = await this.send(agent, { ...reading, dry_run: "true" }, round).then(
      (preview) => ({ preview, error: undefined }),
      (error) => ({ error }),
    );
    if (round.aborted) return;
    Object.assign(this, outcome, { checking: false });
    this.#outages = isPassing(this.error) ? this.#outages + 1 : 0;
    // Each try sends the whole file, so the pauses grow.
    if (this.#outages) setTimeout(() => round.aborted || this.#askAgain(), 1000 * Math.min(2 ** this.#outages, 60));
    redraw();
  }

  /** Has keepCurrent() repeat a preview that met an outage. */
  #askAgain() {
    if (this.checking || !isPassing(this.error)) return;
    this.#asked = "";
    redraw();
  }

  /**
   * @template Reply
   * @param {string} agent
   * @param {Fields} fields
   * @param {AbortSignal} [signal]
   * @returns {Promise<Reply>}
   */
  send(agent, fields, signal) {
    const form = new FormData();
    // In a field that is a string, the browser would turn each line end into CR LF.
    for (const [name, value] of Object.entries(fields)) {
      for (const text of [value].flat().filter(Boolean)) form.append(name, new Blob([text]));
    }
    form.set("file", this.file ?? "");
    return sendForm(path`/agents/${agent}/batches`, form, fileTime, signal);
  }

  #nextRound() {
    this.#round.abort();
    this.#round = new AbortController();
    return this.#round.signal;
  }
}
