// The console's only way to the server: the public HTTP API.

import { Outage, Refusal } from "./errors.js";
import { currentKey, keyAccepted, keyRefused } from "./key.js";

/** How long a reply may take. */
const patience = 15_000;

/** The server sends a keepalive every 5 seconds, so a stream that is silent for this long is dead. */
const silence = 12_000;

/** A file has no keepalives, and comes as fast as the store gives its rows. */
const fileSilence = 60_000;

const noAnswer = () => new Outage("The server does not answer.");

/**
 * A tag for paths and addresses, which escapes what is put into them.
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/**
 * Makes one request with the key in use, and never repeats it: a change must not be made under another key.
 * The reply's body, too, is cut off when the key is dropped.
 * @param {string} url
 * @param {RequestInit & {signal: AbortSignal}} init
 */
async function request(url, init) {
  const { key, signal: keySignal } = currentKey();
  const signal = AbortSignal.any([init.signal, keySignal]);
  /** @returns {never} */
  const lost = () => {
    throw signal.aborted ? signal.reason : new Outage("The server cannot be reached.");
  };
  const response = await fetch(url, { ...init, signal, headers: key ? { Authorization: `Bearer ${key}` } : {} }).catch(lost);
  signal.throwIfAborted();
  if (response.status === 401) keyRefused();
  else if (response.status < 500) keyAccepted();
  if (response.ok) return { response, lost };
  const body = await response.json().catch(() => undefined);
  signal.throwIfAborted();
  throw body?.error?.code ? new Refusal(body.error) : new Outage(`The server answered HTTP ${response.status}.`);
}

/**
 * @param {string} url
 * @param {RequestInit} init
 * @param {number} limit In milliseconds.
 */
async function exchange(url, init, limit) {
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(noAnswer()), limit);
  try {
    const { response, lost } = await request(url, { ...init, signal: AbortSignal.any([late.signal, init.signal ?? late.signal]) });
    return await response.json().catch(lost);
  } finally {
    clearTimeout(timer);
  }
}

/**
 * @template Reply
 * @param {string} url
 * @param {AbortSignal} [signal]
 * @returns {Promise<Reply>}
 */
export const get = (url, signal) => exchange(url, { signal }, patience);

/**
 * Returns nothing if the key lacks the scope.
 * @template Reply
 * @param {string} url
 * @param {AbortSignal} signal
 * @returns {Promise<Reply | undefined>}
 */
export async function getIfAllowed(url, signal) {
  try {
    return await get(url, signal);
  } catch (error) {
    if (error instanceof Refusal && error.reason === "SCOPE_MISSING") return undefined;
    throw error;
  }
}

/**
 * @template Reply
 * @param {"POST" | "PATCH" | "DELETE"} method
 * @param {string} url
 * @param {object} [body] A Blob is sent as it is, and anything else as JSON.
 * @param {number} limit Milliseconds to wait for the reply.
 * @returns {Promise<Reply>}
 */
export function send(method, url, body = {}, limit = patience) {
  const data = body instanceof Blob ? body : new Blob([JSON.stringify(body)]);
  const upload = data.size / 50; // the milliseconds that it takes at 50 kB/s
  return exchange(url, { method, body: method === "DELETE" ? null : data }, limit + upload);
}

/**
 * Posts a form with a file, which takes time to send and then to read.
 * @template Reply
 * @param {string} url
 * @param {FormData} body
 * @param {number} limit Milliseconds to wait for the reply.
 * @param {AbortSignal} [signal]
 * @returns {Promise<Reply>}
 */
export const sendForm = (url, body, limit, signal) => exchange(url, { method: "POST", body, signal }, limit);

/**
 * Returns a file only once all of it has arrived, with what the server has to say about it. The server may take any
 * time to make a file, but once it has begun to send, a long silence means that the connection is dead.
 * @param {string} url
 * @param {AbortSignal} signal
 */
export async function getFile(url, signal) {
  const connection = new AbortController();
  const { response, lost } = await request(url, { signal: AbortSignal.any([signal, connection.signal]) });
  const reader = response.body?.getReader();
  const pieces = [];
  for (;;) {
    const watchdog = setTimeout(() => connection.abort(noAnswer()), fileSilence);
    const piece = await reader
      ?.read()
      .catch(lost)
      .finally(() => clearTimeout(watchdog));
    if (!piece?.value) return { pieces, notice: decodeURIComponent(response.headers.get("Runnel-Notice") ?? "") };
    pieces.push(new Blob([piece.value])); // which the browser can keep on disk
  }
}

/** For a request_id. crypto.randomUUID is missing on plain HTTP beyond loopback. */
export const newRequestID = () => `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;

/**
 * Returns the first page of a list that is not empty: a filter can leave whole pages empty.
 * @template {string} Name
 * @template {Record<Name, unknown[]> & {next_page_token: string}} Page
 * @param {Name} name Both the list's path and its field in a page.
 * @param {URLSearchParams} filters
 * @param {AbortSignal} [signal]
 * @returns {Promise<Page>}
 */
export async function list(name, filters, signal) {
  for (const query = new URLSearchParams(filters); ; ) {
    /** @type {Page} */
    const page = await get(`/v1/${name}?${query}`, signal);
    if (page[name].length || !page.next_page_token) return page;
    query.set("page_token", page.next_page_token);
  }
}

/** @type {(filters: URLSearchParams, signal?: AbortSignal) => Promise<ListRunsResponse>} */
export const listRuns = (filters, signal) => list("runs", filters, signal);

/**
 * Yields a stream's messages as they come, and an empty list for a keepalive. EventSource cannot send a key, so this
 * reads the events itself.
 * @template Message
 * @param {string} url
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Message[]>}
 */
export async function* readStream(url, signal) {
  const connection = new AbortController();
  const watch = () => setTimeout(() => connection.abort(noAnswer()), silence);
  let watchdog = watch();
  try {
    const { response, lost } = await request(url, { signal: AbortSignal.any([signal, connection.signal]) });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let partial = "";
    for (let chunk = await reader?.read().catch(lost); chunk?.value !== undefined; chunk = await reader?.read().catch(lost)) {
      clearTimeout(watchdog);
      const lines = chunk.value.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      const messages = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
      const failure = messages.at(-1)?.error?.code && messages.pop().error; // a batch's result has an error too, as text
      yield messages;
      if (failure) throw new Refusal(failure);
      watchdog = watch();
    }
  } finally {
    clearTimeout(watchdog);
    connection.abort();
  }
}
