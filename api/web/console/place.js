// Keeps the reader's place: scroll positions across Back and reload, and the end of a page that grows.

import { readDraft, writeDraft } from "./drafts.js";
import { keyGeneration } from "./generation.js";
import { pageState } from "./page.js";

history.scrollRestoration = "manual"; // the browser would try before the data has come

let entry = "";

/**
 * A list can have other entries when the reader comes back, so elements with an ID and the class "landmark" say more
 * than an offset does. `landmarks` has those that were in sight, each with its distance from the window's top.
 * @typedef {{top: number, landmarks: {id: string, top: number}[]}} Place
 */

/** @type {Place | undefined} Where to scroll once the page has loaded. */
let wanted;

/** @param {Element} element */
function isInSight(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/** @param {string} selector */
const inSight = (selector) => [...document.querySelectorAll(selector)].filter(isInSight);

export function savePlace() {
  const landmarks = inSight(".landmark").map((element) => ({ id: element.id, top: element.getBoundingClientRect().top }));
  if (entry) writeDraft(`scroll ${entry}`, JSON.stringify(wanted ?? { top: scrollY, landmarks }));
}

/** Goes to the top of a new entry of the history, or to where the reader left an old one. */
export function enterPlace() {
  if (!history.state) history.replaceState(`${keyGeneration()} ${Math.random()}`, "");
  entry = history.state;
  const saved = readDraft(`scroll ${entry}`);
  wanted = saved ? JSON.parse(saved) : undefined;
  if (!wanted?.top) wanted = undefined;
  scrollTo(0, 0);
}

/** @param {Place} place Returns whether that is done, and need not be tried again as the page grows. */
function returnTo(place) {
  for (const { id, top } of place.landmarks) {
    const element = document.getElementById(id);
    if (!element) continue;
    scrollBy(0, element.getBoundingClientRect().top - top);
    return true;
  }
  if (place.landmarks.length) return !document.querySelector(".loading");
  scrollTo(0, place.top);
  return scrollY >= place.top - 1;
}

/**
 * Properties for a box that scrolls by itself.
 * @param {string} name Unique in the page.
 */
export function keptScroll(name) {
  const draftName = () => `scroll ${entry} ${name}`;
  return {
    onscroll(/** @type {Event} */ event) {
      const box = /** @type {Element} */ (event.target);
      writeDraft(draftName(), `${box.scrollLeft} ${box.scrollTop}`);
    },
    onmount(/** @type {HTMLElement} */ box) {
      const [left, top] = readDraft(draftName())?.split(" ") ?? [];
      if (top) box.scrollTo(Number(left), Number(top)); // only then, since it forces a layout
    },
  };
}

const following = () => pageState("following", () => ({ on: false }));

/**
 * A view calls this as it draws, to keep a reader who is at the end of the page there while it grows.
 * @param {boolean} on
 */
export function followEnd(on) {
  following().on = on;
}

/**
 * Following would put the next question's buttons where the last one's were. Nothing tells where a finger aims, so
 * a question that someone else has answered counts for as long as it is in sight.
 */
const mayAimAtQuestion = () =>
  Boolean(document.querySelector(".asked:hover") && document.querySelector(".asked.pending")) || inSight(".overtaken").length > 0;

/** @type {Element | undefined} */
let toReveal;

/**
 * An onmount that scrolls an element into sight, unless the reader has scrolled away from its row.
 * @param {Element} element
 */
export function reveal(element) {
  toReveal = element;
}

/** @param {() => void} update What it scrolls to hold the page still comes first, so that it undoes nothing here. */
export function keepingPlace(update) {
  const root = document.documentElement;
  const wasFollowing = following().on && root.scrollTop + root.clientHeight >= root.scrollHeight - 80;
  // A page that has become too short never reaches its place, and must not go on trying under the pointer.
  if (wanted && document.querySelector(":is(.asked, .steady, .guarded):hover")) wanted = undefined;
  update();
  if (wanted) {
    if (returnTo(wanted)) wanted = undefined;
  } else if (wasFollowing && getSelection()?.isCollapsed && !mayAimAtQuestion()) {
    root.scrollTop = root.scrollHeight;
  }
  if (toReveal?.parentElement && isInSight(toReveal.parentElement)) toReveal.scrollIntoView({ block: "nearest" });
  toReveal = undefined;
}

function yieldToReader() {
  wanted = undefined;
}

addEventListener("pagehide", savePlace);
for (const type of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(type, yieldToReader, { passive: true });
}
