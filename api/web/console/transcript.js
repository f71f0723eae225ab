// A conversation's turns, kept current. ListMessages is the authority on what they hold. The events of the run in
// progress bring its text, and say when to list again.

import { get, path } from "./api.js";
import { Refusal } from "./errors.js";
import { live, watchRun } from "./live.js";
import { parser } from "./markdown-parser.js";
import { hasEnded, Turn } from "./turn.js";

const pageSize = 40;
const updateSize = 4;
const pollTime = 1500;

/** The longest that the first paint waits for Markdown. */
const firstPaintTime = 100;

/** Events that come this close together are followed by one listing. */
const settleTime = 50;

/** The most turns, from the end, whose runs are read to say what holds them up. */
const maxQueued = 4;

/**
 * Where a reading backwards has come to.
 * @typedef {object} Cursor
 * @property {string} token
 * @property {Message[]} held The messages of the oldest run that was reached, newest first. The next page may have more.
 * @property {Message[][]} [spare] Whole runs that were read, and are not shown yet.
 */

/**
 * @typedef {object} Reading
 * @property {number} size Of the first page.
 * @property {(oldest: Message) => boolean} [isEnough] Is asked after each page, about the oldest whole run.
 * @property {(message: Message) => Message[] | undefined} [recall] Gives the messages of its run before one, which ends the reading.
 * @property {AbortSignal} signal
 */

/**
 * Reads backwards until some whole runs are enough, or there are no more. Each run is its messages in order.
 * @param {string} id
 * @param {Cursor} cursor
 * @param {Reading} reading
 */
async function readRuns(id, { token, held: begun }, { size, isEnough, recall, signal }) {
  /** @type {Message[][]} */
  const runs = [];
  let held = [...begun];
  for (let isDone = false; !isDone; size = Math.min(2 * size, 500)) {
    const query = new URLSearchParams({ newest_first: "true", page_size: String(size), page_token: token });
    /** @type {ListMessagesResponse} */
    const page = await get(`${path`/v1/sessions/${id}/messages`}?${query}`, signal);
    for (const message of page.messages) {
      if (held[0] && held[0].run_id !== message.run_id) {
        runs.unshift(held.toReversed());
        held = [];
      }
      held.push(message);
      const known = recall?.(message);
      if (known) return { runs: [[...known, ...held.toReversed()], ...runs], cursor: { token, held } };
    }
    token = page.next_page_token;
    if (!token && held.length) runs.unshift(held.toReversed());
    const oldest = runs[0]?.at(-1);
    isDone = !token || Boolean(oldest && isEnough?.(oldest));
  }
  return { runs, cursor: { token, held } };
}

export class Transcript {
  /** @type {Turn[]} Oldest first. Each is whole. */
  turns = [];
  /** @type {Cursor} */
  #earlier = { token: "", held: [] };
  /** @type {Session | undefined} As it was before the last listing. */
  #listed;
  /** @type {{turn?: Turn, stop: AbortController}} */
  #watch = { stop: new AbortController() };
  #isBehind = false;
  /** @type {AbortSignal | undefined} That of the load in flight. */
  #loading;
  #signal;
  #firstID;

  /**
   * @param {AbortSignal} signal
   * @param {string} id
   * @param {string} [firstID] The run to begin with. A page that begins as it did before has the same scroll positions.
   */
  constructor(signal, id, firstID) {
    this.id = id;
    this.#firstID = firstID;
    this.#signal = signal;
    /** @type {import("./live.js").Live<Session>} It has a value once there are turns to draw. */
    this.session = live(
      signal,
      (signal) => this.#load(signal),
      () => (this.#isBehind ? settleTime : pollTime),
    );
  }

  get hasEarlier() {
    return Boolean(this.#earlier.token || this.#earlier.spare?.length);
  }

  /** The turn that the others wait for. */
  get active() {
    return this.turns.find((turn) => !turn.ended);
  }

  /**
   * Reads some earlier turns, and returns the function that adds them.
   * @param {AbortSignal} signal
   */
  async readEarlier(signal) {
    const from = this.#earlier;
    const { runs, cursor } = await this.#readBefore(from, signal);
    signal.throwIfAborted();
    const turns = runs.map((messages) => this.#turnOf(messages));
    await parser().flush();
    return () => {
      if (from !== this.#earlier) return;
      this.turns = [...turns, ...this.turns];
      this.#earlier = cursor;
    };
  }

  /**
   * @param {Cursor} from
   * @param {AbortSignal} signal
   */
  async #readBefore({ spare, ...cursor }, signal) {
    if (spare?.length) return { runs: spare, cursor };
    return readRuns(this.id, cursor, { size: pageSize, isEnough: () => true, signal }).catch((error) => {
      if (!(error instanceof Refusal && error.field === "page_token")) throw error;
      this.#listed = undefined;
      throw new Error("A turn was deleted meanwhile, so the conversation was loaded anew.");
    });
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    this.#loading = signal;
    this.#isBehind = false;
    try {
      /** @type {Session} */
      const session = await get(path`/v1/sessions/${this.id}`, signal);
      const before = this.#listed;
      const isSame = before?.update_time === session.update_time && before.run_count === session.run_count;
      if (!isSame || this.active) await this.#list(session, signal);
      return session;
    } finally {
      if (this.#loading === signal) this.#loading = undefined;
    }
  }

  /**
   * Reads the end of the conversation, back to a message that cannot have changed.
   * @param {Session} session
   * @param {AbortSignal} signal
   */
  async #list(session, signal) {
    const isFresh = !this.#listed || !this.turns.length || Number(session.run_count) < Number(this.#listed.run_count);
    const firstID = this.session.value ? undefined : this.#firstID;
    const isEnough = (/** @type {Message} */ oldest) => hasEnded(oldest) && oldest.run_id <= (firstID ?? oldest.run_id);
    const reading = isFresh ? { size: pageSize, isEnough } : { size: updateSize, recall: this.#recaller() };
    const { runs, cursor } = await readRuns(this.id, { token: "", held: [] }, { ...reading, signal });
    const summaries = await this.#readSummaries(runs, signal);
    signal.throwIfAborted();

    // More may have been read than is shown, and the top of the page must stay as it is.
    const first = runs.findIndex(([message]) => message?.run_id === (isFresh ? firstID : this.turns[0]?.id));
    const spare = runs.splice(0, Math.max(first, 0));
    const latest = runs.map((messages) => this.#turnOf(messages));
    for (const turn of latest) turn.run = summaries.find((run) => run.id === turn.id) ?? turn.run;
    const overlap = isFresh ? -1 : this.turns.findIndex((turn) => turn.id === latest[0]?.id);
    if (overlap < 0) this.#earlier = { ...cursor, spare };
    // A retry has the messages of the run that it continues, wherever that was.
    const kept = this.turns.slice(0, Math.max(overlap, 0)).filter((turn) => !summaries.some((run) => run.retry_of === turn.id));
    this.turns = [...kept, ...latest];
    this.#listed = session;
    this.#follow();
    // A reader who comes back needs the answers' final heights to find their place.
    if (!this.session.value) await parser().flush(firstID ? undefined : firstPaintTime);
  }

  /** A turn that is queued behind the active one cannot end a reading, since that one may have changed. */
  #recaller() {
    const turns = this.active ? this.turns.slice(0, this.turns.indexOf(this.active) + 1) : this.turns;
    const known = new Map(turns.map((turn) => [turn.id, turn]));
    return (/** @type {Message} */ message) => known.get(message.run_id)?.before(message);
  }

  /**
   * @param {Message[][]} runs
   * @param {AbortSignal} signal
   * @returns {Promise<Run[]>}
   */
  #readSummaries(runs, signal) {
    const lasts = runs.flatMap((messages) => messages.slice(-1));
    const open = lasts.filter((message) => !hasEnded(message));
    const wanted = new Set([open[0], ...open.slice(-maxQueued), lasts.at(-1)].flatMap((message) => message?.run_id ?? []));
    return Promise.all([...wanted].map((id) => get(path`/v1/runs/${id}`, signal)));
  }

  /** @param {Message[]} messages */
  #turnOf(messages) {
    const id = messages[0]?.run_id ?? "";
    const turn = this.turns.findLast((candidate) => candidate.id === id) ?? new Turn(id);
    turn.replace(messages);
    return turn;
  }

  /** A conversation's runs go one at a time, so one stream is enough. */
  #follow() {
    const turn = this.active;
    if (turn === this.#watch.turn) return;
    this.#watch.stop.abort();
    this.#watch = { turn, stop: new AbortController() };
    if (!turn) return;
    /** @param {RunEvent} event */
    const deliver = (event) => {
      turn.apply(event);
      if (!event.text_delta && !event.reasoning_delta && !event.tool_call_progress) this.#catchUp();
    };
    watchRun(AbortSignal.any([this.#signal, this.#watch.stop.signal]), turn.id, deliver, turn.sequence);
  }

  /** A refresh would end the load in flight, and a stream of events could do so for ever. So that load is followed up. */
  #catchUp() {
    if (this.#isBehind) return;
    this.#isBehind = true;
    setTimeout(() => this.#isBehind && !this.#loading && this.session.refresh?.(), settleTime);
  }
}
