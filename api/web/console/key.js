// The API key lives in sessionStorage: it ends with the tab, and unlike a cookie it is never sent
// on another site's behalf.

import { h } from "./dom.js";
import { dropDrafts } from "./drafts.js";
import { endKeyGeneration } from "./generation.js";
import { field } from "./parts.js";

const item = "runnel.key";

/** The key in use. Its signal ends with it, and so ends every request that was made with it. */
let use = { key: sessionStorage.getItem(item) ?? "", end: new AbortController() };

/** @type {{complaint: string} | undefined} Is set while the console asks for a key. */
let asking;

/** Sends "change" when a key is dropped or entered. */
export const keyEvents = new EventTarget();

export const currentKey = () => ({ key: use.key, signal: use.end.signal });
export const isAskingForKey = () => asking !== undefined;

/** Stores the key once the server has taken it. */
export function keyAccepted() {
  if (use.key) sessionStorage.setItem(item, use.key);
}

/** @param {string} key */
function changeKey(key) {
  use.end.abort();
  use = { key, end: new AbortController() };
  keyEvents.dispatchEvent(new Event("change"));
}

/**
 * Clears all that came from the key or was typed under it, and asks for another.
 * @param {string} complaint
 */
function dropKey(complaint) {
  // A link that was opened before any key worked is still to be followed.
  if (sessionStorage.getItem(item)) endKeyGeneration();
  sessionStorage.removeItem(item);
  dropDrafts("");
  asking = { complaint };
  changeKey("");
}

export const forgetKey = () => dropKey("");

export function keyRefused() {
  if (sessionStorage.getItem(item)) dropKey("Your key is no longer valid. It has expired or was revoked.");
  else dropKey(use.key && "The server does not accept this key.");
}

/** @param {SubmitEvent} event */
function enterKey(event) {
  event.preventDefault();
  asking = undefined;
  changeKey(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("key")).trim());
}

/** @param {EventTarget | null} dialog Nothing behind it works without a key, so it opens again if it is closed. */
function keepOpen(dialog) {
  if (dialog instanceof HTMLDialogElement && dialog.isConnected) dialog.showModal();
}

export function keyPrompt() {
  if (!asking) return undefined;
  const form = h(
    "form",
    { className: "stack", onsubmit: enterKey },
    h("h2", "", "This server needs a key"),
    h("p", "muted", "Paste an API key or a token. It is kept until you close this tab."),
    field("API key", h("input", { name: "key", type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" })),
    asking.complaint && h("p", { className: "problem", role: "alert" }, asking.complaint),
    h("button", "primary", "Continue"),
  );
  return h("dialog", { ariaLabel: "API key", onmount: keepOpen, onclose: (event) => keepOpen(event.target) }, form);
}
