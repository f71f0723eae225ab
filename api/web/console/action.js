// Everything that a person asks the server to do is an action, which shows its outcome beside its buttons.

import { h } from "./dom.js";
import { explain, isPassing, Outage } from "./errors.js";
import { liveEvents, refreshAll } from "./live.js";
import { pageState, redraw } from "./page.js";
import { reveal } from "./place.js";

/**
 * It returns a string to have it shown, and throws an Error in plain words to refuse. Its signal ends when the page
 * is left or the key is dropped: work of several steps checks it between them.
 * @typedef {(signal: AbortSignal) => Promise<unknown>} Work
 */

/** The milliseconds for which a brief outage's message stays, so that it can be read. */
const readingTime = 5000;

class Action {
  busy = false;
  /** What the last work returned, if it succeeded with a string. */
  remark = "";
  /** @type {unknown} */
  #error;
  #errorTime = 0;
  #recovered = false;
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#signal = signal;
    const recover = () => {
      this.#recovered = isPassing(this.#error);
    };
    liveEvents.addEventListener("recover", recover, { signal });
    // An outage can be too brief for any load to notice. A refusal is not over just because the server answers.
    const contact = () => this.#error instanceof Outage && performance.now() - this.#errorTime > readingTime && recover();
    liveEvents.addEventListener("contact", contact, { signal });
  }

  /**
   * A handler, such as a form's onsubmit, that does one piece of work at a time. Controls are not disabled meanwhile,
   * since that would take the keyboard's focus away.
   * @param {Work} work
   */
  handler(work) {
    return async (/** @type {Event} */ event) => {
      event.preventDefault();
      if (this.busy) return;
      this.reset();
      this.busy = true;
      try {
        const remark = await work(this.#signal);
        if (typeof remark === "string") this.remark = remark;
      } catch (error) {
        this.#error = error;
        this.#errorTime = performance.now();
      }
      this.busy = false;
      refreshAll();
      redraw();
    };
  }

  /** Takes the outcome off the page. */
  reset() {
    this.remark = "";
    this.#error = undefined;
    this.#recovered = false;
    redraw();
  }

  /**
   * @param {string} label
   * @param {Work} [work] Without it, the button submits its form.
   */
  button(label, work, className = "") {
    const properties = { key: label, className: `guarded ${className}`, ariaBusy: String(this.busy) };
    return h("button", work ? { ...properties, type: "button", onclick: this.handler(work) } : properties, label);
  }

  /** The refusal or the remark. It belongs right after the buttons, in their row. */
  outcome() {
    if (!this.#error || this.#recovered) {
      const remark = this.#recovered ? "The server is back. Try again if this has not taken effect." : this.remark;
      return remark && h("span", { key: "remark", className: "outcome muted", role: "status" }, remark);
    }
    const doubt = this.#error instanceof Outage ? " This may not have taken effect." : "";
    return h("span", { key: "refusal", className: "outcome refusal", role: "alert", onmount: reveal }, explain(this.#error) + doubt);
  }
}

/**
 * The action of this name in the page. Buttons that exclude each other, such as Approve and Deny, share one.
 * @param {string} name
 */
export const action = (name) => pageState(`action ${name}`, (signal) => new Action(signal));
