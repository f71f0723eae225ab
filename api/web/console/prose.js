/** A block is closed at a line's end once it has this many characters, and anywhere at four times as many. */
const blockSize = 1000;

/**
 * Text that arrives in pieces. A browser lays out and paints a whole block again whenever it grows,
 * so the text is kept in several blocks, and only the last one grows.
 */
export class Prose {
  element = Object.assign(document.createElement("div"), { className: "text" });
  #open = this.#newBlock("");
  #brokeLine = false;

  /** @param {string} piece */
  append(piece) {
    this.#open.appendData(piece);
    if (this.#open.length < blockSize) return;
    const text = this.#open.data;
    let end = text.lastIndexOf("\n") + 1;
    if (!end && text.length >= 4 * blockSize) {
      end = text.lastIndexOf(" ") + 1 || text.length;
      this.#brokeLine = true;
    }
    if (!end) return;
    this.#open.deleteData(end, text.length);
    this.#open = this.#newBlock(text.slice(end));
  }

  /** Returns the whole text, and joins it up if a block has ended where no line does. */
  finish() {
    const text = this.element.textContent;
    if (this.#brokeLine) this.element.textContent = text;
    return text;
  }

  /** @param {string} start */
  #newBlock(start) {
    const text = new Text(start);
    this.element.appendChild(document.createElement("div")).append(text);
    return text;
  }
}
