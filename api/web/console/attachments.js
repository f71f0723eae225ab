// The files that came with a run's input. Only raster images are shown: anything else could be active content, so it
// is only ever saved.

import { action } from "./action.js";
import { get, path } from "./api.js";
import { h } from "./dom.js";
import { bytes, joined } from "./format.js";
import { live } from "./live.js";
import { pageState } from "./page.js";
import { saveFile } from "./parts.js";

const rasterTypes = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/**
 * @param {string} url
 * @param {AbortSignal} signal
 */
export async function readPieces(url, signal) {
  const pieces = [];
  let offset = "0";
  do {
    /** @type {ReadAttachmentResponse} */
    const piece = await get(`${url}?offset=${offset}`, signal);
    pieces.push(Uint8Array.from(atob(piece.data), (character) => character.charCodeAt(0)));
    offset = piece.next_offset;
  } while (offset !== "0");
  return pieces;
}

/**
 * Loads an image once it comes into sight. Its box has a fixed size, so that it moves nothing when it arrives.
 * @param {string} url
 * @param {string} type
 */
function preview(url, type) {
  const visit = pageState("attachments", (signal) => signal);
  const onmount = (/** @type {HTMLElement} */ element) => {
    const image = /** @type {HTMLImageElement} */ (element);
    const load = async (/** @type {AbortSignal} */ signal) => {
      image.src ||= URL.createObjectURL(new Blob(await readPieces(url, signal), { type }));
    };
    const observer = new IntersectionObserver((changes) => {
      if (!changes.some((change) => change.isIntersecting)) return;
      observer.disconnect();
      live(visit, load, Infinity);
    });
    observer.observe(image);
    visit.addEventListener("abort", () => {
      observer.disconnect();
      URL.revokeObjectURL(image.src);
    });
  };
  return h("img", { alt: "Preview", onmount });
}

/**
 * @param {string} runID
 * @param {AttachmentInfo[]} files All of the run's, in order.
 */
export function attachmentList(runID, files) {
  const items = files.map(({ name, media_type: mediaType, size_bytes: size }, index) => {
    const url = path`/v1/runs/${runID}/attachments/${String(index)}`;
    const [type = ""] = mediaType.toLowerCase().split(";");
    const fileName = name || `attachment-${index + 1}.${type === "text/plain" ? "txt" : type.split("/").at(-1)}`;
    const saving = action(`save ${url}`);
    const onclick = saving.handler(async (signal) => saveFile(fileName, await readPieces(url, signal)));
    return h(
      "li",
      { key: url, className: "attachment card" },
      rasterTypes.includes(type) && preview(url, type),
      h("button", { className: "quiet clipped", title: `Save ${fileName}`, onclick }, fileName),
      h("span", "meta", joined(type, bytes(size))),
      saving.outcome(),
    );
  });
  return files.length > 0 && h("ul", { className: "attachments", ariaLabel: "Attachments" }, items);
}
