// Keeps the reader's place: the scroll position across Back and reload, and the end of a page that grows.

import { readDraft, writeDraft } from "./drafts.js";
import { pageState } from "./page.js";

history.scrollRestoration = "manual"; // the browser would try before the data has come

let entry = "";

/** @type {number | undefined} Where to scroll once the page is long enough. */
let wanted;

export function savePlace() {
  if (entry) writeDraft(`scroll ${entry}`, String(wanted ?? scrollY));
}

/** Goes to the top of a new entry of the history, or to where the reader left an old one. */
export function enterPlace() {
  if (!history.state) history.replaceState(String(Math.random()), "");
  entry = history.state;
  wanted = Number(readDraft(`scroll ${entry}`)) || undefined;
  scrollTo(0, 0);
}

const following = () => pageState("following", () => ({ on: false }));

/**
 * A view calls this as it draws, to keep a reader who is at the end of the page there while it grows.
 * @param {boolean} on
 */
export function followEnd(on) {
  following().on = on;
}

/** @param {() => void} update */
export function keepingPlace(update) {
  const root = document.documentElement;
  const wasFollowing = following().on && root.scrollTop + root.clientHeight >= root.scrollHeight - 80;
  update();
  if (wanted !== undefined) {
    scrollTo(0, wanted);
    if (scrollY >= wanted - 1) wanted = undefined;
  } else if (wasFollowing && getSelection()?.isCollapsed) {
    root.scrollTop = root.scrollHeight;
  }
}

function yieldToReader() {
  wanted = undefined;
}

addEventListener("pagehide", savePlace);
for (const type of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(type, yieldToReader, { passive: true });
}
