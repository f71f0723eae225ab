// An address can name a key's data, and the history outlasts the key. So the state of each of its entries begins
// with the number of keys that this tab had dropped when the entry was made.

const item = "runnel.generation";

export const keyGeneration = () => Number(sessionStorage.getItem(item));

export const endKeyGeneration = () => sessionStorage.setItem(item, String(keyGeneration() + 1));

/** Cuts an address from an earlier key's time down to its section. */
export function stripOldAddress() {
  if (!history.state || Number.parseInt(history.state, 10) === keyGeneration()) return;
  history.replaceState(null, "", location.hash.match(/^#\/\w+/)?.[0] ?? "#");
}
