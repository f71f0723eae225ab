// The ways to add files to a message: picking, pasting and dropping.

import { action } from "./action.js";
import { h } from "./dom.js";
import { pageState } from "./page.js";

/** @param {import("./files.js").DraftFiles} files */
export function fileInputs(files) {
  const adding = action("attach");
  // An action ignores events while it is busy, so files that come meanwhile wait in line.
  const line = pageState("files being read", () => ({ end: Promise.resolve() }));
  /** @param {Event} event @param {FileList | null | undefined} list */
  const add = (event, list) => {
    const given = [...(list ?? [])];
    if (!given.length) return;
    event.preventDefault();
    line.end = line.end.then(() => adding.handler(() => files.add(given))(event));
  };
  const onchange = (/** @type {Event} */ event) => {
    const input = /** @type {HTMLInputElement} */ (event.target);
    add(event, input.files);
    input.value = "";
  };
  return {
    picker: h("label", "button attach", "Attach", h("input", { type: "file", multiple: true, className: "unseen", onchange })),
    outcome: adding.outcome(),
    /** Waits for the files that are being read, and tells whether they were taken. */
    async areReady() {
      if (!adding.busy) adding.reset();
      await line.end;
      return !adding.outcome();
    },
    handlers: {
      // A spreadsheet puts a picture of the cells beside their text, and the text is what is meant.
      onpaste: (/** @type {ClipboardEvent} */ event) => {
        if (!event.clipboardData?.getData("text/plain")) add(event, event.clipboardData?.files);
      },
      ondrop: (/** @type {DragEvent} */ event) => add(event, event.dataTransfer?.files),
      ondragover: (/** @type {DragEvent} */ event) => {
        if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
      },
    },
  };
}
