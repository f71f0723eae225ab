// The form that gives more budget to a run or a batch that has spent its own.

import { action } from "./action.js";
import { path, send } from "./api.js";
import { h } from "./dom.js";
import { draft, dropDrafts } from "./drafts.js";
import { count } from "./format.js";
import { field } from "./parts.js";

const exactDollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 6 });

/** @param {number} usd */
export const dollars = (usd) => exactDollars.format(usd);

/**
 * Reads an amount with a decimal point or comma. Where a mark could as well group thousands, it refuses to guess.
 * @param {string} text
 */
export function parseDollars(text) {
  const amount = text.replace(/^\s*\$?\s*|\s*\$?\s*$/g, "");
  if (/^[1-9]\d{0,2}[.,]\d{3}$/.test(amount)) {
    const [whole, rest = ""] = amount.split(/[.,]/);
    const small = `${whole}.${rest.endsWith("0") ? rest.slice(0, 2) : `${rest}0`}`;
    throw new Error(`“${amount}” can be read in two ways. Write ${whole}${rest} or ${small}.`);
  }
  const [, grouped, , , fraction = "0"] = amount.match(/^([1-9]\d{0,2}([., ])\d{3}(?:\2\d{3})*)(?:(?!\2)([.,])(\d+))?$/) ?? [];
  if (grouped) return Number(`${grouped.replace(/\D/g, "")}.${fraction}`);
  if (!/^(\d+|\d*[.,]\d+)$/.test(amount)) throw new Error("Write the dollars as a number, such as 2.50.");
  return Number(amount.replace(",", "."));
}

/**
 * Tokens are whole, so a mark before three digits can only group thousands.
 * @param {string} text
 */
export function parseTokens(text) {
  const amount = text.trim();
  const tokens = Number(amount.replace(/\D/g, ""));
  if (!/^(\d+|[1-9]\d{0,2}([.,\s])\d{3}(\2\d{3})*)$/.test(amount) || !Number.isSafeInteger(tokens)) {
    throw new Error("Write the tokens as a whole number, such as 50000.");
  }
  return tokens;
}

/**
 * One of a budget's two limits.
 * @typedef {{label: string, limit: number, spent: number, parse: (text: string) => number, show: (n: number) => string}} Measure
 */

/**
 * An empty field keeps the limit, since the API would take a missing one as none.
 * @param {Measure} measure
 * @param {string} text
 */
function newLimit({ label, limit, spent, parse, show }, text) {
  const wanted = text.trim() ? parse(text) : limit;
  if ((wanted > 0 || text.trim()) && wanted <= spent) {
    throw new Error(`${label}: give a total above the ${show(spent)} already spent, or the work cannot go on.`);
  }
  return wanted;
}

/**
 * @param {string} url The run or batch whose budget is spent.
 * @param {{budget?: Budget, usage?: Usage, monthly?: MonthlyBudget}} figures No form can raise a monthly budget.
 * @param {string} unset What a limit of zero means.
 */
function budgetForm(url, { budget, usage, monthly }, unset) {
  if (monthly) {
    const owner = monthly.user ? `The user ${monthly.user}` : `The tenant ${monthly.tenant}`;
    return h("p", "answer", `${owner} has spent the budget for ${monthly.month}. Work goes on next month, or when the operator raises it.`);
  }
  const spentTokens = Number(usage?.input_tokens ?? 0) + Number(usage?.output_tokens ?? 0);
  const tokens = { label: "Tokens", limit: Number(budget?.tokens ?? 0), spent: spentTokens, parse: parseTokens, show: count };
  const usd = { label: "US dollars", limit: budget?.cost_usd ?? 0, spent: usage?.cost_usd ?? 0, parse: parseDollars, show: dollars };
  const typed = (/** @type {Measure} */ measure) => draft(`budget ${url} ${measure.label}`);
  const limitOf = (/** @type {Measure} */ { show }, /** @type {number} */ limit) => (limit ? show(limit) : unset);
  const column = (/** @type {Measure} */ measure) =>
    h(
      "div",
      "limit",
      field(measure.label, h("input", { ...typed(measure), inputMode: "decimal", autocomplete: "off", placeholder: "unchanged" })),
      h("p", "meta", `Spent: ${measure.show(measure.spent)}`),
      h("p", "meta", `Limit: ${limitOf(measure, measure.limit)}`),
    );

  const raise = action(`budget ${url}`);
  const onsubmit = raise.handler(async () => {
    if (!typed(tokens).value.trim() && !typed(usd).value.trim()) throw new Error("Give a new total of tokens, dollars or both.");
    const wanted = { tokens: newLimit(tokens, typed(tokens).value), cost_usd: newLimit(usd, typed(usd).value) };
    if (wanted.tokens === tokens.limit && wanted.cost_usd === usd.limit) throw new Error("This is the old total. Give a higher one.");
    await send("PATCH", url, { budget: wanted });
    dropDrafts(`budget ${url} `);
    return `Stored. Tokens: ${limitOf(tokens, wanted.tokens)}. US dollars: ${limitOf(usd, wanted.cost_usd)}.`;
  });
  return h(
    "form",
    { className: "answer stack", onsubmit },
    h("p", "", "The budget is spent. Give a higher total to go on. A field that you leave empty keeps its limit."),
    h("div", "limits", column(tokens), column(usd)),
    h("div", "row", raise.button("Set budget", undefined, "primary"), raise.outcome()),
  );
}

/** @param {Run} run From GetRun, since ListRuns leaves the budget out. It is a root: a child spends its root's budget. */
export function runBudgetForm(run) {
  const figures = { budget: run.budget, usage: run.total_usage, monthly: run.monthly_budget };
  return budgetForm(path`/v1/runs/${run.id}`, figures, "the agent's own");
}

/**
 * What the form last stored for a run, for a page to show once the form has gone.
 * @param {Run} run
 */
export const storedRunBudget = (run) => action(`budget ${path`/v1/runs/${run.id}`}`).remark;

/** @param {Batch} batch */
export function batchBudgetForm(batch) {
  const figures = { budget: batch.spec.budget, usage: batch.usage, monthly: batch.monthly_budget };
  return budgetForm(path`/v1/batches/${batch.id}`, figures, "none");
}
