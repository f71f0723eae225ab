import { Markdown } from "./markdown.js";

const endStates = ["RUN_STATE_SUCCEEDED", "RUN_STATE_FAILED", "RUN_STATE_CANCELLED"];

/** @param {Message | undefined} message */
export const hasEnded = (message) => endStates.includes(message?.run_state ?? "");

/** @param {Message} message */
export const isFromUser = (message) => message.role === "ROLE_USER";

/** Of a run's imported messages, this many are shown at first. */
const shownImports = 20;

/** @param {Message} message */
const hasAllResults = (message) => message.tool_calls.every((call) => call.result);

/**
 * Whether a message of a run in progress is there to stay. An answer without calls may yet be rejected.
 * @param {Message} message
 */
const isLasting = (message) => !message.imported && Boolean(message.create_time) && (isFromUser(message) || message.tool_calls.length > 0);

/** @param {Message} message Tells the lasting messages of a run apart. */
const identify = (message) => [message.role, message.imported, message.create_time, message.tool_calls[0]?.id, message.text].join(" ");

/**
 * One run of a conversation: its messages as ListMessages last gave them, and the text that has arrived since.
 * Both carry the run's sequence, so no piece is shown twice or left out, whichever of them is ahead.
 */
export class Turn {
  /** @type {Message[]} */
  messages = [];
  /** @type {Message[]} Imported messages that come before those. There can be thousands. */
  folded = [];
  /** @type {Run | undefined} Only the latest turn and those that have not ended have it. */
  run;
  state = "";
  /** Of the last event that the listed messages cover. */
  sequence = 0;
  /** @type {RunEvent[]} The later ones. */
  #events = [];
  /** @type {Markdown[]} For the model's messages in order, so that one which is listed anew keeps its elements. */
  #answers = [];

  /** @param {string} id The run's. */
  constructor(id) {
    this.id = id;
  }

  get ended() {
    return endStates.includes(this.state);
  }

  /** The messages that its request brought. */
  get history() {
    return [...this.folded, ...this.messages.filter((message) => message.imported)];
  }

  get awaitsApproval() {
    return this.messages.some((message) => message.tool_calls.some((call) => call.state === "TOOL_CALL_STATE_AWAITING_APPROVAL"));
  }

  /** What the user wrote in this turn: the question, and any messages that steered it. */
  get questions() {
    return this.messages.filter((message) => isFromUser(message) && !message.imported);
  }

  /**
   * Returns the messages before one that was just listed, if they are known and need not be read again.
   * @param {Message} message
   */
  before(message) {
    if (!this.ended && !isLasting(message)) return undefined;
    const identity = identify(message);
    const index = this.messages.findLastIndex((known) => identify(known) === identity);
    if (index < 0) return undefined;
    const earlier = this.messages.slice(0, index);
    return this.ended || earlier.every(hasAllResults) ? [...this.folded, ...earlier] : undefined;
  }

  /** @param {Message[]} messages All of the run's, in order. */
  replace(messages) {
    const firstShown = Math.max(0, messages.findIndex((message) => !message.imported) - shownImports);
    this.folded = messages.slice(0, firstShown);
    this.messages = messages.slice(firstShown);
    // A run's messages are read at different times. Only its end can change, and that is the latest reading.
    this.state = messages.at(-1)?.run_state ?? "";
    this.sequence = Number(messages.at(-1)?.last_sequence);
    this.#events = this.#events.filter((event) => Number(event.sequence) > this.sequence);
    for (const event of this.#events) this.#fold(event);
    for (const [i, message] of this.#replies().entries()) this.answer(i).set(message.text, !message.partial);
    this.#answers.length = this.#replies().length;
  }

  /** @param {RunEvent} event */
  apply(event) {
    if (Number(event.sequence) <= this.sequence) return;
    this.#events.push(event);
    this.#fold(event);
    const last = this.#replies().length - 1;
    if (event.text_delta) this.answer(last).append(event.text_delta.text);
    else if (event.turn_finished) this.#answers[last]?.finish();
    else if (event.turn_voided) this.#answers.length = last + 1;
  }

  /** @param {number} index Among the model's messages. */
  answer(index) {
    this.#answers[index] ??= new Markdown();
    return this.#answers[index];
  }

  #replies() {
    return this.messages.filter((message) => !isFromUser(message));
  }

  /** @param {RunEvent} event Only its effect on text counts here. The next listing has the rest. */
  #fold(event) {
    const partial = this.messages.findLast((message) => message.partial);
    const pending = this.messages.find((message) => message.pending);
    if (event.text_delta && partial) partial.text += event.text_delta.text;
    else if (event.text_delta) this.#begin(event.text_delta.text);
    else if (event.turn_finished && partial) partial.partial = false;
    else if (event.turn_voided) this.messages = this.messages.filter((message) => message !== partial);
    else if (event.message_added && pending) pending.pending = false;
  }

  /** @param {string} text */
  #begin(text) {
    const question = /** @type {Message} */ (this.questions[0]);
    const reply = { ...question, role: "ROLE_ASSISTANT", text, attachments: [], abridged: false, partial: true };
    this.messages.splice(this.messages.findLastIndex((message) => !message.pending) + 1, 0, reply);
  }
}
