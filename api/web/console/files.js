// The files of a message that has not been sent. They are drafts too, so they outlast a reload if the storage has room.

import { newRequestID } from "./api.js";
import { h } from "./dom.js";
import { dropDrafts, readDraft, writeDraft } from "./drafts.js";
import { bytes } from "./format.js";

/** A request has at most 16 MiB, and JSON takes four bytes for three. */
const maxBytes = 12_000_000;
const maxFiles = 16;

/** @typedef {{id: string, name: string, type: string, size: number}} Chosen */

/**
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
export function toBase64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).replace(/^.*?;base64,/, ""));
    reader.onerror = () => reject(new Error("The file cannot be read."));
    reader.readAsDataURL(blob);
  });
}

/**
 * A browser takes the type from the name, and gives source code and CSV files odd ones or none. Whatever is no image
 * or PDF is therefore sent as text, which the server refuses if it is not.
 * @param {File} file
 */
const typeOf = ({ type }) => (/^(text\/|image\/(?!svg)|application\/(pdf|json)$)/.test(type) ? type : "text/plain");

export class DraftFiles {
  #name;

  /** @param {string} name The start of its drafts' names. */
  constructor(name) {
    this.#name = name;
  }

  /** @returns {Chosen[]} */
  get chosen() {
    return JSON.parse(readDraft(`${this.#name}files`) ?? "[]");
  }

  /** @param {File[]} files */
  async add(files) {
    for (const file of files) {
      if (!file.size) throw new Error(`“${file.name}” is empty.`);
      if (this.chosen.length === maxFiles) throw new Error(`A message can have ${maxFiles} files.`);
      if (this.chosen.reduce((sum, { size }) => sum + size, file.size) > maxBytes) {
        throw new Error(`“${file.name}” is too large. A message's files can have ${bytes(maxBytes)} together.`);
      }
      const data = await toBase64(file);
      const id = newRequestID();
      writeDraft(`${this.#name}files`, JSON.stringify([...this.chosen, { id, name: file.name, type: typeOf(file), size: file.size }]));
      writeDraft(`${this.#name}file ${id}`, data);
    }
  }

  /** @param {Chosen[]} files */
  remove(files) {
    writeDraft(`${this.#name}files`, JSON.stringify(this.chosen.filter(({ id }) => !files.some((file) => file.id === id))));
    for (const { id } of files) dropDrafts(`${this.#name}file ${id}`);
  }

  /** The files as a request has them. */
  attachments() {
    return this.chosen.map(({ id, name, type }) => {
      const data = readDraft(`${this.#name}file ${id}`);
      if (!data) throw new Error(`“${name}” was too large to keep across the reload. Remove it, and attach it again.`);
      return { name, media_type: type, data };
    });
  }

  draw() {
    const chips = this.chosen.map((file) =>
      h(
        "li",
        { key: file.id, className: "chip" },
        h("span", "clipped", file.name),
        readDraft(`${this.#name}file ${file.id}`) ? h("span", "meta", bytes(file.size)) : h("span", "refusal", "attach again"),
        h(
          "button",
          { type: "button", className: "quiet remove", ariaLabel: `Remove ${file.name}`, onclick: () => this.remove([file]) },
          "×",
        ),
      ),
    );
    return chips.length > 0 && h("ul", { className: "row chips", ariaLabel: "Files to send" }, chips);
  }
}
