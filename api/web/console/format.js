const number = new Intl.NumberFormat();
const dateParts = /** @type {const} */ ({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" });
const date = new Intl.DateTimeFormat(undefined, dateParts);
const dateWithYear = new Intl.DateTimeFormat(undefined, { ...dateParts, year: "numeric" });
const time = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const cents = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumSignificantDigits: 3 });

/** @param {number | string} value */
export const count = (value) => number.format(Number(value));

/** @param {string | undefined} timestamp */
export function when(timestamp) {
  if (!timestamp) return "";
  const moment = new Date(timestamp);
  return (moment.getFullYear() === new Date().getFullYear() ? date : dateWithYear).format(moment);
}

/** @param {number} ms Since 1970. */
export const clock = (ms) => time.format(ms);

/** @param {number | undefined} usd */
export const cost = (usd) => (usd ? (usd < 1 ? cents : dollars).format(usd) : "");

/** @param {number | string} size */
export function bytes(size) {
  const n = Number(size);
  if (n < 1000) return `${n} B`;
  return n < 999_500 ? `${Math.round(n / 1000)} kB` : `${(n / 1e6).toFixed(1)} MB`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1) return "<1 ms";
  if (ms < 1000) return `${Math.floor(ms)} ms`;
  if (ms < 60_000) return `${(Math.floor(ms / 100) / 10).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60 ? `${minutes} min ${Math.floor(ms / 1000) % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/**
 * @param {string} from
 * @param {string | undefined} to
 */
export const between = (from, to) => (to ? duration(Date.parse(to) - Date.parse(from)) : "");

/** @param {Usage | undefined} usage */
export function tokens(usage) {
  if (!Number(usage?.input_tokens) && !Number(usage?.output_tokens)) return "";
  return `${count(usage?.input_tokens ?? 0)} in, ${count(usage?.output_tokens ?? 0)} out`;
}

/** @param {(string | false | undefined)[]} parts */
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
