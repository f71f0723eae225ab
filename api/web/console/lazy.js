import { readDraft } from "./drafts.js";
import { pageState } from "./page.js";
import { disclosure } from "./parts.js";

/**
 * A disclosure whose data is loaded only while it is open.
 * @template Value
 * @param {string} name A draft's, and unique in the page.
 * @param {import("./dom.js").Child} summary
 * @param {(signal: AbortSignal) => import("./live.js").Live<Value>} start The signal ends when it is closed.
 * @param {(data: import("./live.js").Live<Value>) => import("./dom.js").Child} draw
 * @param {string} version The data is loaded again when this changes.
 */
export function lazyDisclosure(name, summary, start, draw, version = "") {
  /** @type {{visit: AbortSignal, version: string, opening?: AbortController, data?: import("./live.js").Live<Value>}} */
  const state = pageState(`lazy ${name}`, (visit) => ({ visit, version }));
  if (!readDraft(name)) {
    state.opening?.abort();
    state.data = undefined;
  }
  if (state.version !== version) state.data?.refresh?.();
  state.version = version;
  return disclosure(name, summary, () => {
    if (!state.data) {
      state.opening = new AbortController();
      state.data = start(AbortSignal.any([state.visit, state.opening.signal]));
    }
    return draw(state.data);
  });
}
