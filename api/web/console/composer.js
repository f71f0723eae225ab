// The form in which a message is written.

import { action } from "./action.js";
import { get, newRequestID, path, send } from "./api.js";
import { fileInputs } from "./attach.js";
import { h } from "./dom.js";
import { draft, dropDrafts, readDraft, writeDraft } from "./drafts.js";
import { isTurnedDown, Refusal } from "./errors.js";
import { DraftFiles } from "./files.js";
import { live } from "./live.js";
import { pageState } from "./page.js";
import { option } from "./parts.js";
import { choices } from "./start.js";
import { variablesForm } from "./variables.js";

/**
 * What a message is sent to.
 * @typedef {object} Target
 * @property {Session} [session] Without one, the message begins a conversation.
 * @property {Run} [latest] The run whose agent and model are kept unless others are chosen. Its settings go with its agent.
 * @property {import("./turn.js").Turn} [active] The turn in progress.
 * @property {(sessionID: string) => void} onsent
 */

/**
 * Enter submits a textarea's form, unless it ends an input method's composition. Safari has ended that by then, and
 * tells it only by the key code.
 * @param {KeyboardEvent} event
 */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  /** @type {HTMLTextAreaElement} */ (event.target).form?.requestSubmit();
}

/** @returns {import("./live.js").Live<ListAgentsResponse>} */
export const catalog = () => pageState("agents", (signal) => live(signal, (signal) => get("/v1/agents", signal), 30_000));

/**
 * @param {string} name
 * @param {Run | undefined} latest
 */
function agentAndModel(name, latest) {
  const agents = catalog().value?.agents;
  const agent = draft(`${name}agent`, latest?.agent ?? agents?.[0]?.name);
  const chosen = agents?.find((candidate) => candidate.name === agent.value);
  const kept = agent.value === latest?.agent && latest.model !== chosen?.model ? latest.model : "";
  const model = draft(`${name}model ${agent.value}`, kept);
  const names = agents?.map((candidate) => candidate.name) ?? [agent.value];
  const models = agents ? (chosen?.models ?? []) : [model.value].filter(Boolean);
  const controls = [
    h("select", { ...agent, ariaLabel: "Agent", title: chosen?.description }, choices(names, agent.value)),
    h("select", { ...model, ariaLabel: "Model" }, option("", chosen?.model || "its own model"), choices(models, model.value)),
  ];
  return { agent: agent.value, model: model.value, chosen, controls };
}

/**
 * Whether the server lets a message without files join a run. Settings that a run does not show can still prevent it.
 * @param {Run | undefined} run
 * @param {Agent | undefined} agent
 * @param {string} model
 */
function canSteer(run, agent, model) {
  if (!agent || agent.chain_id || agent.harness || agent.name !== run?.agent) return false;
  return (model || agent.model) === (run.model || agent.model);
}

/**
 * Sends a message so that the agent gets it once, even if the reply to an earlier try was lost.
 * @param {string} name The draft that holds the try whose outcome is in doubt.
 * @param {unknown[]} entered All that the user has entered. With other entries it is another message.
 * @param {{session_id: string} & Record<string, unknown>} defaults The first try can change these, so they are kept.
 * @param {object} rest The request's other fields.
 * @returns {Promise<{sessionID: string, run?: Run, isRepeat: boolean}>}
 */
async function sendOnce(name, entered, defaults, rest) {
  const contents = JSON.stringify(entered);
  const last = JSON.parse(readDraft(name) ?? "{}");
  const isRepeat = last.contents === contents;
  const fields = isRepeat ? last.fields : { ...defaults, request_id: newRequestID() };
  writeDraft(name, JSON.stringify({ contents, fields }));
  /** @type {Run | undefined} */
  const run = await send("POST", "/v1/runs", { ...fields, ...rest }).catch((error) => {
    if (error instanceof Refusal && error.reason === "REQUEST_ID_REUSED") return undefined; // it arrived by the other button
    if (!isRepeat && isTurnedDown(error)) dropDrafts(name);
    throw error;
  });
  dropDrafts(name);
  return { sessionID: fields.session_id, run, isRepeat };
}

/** @param {Target} target */
export function composer({ session, latest, active, onsent }) {
  const name = session ? `chat ${session.id} ` : "new chat ";
  const text = draft(`${name}text`);
  const user = draft(`${name}user`);
  const files = new DraftFiles(name);
  const attaching = fileInputs(files);
  const { agent, model, chosen, controls } = agentAndModel(name, latest);
  const isRefused = latest?.agent === agent && readDraft(`${name}refused source`) === latest.id;
  const source = latest?.agent === agent && !isRefused ? latest.id : "";
  const variables = variablesForm(name, source ? undefined : chosen);
  const steers = !files.chosen.length && canSteer(active?.run, chosen, model);
  const sending = action("send");
  const stopping = action("stop");

  /** @param {string} policy */
  const deliver = (policy) => async (/** @type {AbortSignal} */ signal) => {
    const input = text.value;
    if (!(await attaching.areReady()) || signal.aborted) return undefined;
    const attached = files.chosen;
    if (!input.trim()) throw new Error(attached.length ? "Write a message to go with the files." : "Write a message first.");
    const entered = [input, attached, readDraft(`${name}agent`), readDraft(`${name}model ${agent}`), user.value];
    const defaults = {
      session_id: session?.id ?? newRequestID(),
      agent,
      model,
      variables: variables.values(),
      settings_from_run_id: source,
    };
    const rest = { input, user: session?.user ?? user.value, attachments: files.attachments(), on_busy: policy };
    const { sessionID, run, isRepeat } = await sendOnce(`${name}attempt`, entered, defaults, rest).catch((error) => {
      if (error instanceof Refusal && error.field.startsWith("settings_from_run_id.")) writeDraft(`${name}refused source`, source);
      throw error;
    });
    files.remove(attached);
    if (text.value.startsWith(input)) writeDraft(`${name}text`, text.value.slice(input.length)); // what was typed meanwhile stays
    if (!signal.aborted) onsent(sessionID);
    if (isRepeat) return "The agent gets this message once, though it took more than one try.";
    const hasMissed = steers && policy === "BUSY_POLICY_STEER" && run?.id !== active?.id;
    return hasMissed ? "The turn in progress could not take this message, so it goes with a later turn." : undefined;
  };
  const queue = deliver("BUSY_POLICY_ENQUEUE");
  // To steer an idle conversation is to send it the next turn, so that policy is right however stale the page is.
  const onsubmit = sending.handler(active && !steers ? queue : deliver("BUSY_POLICY_STEER"));
  const oninput = () => dropDrafts(`${name}attempt`); // the same words, typed again, are a new message
  const stop = () => send("POST", path`/v1/runs/${active?.id ?? ""}:cancel`);

  const [label, placeholder] = steers ? ["Steer", "Steer this turn, or queue the next"] : [active ? "Queue" : "Send", "Write a message"];
  const hint = steers
    ? "Steering denies the calls that await approval."
    : "This waits behind the calls that await approval, and denies none.";
  const onmount = (/** @type {HTMLElement} */ element) => matchMedia("(pointer: fine)").matches && element.focus({ preventScroll: true });
  const buttons = h(
    "div",
    "row end",
    steers && text.value.trim() && sending.button("Queue", queue),
    active && stopping.button("Stop", stop, "danger"),
    sending.button(label, undefined, steers ? "primary steer" : "primary"),
  );
  return h(
    "form",
    { className: "composer card", onsubmit, oninput, ...attaching.handlers },
    [sending.outcome(), stopping.outcome(), attaching.outcome].map((outcome) => [outcome]), // apart, since they have the same keys
    active?.awaitsApproval && text.value.trim() && h("p", "meta", hint),
    isRefused && h("p", "warning", "The next message goes with the agent's own settings, which may allow more tools."),
    variables.fields,
    files.draw(),
    h("textarea", { ...text, rows: 2, placeholder, ariaLabel: "Message", onkeydown: submitOnEnter, onmount }),
    h(
      "div",
      "row controls",
      attaching.picker,
      controls,
      !session && h("input", { ...user, placeholder: "User (optional)", ariaLabel: "User" }),
      buttons,
    ),
  );
}
