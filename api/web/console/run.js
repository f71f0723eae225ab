import { action } from "./action.js";
import { path, send } from "./api.js";
import { runLink } from "./call.js";
import { h } from "./dom.js";
import { between, cost, count, joined, tokens, when } from "./format.js";
import { loaded } from "./live.js";
import { badge, facts } from "./parts.js";
import { followEnd } from "./place.js";
import { followRun, holdUp } from "./progress.js";
import { Timeline } from "./timeline.js";
import { runTree } from "./tree.js";

/** @param {Run} run */
function retryButton(run) {
  if (run.retried_by) return h("a", { className: "button", href: path`#/runs/${run.retried_by}` }, "Open its retry");
  if (run.state !== "RUN_STATE_FAILED" || run.parent_run_id) return undefined;
  const retry = async (/** @type {AbortSignal} */ signal) => {
    /** @type {Run} */
    const { id } = await send("POST", path`/v1/runs/${run.id}:retry`);
    if (!signal.aborted) location.hash = path`#/runs/${id}`;
  };
  return [action("retry").outcome(), action("retry").button("Retry", retry, "primary")];
}

/** @param {Run} run */
function heading(run) {
  const cancelling = action("cancel");
  const cancel = async () => confirm("Cancel this run?") && send("POST", path`/v1/runs/${run.id}:cancel`).then(() => "Cancelling…");
  if (run.end_time && cancelling.remark) cancelling.reset();
  const reply = new URLSearchParams({ agent: run.agent, model: run.model, session_id: run.session_id, user: run.user });
  reply.set("settings_from_run_id", run.id);
  const buttons = h(
    "div",
    "row end",
    cancelling.outcome(),
    !run.end_time && cancelling.button("Cancel run", cancel, "danger"),
    retryButton(run),
    run.session_id && !run.parent_run_id && h("a", { className: "button", href: `#/new?${reply}` }, "Next turn"),
  );
  return h("div", "title sticky", h("h1", "", run.agent), h("span", { role: "status" }, badge(run.state)), buttons);
}

/** @param {Run} run */
function identity(run) {
  return facts({
    Run: h("code", "", run.id),
    "Retry of": run.retry_of && runLink(run.retry_of, run.retry_of),
    Parent: run.parent_run_id && runLink(run.parent_run_id, run.parent_run_id),
    Root: run.root_run_id !== run.parent_run_id && runLink(run.root_run_id, run.root_run_id),
    Session: run.session_id && h("a", { href: path`#/runs?session_id=${run.session_id}` }, run.session_id),
    User: run.user,
    Model: run.model,
    Batch: run.batch_id && h("a", { href: path`#/batches/${run.batch_id}` }, run.batch_id),
    Labels: Object.entries(run.labels)
      .map((label) => label.join("="))
      .join(", "),
    Created: when(run.create_time),
  });
}

/** @param {Run} run */
function totals({ create_time: created, end_time: ended, usage: own, total_usage: all, last_sequence: events }) {
  return facts({
    Took: between(created, ended) || "–",
    Tokens: tokens(all) || "–",
    Cost: cost(all?.cost_usd) || "–",
    "Without delegates": tokens(own) !== tokens(all) && joined(tokens(own), cost(own?.cost_usd)),
    Events: count(events),
  });
}

/** @type {import("./routes.js").View} */
export function runView({ id, signal }) {
  const timeline = new Timeline();
  const summary = followRun(signal, id, (event) => timeline.apply(event));
  return () =>
    loaded(summary, (run) => {
      followEnd(!run.end_time && !timeline.hasQuestion());
      return [heading(run), h("div", "summary", identity(run), totals(run)), runTree(run), timeline.draw(run), holdUp(run)];
    });
}
