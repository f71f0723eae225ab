// Renaming and deleting a conversation, in the list and on its own page.

import { action } from "./action.js";
import { path, send } from "./api.js";
import { h } from "./dom.js";
import { draft, dropDrafts, readDraft, writeDraft } from "./drafts.js";

/** @param {Session} session */
export const titleOf = (session) => session.title || session.id;

/** @param {Session} session */
const renameDrafts = (session) => `rename ${session.id} `;

/**
 * The form that takes the place of the title, while it is open.
 * @param {Session} session
 */
export function renameForm(session) {
  const name = renameDrafts(session);
  if (!readDraft(`${name}open`)) return undefined;
  const title = draft(`${name}title`, session.title);
  const renaming = action(name);
  const close = () => dropDrafts(name);
  const onsubmit = renaming.handler(async () => {
    await send("PATCH", path`/v1/sessions/${session.id}`, { title: title.value.trim() });
    close();
  });
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key === "Escape" && !event.isComposing) close();
  };
  const onmount = (/** @type {HTMLElement} */ element) => {
    element.focus();
    /** @type {HTMLInputElement} */ (element).select();
  };
  return h(
    "form",
    { className: "row rename", onsubmit, onkeydown },
    h("input", { ...title, ariaLabel: "Title", placeholder: "The first message", onmount }),
    renaming.button("Save", undefined, "small primary"),
    h("button", { type: "button", className: "small", onclick: close }, "Cancel"),
    renaming.outcome(),
  );
}

/**
 * @param {Session} session
 * @param {() => void} [ondeleted]
 */
export function sessionButtons(session, ondeleted) {
  const deleting = action(`delete ${session.id}`);
  const remove = async (/** @type {AbortSignal} */ signal) => {
    if (!confirm(`Delete “${titleOf(session)}” with its messages? This cannot be undone.`)) return;
    await send("DELETE", path`/v1/sessions/${session.id}`);
    dropDrafts(`chat ${session.id} `);
    if (!signal.aborted) ondeleted?.();
  };
  return h(
    "div",
    "row manage",
    h("button", { className: "quiet", onclick: () => writeDraft(`${renameDrafts(session)}open`, "open") }, "Rename"),
    deleting.button("Delete", remove, "quiet"),
    deleting.outcome(),
  );
}
