// The API key lives in sessionStorage: it ends with the tab, and unlike a cookie it is never sent
// on another site's behalf.

import { field, h } from "./dom.js";

const item = "runnel.key";

/** @type {Promise<void> | undefined} */
let asking;

const forget = /** @type {HTMLButtonElement} */ (document.getElementById("forget"));
forget.hidden = !storedKey();
forget.onclick = () => {
  sessionStorage.removeItem(item);
  location.reload();
};

export function storedKey() {
  return sessionStorage.getItem(item);
}

/**
 * Resolves once a key has been entered. Calls that are refused together share one prompt.
 * @param {string} refusal What the server said of the last key, if there was one.
 */
export function askForKey(refusal) {
  asking ??= new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
    const form = h(
      "form",
      "stack",
      h("h2", "", "This server needs a key"),
      h("p", "muted", "Paste an API key or a token. It is kept until you close this tab."),
      field("API key", input),
      h("p", { className: "problem", role: "alert" }, refusal || undefined),
      h("button", "primary", "Continue"),
    );
    const dialog = h("dialog", { ariaLabel: "API key" }, form);
    dialog.onclose = () => dialog.isConnected && dialog.showModal(); // nothing behind it works without a key
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(item, input.value.trim());
      forget.hidden = false;
      dialog.remove();
      asking = undefined;
      resolve();
    };
    document.body.append(dialog);
    dialog.showModal();
  });
  return asking;
}
