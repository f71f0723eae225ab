// When the page is drawn, and what lasts from one drawing to the next. Whatever changes state calls redraw(), and
// the whole page is then described again. live(), action() and draft() do so by themselves.

/** @type {() => void} */
let paint = () => {};
let frame = 0;

/** @param {() => void} painter */
export function paintWith(painter) {
  paint = painter;
}

/** Draws the page before the next frame, once however often it is called. */
export function redraw() {
  frame ||= requestAnimationFrame(redrawNow);
}

export function redrawNow() {
  cancelAnimationFrame(frame);
  frame = 0;
  paint();
}

/** @type {Map<string, any>} */
const states = new Map();
let visit = new AbortController();

/** Ends the visit to a page, with its state and its requests, and returns the signal of the next. */
export function beginVisit() {
  visit.abort();
  visit = new AbortController();
  states.clear();
  return visit.signal;
}

/**
 * State for a component, which is made on first use and lasts until the page is left.
 * @template State
 * @param {string} name Unique in the page.
 * @param {(signal: AbortSignal) => State} create
 * @returns {State}
 */
export function pageState(name, create) {
  if (!states.has(name)) states.set(name, create(visit.signal));
  return states.get(name);
}
