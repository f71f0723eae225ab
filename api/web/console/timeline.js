import { attachmentList } from "./attachments.js";
import { runBudgetForm } from "./budget.js";
import { runLink } from "./call.js";
import { Calls } from "./calls.js";
import { h } from "./dom.js";
import { between, cost, count, joined, tokens } from "./format.js";
import { Markdown } from "./markdown.js";
import { hasHarness } from "./progress.js";
import { modelRequest } from "./request.js";

/** Steps are described, and laid out, in groups of this many. A group that is at rest costs nothing. */
const groupSize = 50;

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{kind: string, time: string, group: Group, draw: (run: Run) => Child}} Step A step that draws nothing is left out. */

/**
 * @typedef {object} Group
 * @property {Step[]} steps
 * @property {Child} [drawn] Its description, until an event changes it.
 * @property {boolean} [touched] Someone has clicked in it or opened a request, so it may change without an event.
 */

/** @typedef {{step: Step, meta: string, since: string, text: Markdown, reasoning?: Markdown}} Turn */

/**
 * @param {string} heading
 * @param {string} [meta]
 */
const head = (heading, meta) => h("div", "head", h("h2", "", heading), meta && h("span", "meta", meta));

/** @param {Step} step Returns a function that has it described anew. */
const expiring = (step) => () => Object.assign(step.group, { drawn: undefined });

/** @param {Run} run */
function budgetCard(run) {
  if (run.wait_reason !== "WAIT_REASON_BUDGET") return undefined;
  if (!run.root_run_id || run.monthly_budget) return h("div", "card pending", runBudgetForm(run));
  return h("p", "card pending answer", "The budget is spent. Raise it on ", runLink(run.root_run_id, "the run that started it all"), ".");
}

/** A run's events as steps on a page. Each event costs the same, however many came before. */
export class Timeline {
  /** @type {Group[]} */
  #groups = [];
  #calls = new Calls();
  /** @type {Map<string, Step>} */
  #callSteps = new Map();
  /** @type {Set<Step>} The calls that await an answer. */
  #questions = new Set();
  /** @type {Turn | undefined} */
  #turn;
  #lastText = "";
  #time = "";
  #previousTime = "";
  /** How many requests a model has answered, which is how the server numbers them. */
  #answered = 0;
  /** Counts the events after which the unanswered request may be another, such as one to a fallback. */
  #revisions = 0;
  #hasEnded = false;

  hasQuestion() {
    return this.#questions.size > 0;
  }

  /** @param {Run} run Its latest summary. */
  draw(run) {
    for (const step of this.#questions) step.group.drawn = undefined;
    const groups = this.#groups.map((group) => {
      if (group.drawn && !group.touched && group !== this.#groups.at(-1)) return group.drawn;
      const onclick = () => Object.assign(group, { touched: true });
      const steps = group.steps.map((step) => this.#drawStep(step, run));
      group.drawn = h("div", { className: "group", onclick }, steps);
      return group.drawn;
    });
    return h("div", "timeline", h("div", "", groups), this.#delayedRequest(run), budgetCard(run));
  }

  /** @param {Run} run One that waits for its model has a request, but no turn to offer it. */
  #delayedRequest(run) {
    if (this.#turn || this.#hasEnded || !run.delay?.cause.startsWith("DELAY_CAUSE_MODEL_")) return undefined;
    const request = this.#request(run, this.#answered + 1, {});
    return request && h("section", "step remark", h("time"), h("div", "content", request));
  }

  /**
   * @param {Run} run
   * @param {number} number
   * @param {{isLast?: boolean, onshown?: () => void}} options
   */
  #request(run, number, options) {
    if (hasHarness(run)) return undefined; // it writes its own requests, which the server never has
    const version = number <= this.#answered ? "answered" : `revision ${this.#revisions}`;
    return modelRequest(run.id, number, { ...options, version });
  }

  /**
   * @param {Step} step
   * @param {Run} run
   */
  #drawStep({ kind, time, draw }, run) {
    const content = draw(run);
    const isCopied = Date.parse(time) < Date.parse(run.create_time) && run.retry_of; // from the run that failed
    const elapsed = isCopied ? "earlier" : between(run.create_time, time);
    const offset = kind === "input" ? "start" : elapsed;
    return content && h("section", `step ${kind}`, h("time", { dateTime: time, title: time }, offset), h("div", "content", content));
  }

  /** @param {RunEvent} event Kinds that are not known here are ignored. */
  apply(event) {
    this.#previousTime = this.#time || event.time;
    this.#time = event.time;
    if (event.turn_voided || event.notice || event.run_started || event.run_finished) this.#revisions++;
    if (event.text_delta) this.#openTurn().text.append(event.text_delta.text);
    else if (event.reasoning_delta) this.#reason(event.reasoning_delta.text);
    else if (event.turn_finished) this.#finishTurn(event.turn_finished);
    else if (event.turn_voided) this.#voidTurn(event.turn_voided);
    else if (event.summary_made) this.#summarise(event.summary_made);
    else if (event.run_created) this.#input(event.run_created.input);
    else if (event.message_added) this.#addMessage(event.message_added.text);
    else if (event.notice) this.#notice(event.notice);
    else if (event.run_delayed) this.#remark(`Waiting for ${event.run_delayed.subject}: ${event.run_delayed.message}`);
    else if (event.run_started?.takeover) this.#remark(`Worker ${event.run_started.worker} took over from one that stopped.`);
    else if (event.budget_changed) this.#changeBudget(event.budget_changed);
    else if (event.run_finished) this.#finish(event.run_finished);
    for (const id of this.#calls.apply(event)) this.#changeCall(id);
  }

  /** @param {string} id */
  #changeCall(id) {
    const step = this.#callSteps.get(id) ?? this.#step("tool", (run) => this.#calls.card(run, id));
    this.#callSteps.set(id, step);
    step.group.drawn = undefined;
    if (this.#calls.isPending(id)) this.#questions.add(step);
    else this.#questions.delete(step);
  }

  /** @param {string} text */
  #input(text) {
    this.#step("input", (run) => [head("Input"), h("p", "text", text), attachmentList(run.id, run.attachments)]);
  }

  /** @param {string} text */
  #addMessage(text) {
    this.#step("added", () => [head("Message added"), h("p", "text", text)]);
  }

  /** @param {Budget} budget */
  #changeBudget(budget) {
    const limits = joined(budget.tokens !== "0" && `${count(budget.tokens)} tokens`, cost(budget.cost_usd));
    this.#remark(`New budget: ${limits || "the agent's own"}.`);
  }

  /** @param {NonNullable<RunEvent["run_finished"]>} end */
  #finish(end) {
    const word = end.state.replace("RUN_STATE_", "").toLowerCase();
    const text = end.error || (end.output !== this.#lastText && end.output);
    if (this.#turn) this.#turn.meta = "broke off";
    this.#hasEnded = true;
    // A turn that broke off offers its request itself.
    const last = word !== "succeeded" && !this.#turn ? this.#nextRequest(true) : undefined;
    this.#step(`end ${word}`, (run) => [head(`Run ${word}`), text && h("p", "text", text), last?.(run)]);
  }

  /**
   * Returns the function that describes the next request to be answered, for the step that is added next.
   * @param {boolean} [isLast]
   */
  #nextRequest(isLast) {
    const number = this.#answered + 1;
    const group = this.#openGroup();
    const onshown = () => Object.assign(group, { touched: true });
    return (/** @type {Run} */ run) => this.#request(run, number, { isLast, onshown });
  }

  #openTurn() {
    if (!this.#turn) {
      const request = this.#nextRequest();
      const step = this.#step("turn", (run) => [
        head("Model", turn.meta),
        request(run),
        turn.reasoning && h("details", { className: "reasoning", open: true }, h("summary", "", "Reasoning"), turn.reasoning.draw()),
        turn.text.draw(),
      ]);
      /** @type {Turn} */
      const turn = { step, meta: "writing…", text: new Markdown(expiring(step)), since: this.#previousTime };
      this.#turn = turn;
    }
    this.#turn.step.group.drawn = undefined;
    return this.#turn;
  }

  /** @param {string} text */
  #reason(text) {
    const turn = this.#openTurn();
    if (!text) return; // it only marks the start of a turn, such as that of a summary
    turn.reasoning ??= new Markdown(expiring(turn.step));
    turn.reasoning.append(text);
  }

  /** @param {NonNullable<RunEvent["turn_finished"]>} finished */
  #finishTurn({ model, task, usage }) {
    if (!model && !this.#turn) return;
    const turn = this.#openTurn();
    if (model) this.#answered++;
    turn.meta = joined(task, model, between(turn.since, this.#time), tokens(usage), cost(usage?.cost_usd));
    turn.reasoning?.finish();
    this.#lastText = turn.text.finish();
    this.#turn = undefined;
  }

  #dropTurn() {
    if (this.#turn) this.#openTurn().step.draw = () => undefined;
    this.#turn = undefined;
  }

  /** @param {NonNullable<RunEvent["turn_voided"]>} voided */
  #voidTurn({ reason }) {
    this.#dropTurn();
    this.#remark(`A turn broke off and was discarded: ${reason}`);
  }

  /** @param {NonNullable<RunEvent["summary_made"]>} made */
  #summarise({ summary, model, usage }) {
    const meta = joined(model, between(this.#turn?.since ?? this.#previousTime, this.#time), tokens(usage), cost(usage?.cost_usd));
    this.#dropTurn();
    const label = h("summary", "", "What the model gets in place of the oldest messages");
    const request = this.#nextRequest();
    if (model) this.#answered++;
    this.#step("turn", (run) => [head("Summary", meta), request(run), h("details", "reasoning", label, h("p", "text", summary))]);
  }

  /** @param {NonNullable<RunEvent["notice"]>} notice */
  #notice({ kind, subject, message }) {
    this.#remark(joined(kind === "NOTICE_KIND_RESULTS_CLEARED" && "Results cleared", subject, message));
  }

  /** @param {string} text */
  #remark(text) {
    this.#step("remark", () => h("p", "text muted", text));
  }

  /** The group that the next step goes into. */
  #openGroup() {
    let group = this.#groups.at(-1);
    if (!group || group.steps.length >= groupSize) {
      group = { steps: [] };
      this.#groups.push(group);
    }
    return group;
  }

  /**
   * @param {string} kind
   * @param {Step["draw"]} draw
   */
  #step(kind, draw) {
    const group = this.#openGroup();
    const step = { kind, time: this.#time, group, draw };
    group.steps.push(step);
    group.drawn = undefined;
    return step;
  }
}
