// The form that answers a tool call.

import { action } from "./action.js";
import { path, send } from "./api.js";
import { argumentsView } from "./arguments.js";
import { h } from "./dom.js";
import { checkDraft, draft, dropDrafts } from "./drafts.js";
import { argumentsEditor } from "./editor.js";
import { field } from "./parts.js";

/** @param {ToolCall} call */
export const isPending = (call) => call.state.startsWith("TOOL_CALL_STATE_AWAITING_");

/**
 * Names one question. A call can ask several: for approval, and then for input in rounds.
 * @param {string} runID
 * @param {ToolCall} call
 */
export const questionName = (runID, call) => `answer ${runID} ${call.id} ${call.state} ${call.input_round} `;

/**
 * @param {string} runID
 * @param {ToolCall} call Pending and whole, never from an abridged run.
 * @param {boolean} inSession
 */
export function answerForm(runID, call, inSession) {
  const name = questionName(runID, call);
  const answering = action(name);
  /**
   * @param {string} label
   * @param {string} className
   * @param {string} remark
   * @param {() => object} answer
   */
  const button = (label, className, remark, answer) => {
    const work = async () => {
      await send("POST", path`/v1/runs/${runID}/calls/${call.id}:resolve`, { ...answer(), input_round: call.input_round });
      dropDrafts(name);
      return remark;
    };
    return answering.button(label, work, className);
  };
  const reason = draft(`${name}reason`);
  const denial = [
    button("Deny", "danger", "You denied this call.", () => ({ deny: { reason: reason.value } })),
    h("input", { ...reason, placeholder: "Reason to deny (optional)", ariaLabel: "Reason to deny" }),
    answering.outcome(),
  ];
  /** @param {import("./dom.js").Child[]} content */
  const form = (...content) => h("div", { key: name, className: "answer stack", role: "group", ariaLabel: `Answer ${call.name}` }, content);
  /** @param {() => object} approval */
  const approve = (approval) => button("Approve", "primary", "You approved this call.", () => ({ approve: approval() }));

  // A child's request for budget has a fixed amount, and an approval covers only this one.
  if (call.name === "runnel__raise_budget")
    return form(
      h(
        "div",
        "row",
        approve(() => ({})),
        denial,
      ),
    );

  if (call.state === "TOOL_CALL_STATE_AWAITING_APPROVAL") {
    const editor = argumentsEditor(`${name}edit `, call.edited_arguments_json || call.arguments_json);
    const forSession = checkDraft(`${name}session`);
    const approval = () => ({ arguments_json: editor.edited(), for_session: forSession.checked });
    return form(
      editor.fields,
      h("div", "row", approve(approval), editor.toggle, denial),
      inSession && h("label", "check", h("input", forSession), "Also approve this tool's later calls in the session"),
    );
  }
  const isInput = call.state === "TOOL_CALL_STATE_AWAITING_INPUT";
  const text = draft(`${name}text`);
  const failed = checkDraft(`${name}failed`);
  const result = () => ({ result: { text: text.value, is_error: failed.checked } });
  return form(
    isInput && h("div", "field", h("span", "", "The server asks"), argumentsView(call.input_request_json, name)),
    field(isInput ? "The values, as a JSON object" : "Result", h("textarea", { ...text, className: "mono", rows: 3, spellcheck: false })),
    !isInput && h("label", "check", h("input", failed), "The tool failed"),
    h("div", "row", button(isInput ? "Send input" : "Send result", "primary", "You answered this call.", result), denial),
  );
}
