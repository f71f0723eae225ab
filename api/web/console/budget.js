// The form that gives more budget to a run or a batch that has spent its own.

import { action } from "./action.js";
import { path, send } from "./api.js";
import { h } from "./dom.js";
import { draft, dropDrafts, writeDraft } from "./drafts.js";
import { count } from "./format.js";
import { pageState } from "./page.js";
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
 * @typedef {object} Measure
 * @property {string} label
 * @property {number} limit The run's or the batch's own, or zero.
 * @property {number} fallback The agent's, which applies in place of zero.
 * @property {number} spent
 * @property {(text: string) => number} parse
 * @property {(n: number) => string} show
 */

/**
 * An empty field keeps the limit, since the API would take a missing one as none.
 * @param {Measure} measure
 * @param {string} text Without blanks around it.
 */
function newLimit({ label, limit, fallback, spent, parse, show }, text) {
  const isAmount = !/^(none)?$/i.test(text);
  const unnumbered = text ? 0 : limit;
  const wanted = isAmount ? parse(text) : unnumbered;
  const inForce = isAmount ? wanted : wanted || fallback || Infinity;
  if (inForce <= spent) throw new Error(`${label}: give a total above the ${show(spent)} already spent, or the work cannot go on.`);
  return wanted;
}

/**
 * @param {Measure} measure
 * @param {number} limit
 */
function limitText({ show, fallback }, limit) {
  if (limit) return show(limit);
  return fallback ? `${show(fallback)} (the agent's)` : "none";
}

/**
 * @param {Measure} measure
 * @param {string} name Its draft's.
 */
function column(measure, name) {
  const onclick = () => writeDraft(name, "none"); // a phone's keypad for numbers has no letters
  const remove = h("button", { type: "button", className: "quiet", title: `Remove the limit on ${measure.label}`, onclick }, "Remove");
  return h(
    "div",
    "limit",
    field(measure.label, h("input", { ...draft(name), inputMode: "decimal", autocomplete: "off", placeholder: "unchanged" })),
    h("p", "meta", `Spent: ${measure.show(measure.spent)}`),
    h("p", "meta", h("span", "", `Limit: ${limitText(measure, measure.limit)}`), measure.limit > 0 && remove),
  );
}

/**
 * @param {string} url The run or batch whose budget is spent.
 * @param {{budget?: Budget, fallback?: Budget, usage?: Usage, monthly?: MonthlyBudget}} figures No form can raise a monthly budget.
 */
function budgetForm(url, { budget, fallback, usage, monthly }) {
  if (monthly) {
    const owner = monthly.user ? `The user ${monthly.user}` : `The tenant ${monthly.tenant}`;
    return h("p", "answer", `${owner} has spent the budget for ${monthly.month}. Work goes on next month, or when the operator raises it.`);
  }
  const tokens = {
    label: "Tokens",
    limit: Number(budget?.tokens ?? 0),
    fallback: Number(fallback?.tokens ?? 0),
    spent: Number(usage?.input_tokens ?? 0) + Number(usage?.output_tokens ?? 0),
    parse: parseTokens,
    show: count,
  };
  const usd = {
    label: "US dollars",
    limit: budget?.cost_usd ?? 0,
    fallback: fallback?.cost_usd ?? 0,
    spent: usage?.cost_usd ?? 0,
    parse: parseDollars,
    show: dollars,
  };
  const name = `budget ${url}`;
  const draftName = (/** @type {Measure} */ measure) => `${name} ${measure.label}`;
  const typed = (/** @type {Measure} */ measure) => draft(draftName(measure)).value.trim();

  const raise = action(name);
  const lastRaise = pageState(name, () => ({ spent: Infinity }));
  const isSpentAgain = tokens.spent > lastRaise.spent;
  if (isSpentAgain && raise.remark) raise.reset();
  const onsubmit = raise.handler(async () => {
    if (!typed(tokens) && !typed(usd)) throw new Error("Give a new total of tokens, dollars or both.");
    const wanted = { tokens: newLimit(tokens, typed(tokens)), cost_usd: newLimit(usd, typed(usd)) };
    if (wanted.tokens === tokens.limit && wanted.cost_usd === usd.limit) throw new Error("This is the old total. Give a higher one.");
    await send("PATCH", url, { budget: wanted });
    lastRaise.spent = tokens.spent;
    dropDrafts(`${name} `);
    return `Stored. Tokens: ${limitText(tokens, wanted.tokens)}. US dollars: ${limitText(usd, wanted.cost_usd)}.`;
  });
  const state = isSpentAgain ? "The new budget is spent too." : "The budget is spent.";
  return h(
    "form",
    { className: "answer stack", onsubmit },
    h("p", "", `${state} Give a higher total to go on. An empty field keeps its limit, and “none” removes it.`),
    h("div", "limits", column(tokens, draftName(tokens)), column(usd, draftName(usd))),
    h("div", "row", raise.button("Set budget", undefined, "primary"), raise.outcome()),
  );
}

/** @param {Run} run From GetRun, since ListRuns leaves the budget out. It is a root: a child spends its root's budget. */
export function runBudgetForm(run) {
  const figures = { budget: run.budget, fallback: run.agent_budget, usage: run.total_usage, monthly: run.monthly_budget };
  return budgetForm(path`/v1/runs/${run.id}`, figures);
}

/**
 * What the form last stored for a run, for a page to show once the form has gone.
 * @param {Run} run
 */
export const storedRunBudget = (run) => action(`budget ${path`/v1/runs/${run.id}`}`).remark;

/** @param {Batch} batch */
export function batchBudgetForm(batch) {
  const figures = { budget: batch.spec.budget, usage: batch.usage, monthly: batch.monthly_budget };
  return budgetForm(path`/v1/batches/${batch.id}`, figures);
}

/** @param {Batch} batch */
export const storedBatchBudget = (batch) => action(`budget ${path`/v1/batches/${batch.id}`}`).remark;
