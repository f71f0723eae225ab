import { columnChart, swatch } from "./chart.js";
import { h } from "./dom.js";
import { draft, dropDrafts } from "./drafts.js";
import { cost } from "./format.js";
import { live, loaded } from "./live.js";
import { empty, field, table, title } from "./parts.js";
import { steadyFeed } from "./steady.js";
import { lastDays, loadReport, measures, seesTenants } from "./usage.js";

/** @typedef {import("./usage.js").Report} Report */
/** @typedef {import("./usage.js").Grouping} Grouping */

/** @type {Record<Grouping, string>} */
const groupings = { agent: "Agent", model: "Model", tenant: "Tenant" };
const groupingNames = /** @type {Grouping[]} */ (Object.keys(groupings));
const ranges = [7, 30, 90, 365];

const whole = new Intl.NumberFormat();
const compact = new Intl.NumberFormat(undefined, { notation: "compact" });
const money = /** @type {const} */ ({ style: "currency", currency: "USD" });
const roundDollars = new Intl.NumberFormat("en-US", { ...money, notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | bigint} nanos Billionths of a dollar. */
const dollars = (nanos) => cost(Number(nanos) / 1e9) || "$0";

/**
 * Returns a function that writes any of some amounts in full. All get the same number of decimals, so that they line up.
 * @param {bigint[]} amounts In billionths of a dollar.
 */
function exactDollars(amounts) {
  let decimals = 2;
  while (amounts.some((nanos) => nanos % 10n ** BigInt(9 - decimals))) decimals++;
  const { format } = new Intl.NumberFormat("en-US", { ...money, minimumFractionDigits: decimals });
  return (/** @type {bigint} */ nanos) => format(/** @type {`${number}`} */ (`${nanos}e-9`)); // a number would be rounded
}

/** @param {import("./usage.js").Group} group Only a model can lack a name. */
const labelOf = (group) => group.name || "no model";

/**
 * @param {URLSearchParams} query
 * @param {Record<string, string>} changes An empty value removes its parameter.
 */
function address(query, changes) {
  const parameters = Object.entries({ ...Object.fromEntries(query), ...changes }).filter(([, value]) => value);
  return `#/overview?${new URLSearchParams(parameters)}`;
}

/** @param {URLSearchParams} query */
const presetOf = (query) => ranges.find((days) => String(days) === query.get("days")) ?? 30;

/** @param {URLSearchParams} query */
function rangeOf(query) {
  const { first, last } = lastDays(presetOf(query));
  return { first: query.get("first_day") ?? first, last: query.get("last_day") ?? last };
}

/**
 * @param {string} ariaLabel
 * @param {{label: string, href: string, current: boolean}[]} links
 */
function switcher(ariaLabel, links) {
  const choices = links.map(({ label, href, current }) => h("a", { href, ariaCurrent: current ? "true" : null }, label));
  return h("div", { className: "switcher", role: "group", ariaLabel }, choices);
}

/** @param {URLSearchParams} query */
function rangeForm(query) {
  const range = rangeOf(query);
  const [first, last] = [draft(`range ${query} first`, range.first), draft(`range ${query} last`, range.last)];
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    location.hash = address(query, { days: "", first_day: first.value, last_day: last.value });
    dropDrafts("range ");
  };
  const presets = ranges.map((days) => ({
    label: `${days} days`,
    href: address(query, { days: String(days), first_day: "", last_day: "" }),
    current: days === presetOf(query) && !query.has("first_day") && !query.has("last_day"),
  }));
  return h(
    "form",
    { className: "row bottom range", onsubmit },
    switcher("Range", presets),
    field("First day", h("input", { ...first, type: "date", required: true })),
    field("Last day", h("input", { ...last, type: "date", required: true })),
    h("button", "", "Show"),
  );
}

/** @param {Report} report */
function seriesOf({ charted, others }) {
  return [...charted.map((group, i) => ({ group, color: `series-${i}` })), ...(others ? [{ group: others, color: "series-others" }] : [])];
}

/**
 * Returns the function that describes the charts.
 * @param {Report} report
 */
function chartsOf(report) {
  const { days, total } = report;
  const charts = Object.entries(measures).map(([name, measure]) => {
    const series = seriesOf(report).map(({ group, color }) => {
      const values = days.map((day) => group.byDay.get(day)).map((sums) => (sums ? Number(measure(sums)) : 0));
      return { label: labelOf(group), color, values };
    });
    const format = name === "Cost" ? dollars : whole.format;
    const formatTick = name === "Cost" ? (/** @type {number} */ nanos) => roundDollars.format(nanos / 1e9) : compact.format;
    const caption = h("figcaption", "", h("h2", "", name), h("strong", "", format(measure(total))));
    const plot = columnChart({ name, days, series, format, formatTick });
    return () => h("figure", "chart card", caption, plot());
  });
  const legend = seriesOf(report).map(({ group, color }) => h("li", "", swatch(color), h("span", "clipped", labelOf(group))));
  return () => [
    h("ul", { className: "legend", ariaLabel: "Legend" }, legend),
    h(
      "div",
      "charts",
      charts.map((chart) => chart()),
    ),
  ];
}

/**
 * @param {Report} report
 * @param {Grouping} by
 * @param {URLSearchParams} query
 */
function totalsTable(report, by, query) {
  const { entries, more } = steadyFeed("groups", report.groups, (group) => group.name);
  const inFull = exactDollars([report.total, ...entries.map(({ item }) => item.total)].map(measures.Cost));
  const cells = (/** @type {import("./usage.js").Sums} */ sums) => {
    const [runs, failures, input, output] = [sums.runs, sums.failed_runs, sums.input_tokens, sums.output_tokens].map(whole.format);
    return [runs, failures, inFull(sums.cost_nano_usd), input, output].map((text) => h("td", "number", text));
  };
  const colors = new Map(report.charted.map((group, i) => [group.name, `series-${i}`]));
  const rows = entries.map(({ key, item: group, gone }) => {
    const href = address(query, { [by]: key, by: by === "agent" ? "model" : "agent" });
    const name = key ? h("a", { href, title: `Show only ${key}` }, key) : labelOf(group);
    return h(
      "tr",
      { key, className: gone ? "gone" : "" },
      h("td", "", swatch(colors.get(key) ?? "series-others"), name),
      cells(group.total),
    );
  });
  const figures = ["Runs", "Failures", "Cost", "Input tokens", "Output tokens"].map((name) => [name, "number"]);
  const columns = { [groupings[by]]: "", ...Object.fromEntries(figures) };
  const estimated = report.total.estimated_calls;
  return [
    h("div", "title", h("h2", "", "Totals"), more),
    h("div", "totals", table(columns, [rows, h("tr", "name", h("td", "", "Total"), cells(report.total))])),
    h(
      "p",
      "meta footnote",
      "A run counts on the day that it ended, under the last model that it called. Delegated runs count too. ",
      "A model without a price adds no cost.",
      estimated > 0n && ` Model calls whose tokens are estimated: ${whole.format(estimated)}.`,
    ),
  ];
}

/** @type {import("./routes.js").View} */
export function overviewView({ query, signal }) {
  const by = groupingNames.find((name) => name === query.get("by")) ?? "agent";
  const filtered = groupingNames.filter((name) => query.get(name));
  const filters = filtered.map((name) => [name, query.get(name) ?? ""]);
  const load = async (/** @type {AbortSignal} */ signal) => {
    const report = await loadReport(rangeOf(query), by, filters, signal);
    return { report, charts: chartsOf(report) };
  };
  const usage = live(signal, load, 10_000);
  const hasTenants = live(signal, seesTenants, Infinity);
  const removers = filtered.map((name) => {
    const properties = { className: "button small clipped", href: address(query, { [name]: "" }), title: "Remove this filter" };
    return h("a", properties, `${groupings[name]}: ${query.get(name)} ×`);
  });
  return () => {
    const offered = groupingNames.filter((name) => name !== "tenant" || name === by || hasTenants.value);
    const links = offered.map((name) => ({ label: `By ${name}`, href: address(query, { by: name }), current: name === by }));
    return [
      title("Overview", h("span", "meta", "Days are in UTC.")),
      h("div", "row bottom choices", switcher("Grouping", links), rangeForm(query)),
      removers.length > 0 && h("div", "row narrowed", removers),
      loaded(usage, ({ report, charts }) =>
        report.groups.length ? [charts(), totalsTable(report, by, query)] : empty("There is no usage on these days."),
      ),
    ];
  };
}
