// Nothing moves under the pointer. Lists keep their order, the page scrolls to undo a shift, and as a last guard a
// button that has just moved, or taken another's place, ignores the pointer for a moment.

import { h } from "./dom.js";
import { pageState, redraw } from "./page.js";

/**
 * @template Item
 * @typedef {{key: string, item: Item, gone: boolean}} Entry
 */

/**
 * The entries of a list in the order in which they first came. One that has left the list stays, as it last was,
 * with `gone` set: draw it with `keepHeight`. New ones go last. tidy() starts again from the list as it is.
 * @template Item
 * @param {string} name
 * @param {Item[]} items
 * @param {(item: Item) => string} keyOf
 */
export function steadyQueue(name, items, keyOf) {
  const known = pageState(`list ${name}`, () => /** @type {Map<string, Entry<Item>>} */ (new Map()));
  for (const entry of known.values()) entry.gone = true;
  for (const item of items) known.set(keyOf(item), { key: keyOf(item), item, gone: false });
  const tidy = () => {
    known.clear();
    redraw();
  };
  return { entries: [...known.values()], tidy };
}

/** Whether someone may be aiming at, typing in or reading an element of the class "steady". */
function isEngaged() {
  const selection = getSelection();
  const selecting = selection?.isCollapsed === false && selection.anchorNode?.parentElement?.closest(".steady");
  return scrollY > 0 || Boolean(selecting || document.querySelector(".steady:hover, .steady:focus-within"));
}

/**
 * The entries of a list that has its newest first. While someone is engaged with it, its entries are updated but
 * neither come, go nor move, and `more` is a button that brings it up to date. Give its element the class "steady",
 * and put `more` in the title.
 * @template Item
 * @param {string} name
 * @param {Item[]} items
 * @param {(item: Item) => string} keyOf
 */
export function steadyFeed(name, items, keyOf) {
  const feed = pageState(`list ${name}`, () => ({ entries: /** @type {Entry<Item>[]} */ ([]) }));
  const latest = new Map(items.map((item) => [keyOf(item), { key: keyOf(item), item, gone: false }]));
  const held = feed.entries.length > 0 && isEngaged();
  feed.entries = held ? feed.entries.map((entry) => latest.get(entry.key) ?? { ...entry, gone: true }) : [...latest.values()];
  const unseen = latest.size - feed.entries.filter((entry) => !entry.gone).length;
  const onclick = () => {
    feed.entries = [];
    redraw();
  };
  const gone = feed.entries.filter((entry) => entry.gone).length;
  const label = unseen > 0 ? `Show ${unseen} new` : `Hide ${gone} no longer here`;
  return { entries: feed.entries, more: unseen + gone > 0 && h("button", { className: "small more", onclick }, label) };
}

/** About the time that a person needs to notice a change and hold back a click. */
const guardTime = 600;

/** @type {WeakMap<Element, number>} */
const guards = new WeakMap();

/** @param {Element} button */
function guard(button) {
  button.ariaDisabled = "true";
  const release = () => {
    button.ariaDisabled = null;
  };
  clearTimeout(guards.get(button));
  guards.set(button, setTimeout(release, guardTime));
}

/** @param {MouseEvent} event A click from the keyboard has no detail, and goes where the focus is, so it is safe. */
function dropGuardedClick(event) {
  if (!event.detail || !(event.target instanceof Element) || !event.target.closest(".guarded[aria-disabled]")) return;
  event.preventDefault();
  event.stopPropagation();
}
addEventListener("click", dropGuardedClick, { capture: true });

function locateButtons() {
  const buttons = [...document.querySelectorAll(".guarded")];
  return new Map(buttons.map((button) => [button, { label: button.textContent, box: button.getBoundingClientRect() }]));
}

/**
 * @param {DOMRect} a
 * @param {DOMRect} b
 */
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/**
 * Guards the buttons of the class "guarded" that an update moves, renames or puts where another was.
 * @param {() => void} update
 */
export function guardingButtons(update) {
  const before = locateButtons();
  update();
  const inSight = [...before.values()].filter(({ box }) => box.bottom > 0 && box.top < innerHeight);
  for (const [button, { label, box }] of locateButtons()) {
    const old = before.get(button);
    const changed = old && (old.label !== label || Math.hypot(old.box.x - box.x, old.box.y - box.y) > 2);
    if (changed || (!old && inSight.some((other) => overlap(other.box, box)))) guard(button);
  }
}

/** What a click opens or closes is expected to move the page, so the update that follows one is left alone. */
let clickTime = -Infinity;
addEventListener("click", () => {
  clickTime = performance.now();
});

/**
 * Scrolls the page by as much as an update has shifted what the pointer is on.
 * @param {() => void} update
 */
export function anchoringPointer(update) {
  const anchor = performance.now() - clickTime > 100 ? [...document.querySelectorAll("main :hover")].at(-1) : undefined;
  const top = anchor?.getBoundingClientRect().top ?? 0;
  update();
  const shift = anchor?.isConnected && anchor.checkVisibility() ? anchor.getBoundingClientRect().top - top : 0;
  if (Math.abs(shift) < 1) return;
  // A short page gets the room to scroll that far, until it is left.
  const { style } = pageState("room to scroll", (signal) => {
    signal.addEventListener("abort", () => document.body.style.removeProperty("min-height"));
    return document.body;
  });
  style.minHeight = `${scrollY + shift + innerHeight}px`;
  scrollBy(0, shift);
}
