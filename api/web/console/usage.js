// Loads the usage of some days, and adds it up by group and by day.

import { get, getIfAllowed, path } from "./api.js";

const dayLength = 86_400_000;

/** More days than this would be thinner than a pixel. */
const maxDays = 731;

/** How many groups a chart tells apart, "Others" included. */
const maxSeries = 6;

const countNames = /** @type {const} */ (["runs", "failed_runs", "input_tokens", "output_tokens", "cost_nano_usd", "estimated_calls"]);

/** @typedef {"agent" | "model" | "tenant"} Grouping */
/** @typedef {Record<(typeof countNames)[number], bigint>} Sums */
/** @typedef {{name: string, total: Sums, byDay: Map<string, Sums>}} Group */

/**
 * @typedef {object} Report
 * @property {string[]} days Every day of the range, with or without usage.
 * @property {Sums} total
 * @property {Group[]} groups The largest first.
 * @property {Group[]} charted The largest few, by name, so that they keep their colours as they grow.
 * @property {Group} [others] The rest as one.
 */

/** @typedef {(sums: Sums) => bigint} Measure */

/** @satisfies {Record<string, Measure>} */
export const measures = {
  Runs: (sums) => sums.runs,
  Failures: (sums) => sums.failed_runs,
  Tokens: (sums) => sums.input_tokens + sums.output_tokens,
  Cost: (sums) => sums.cost_nano_usd,
};

/** @param {number} ms Since 1970. */
const dayAt = (ms) => new Date(ms).toISOString().slice(0, 10);

/** @param {number} count The days up to and including today, in UTC. */
export const lastDays = (count) => ({ first: dayAt(Date.now() - (count - 1) * dayLength), last: dayAt(Date.now()) });

/** @param {{first: string, last: string}} range */
function daysOf({ first, last }) {
  const bad = [first, last].find((day) => Number.isNaN(Date.parse(day)) || dayAt(Date.parse(day)) !== day);
  if (bad !== undefined) throw new Error(`“${bad}” is not a day written as YYYY-MM-DD.`);
  const length = (Date.parse(last) - Date.parse(first)) / dayLength + 1;
  if (length < 1) throw new Error("The first day is after the last.");
  if (length > maxDays) throw new Error("Choose a range of at most two years.");
  return Array.from({ length }, (_, i) => dayAt(Date.parse(first) + i * dayLength));
}

const noSums = () => /** @type {Sums} */ (Object.fromEntries(countNames.map((name) => [name, 0n])));

/**
 * @param {Sums} sums
 * @param {UsageRow} row
 */
function add(sums, row) {
  for (const name of countNames) sums[name] += BigInt(row[name]);
  return sums;
}

/**
 * @param {string} name
 * @param {UsageRow[]} rows
 * @returns {Group}
 */
function groupOf(name, rows) {
  const byDay = new Map();
  for (const row of rows) byDay.set(row.day, add(byDay.get(row.day) ?? noSums(), row));
  return { name, total: rows.reduce(add, noSums()), byDay };
}

/**
 * @param {string[]} days
 * @param {UsageRow[]} rows
 * @param {Grouping} by
 * @returns {Report}
 */
function report(days, rows, by) {
  const rowsByName = new Map(rows.map((row) => [row[by], /** @type {UsageRow[]} */ ([])]));
  for (const row of rows) rowsByName.get(row[by])?.push(row);
  const total = rows.reduce(add, noSums());
  // All charts have the same groups, so one is as large as its largest share of any of them.
  const size = (/** @type {Group} */ group) =>
    Math.max(...Object.values(measures).map((measure) => Number(measure(group.total)) / Number(measure(total) || 1n)));
  const groups = [...rowsByName].map(([name, rows]) => groupOf(name, rows)).sort((a, b) => size(b) - size(a));
  const kept = groups.length > maxSeries ? maxSeries - 1 : maxSeries;
  const rest = groups.slice(kept).flatMap(({ name }) => rowsByName.get(name) ?? []);
  const charted = groups.slice(0, kept).sort((a, b) => a.name.localeCompare(b.name));
  return { days, total, groups, charted, others: rest.length ? groupOf("Others", rest) : undefined };
}

/**
 * @param {{first: string, last: string}} range
 * @param {Grouping} by
 * @param {string[][]} filters Fields of the request, with their values.
 * @param {AbortSignal} signal
 */
export async function loadReport(range, by, filters, signal) {
  const days = daysOf(range);
  const query = new URLSearchParams([...filters, ["group_by", "day"], ["group_by", by], ["page_size", "10000"]]);
  query.set("first_day", range.first);
  query.set("last_day", range.last);
  const pages = [];
  do {
    /** @type {GetUsageResponse} */
    const page = await get(`/v1/usage?${query}`, signal);
    pages.push(page.rows);
    query.set("page_token", page.next_page_token);
  } while (query.get("page_token"));
  return report(days, pages.flat(), by);
}

/**
 * Whether the key sees every tenant's usage. Any other may ask for its own tenant only, so it is refused one of any two.
 * @param {AbortSignal} signal
 */
export async function seesTenants(signal) {
  const today = dayAt(Date.now());
  const ask = (/** @type {string} */ tenant) => getIfAllowed(path`/v1/usage?tenant=${tenant}&first_day=${today}&last_day=${today}`, signal);
  return Boolean((await ask("other")) && (await ask("default")));
}
