// The form in which a message is written.

import { action } from "./action.js";
import { get, newRequestID, path, send } from "./api.js";
import { h } from "./dom.js";
import { draft, dropDrafts, readDraft, writeDraft } from "./drafts.js";
import { DraftFiles } from "./files.js";
import { live } from "./live.js";
import { pageState } from "./page.js";
import { option } from "./parts.js";
import { choices } from "./start.js";

/**
 * What a message is sent to.
 * @typedef {object} Target
 * @property {Session} [session] Without one, the message begins a conversation.
 * @property {Run} [latest] The run whose agent and model are kept unless others are chosen. Its settings go with its agent.
 * @property {import("./turn.js").Turn} [active] The turn in progress.
 * @property {(run: Run) => void} onsent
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
  return { agent: agent.value, model: model.value, controls };
}

/**
 * Returns the fields that make a request the same as the last try of this message, if there was one. So a message
 * whose reply was lost is not sent twice, whichever button sends it again.
 * @param {string} name
 * @param {unknown[]} entered All that the user has entered. Defaults do not count, since the first try can change them.
 * @param {{session_id: string, on_busy: string, agent: string, model: string, settings_from_run_id: string}} fields
 */
function attempt(name, entered, fields) {
  const contents = JSON.stringify(entered);
  const last = JSON.parse(readDraft(`${name}attempt`) ?? "{}");
  if (last.contents === contents) return last.fields;
  const fresh = { ...fields, request_id: newRequestID() };
  writeDraft(`${name}attempt`, JSON.stringify({ contents, fields: fresh }));
  return fresh;
}

/**
 * @param {DraftFiles} files
 * @param {ReturnType<typeof action>} adding
 */
function fileInputs(files, adding) {
  /** @param {Event} event @param {FileList | null | undefined} list */
  const add = (event, list) => {
    const given = [...(list ?? [])];
    if (given.length) adding.handler(() => files.add(given))(event);
  };
  const onchange = (/** @type {Event} */ event) => {
    const input = /** @type {HTMLInputElement} */ (event.target);
    add(event, input.files);
    input.value = "";
  };
  return {
    picker: h("label", "button attach", "Attach", h("input", { type: "file", multiple: true, className: "unseen", onchange })),
    // A spreadsheet puts a picture of the cells beside their text, and the text is what is meant.
    onpaste: (/** @type {ClipboardEvent} */ event) => {
      if (!event.clipboardData?.getData("text/plain")) add(event, event.clipboardData?.files);
    },
    ondrop: (/** @type {DragEvent} */ event) => add(event, event.dataTransfer?.files),
    ondragover: (/** @type {DragEvent} */ event) => {
      if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
    },
  };
}

/** @param {Target} target */
export function composer({ session, latest, active, onsent }) {
  const name = session ? `chat ${session.id} ` : "new chat ";
  const text = draft(`${name}text`);
  const user = draft(`${name}user`);
  const files = new DraftFiles(name);
  const { agent, model, controls } = agentAndModel(name, latest);
  const sending = action("send");
  const stopping = action("stop");

  /** @param {string} policy */
  const deliver = (policy) => async (/** @type {AbortSignal} */ signal) => {
    const [input, chosen] = [text.value, files.chosen];
    if (!input.trim()) throw new Error(chosen.length ? "Write a message to go with the files." : "Write a message first.");
    const source = latest?.agent === agent ? latest.id : "";
    const fields = { session_id: session?.id ?? newRequestID(), on_busy: policy, agent, model, settings_from_run_id: source };
    const entered = [input, chosen, readDraft(`${name}agent`), readDraft(`${name}model ${agent}`), user.value];
    const request = { ...attempt(name, entered, fields), input, user: session?.user ?? user.value };
    /** @type {Run} */
    const run = await send("POST", "/v1/runs", { ...request, attachments: files.attachments() });
    dropDrafts(`${name}attempt`);
    files.remove(chosen);
    if (text.value.startsWith(input)) writeDraft(`${name}text`, text.value.slice(input.length)); // what was typed meanwhile stays
    if (!signal.aborted) onsent(run);
  };
  const stop = () => send("POST", path`/v1/runs/${active?.id ?? ""}:cancel`);

  const { picker, ...drops } = fileInputs(files, sending);
  const placeholder = active ? "Steer this turn, or queue the next" : "Write a message";
  const onmount = (/** @type {HTMLElement} */ element) => matchMedia("(pointer: fine)").matches && element.focus({ preventScroll: true });
  const buttons = h(
    "div",
    "row end",
    active && text.value.trim() && sending.button("Queue", deliver("BUSY_POLICY_ENQUEUE")),
    active && stopping.button("Stop", stop, "danger"),
    sending.button(active ? "Steer" : "Send", undefined, "primary"),
  );
  // To steer an idle conversation is to send it the next turn, so one policy is right however stale the page is.
  return h(
    "form",
    { className: "composer card", onsubmit: sending.handler(deliver("BUSY_POLICY_STEER")), ...drops },
    sending.outcome(),
    stopping.outcome(),
    active?.awaitsApproval && text.value.trim() && h("p", "meta", "Steering denies the calls that await approval."),
    files.draw(),
    h("textarea", { ...text, rows: 2, placeholder, ariaLabel: "Message", onkeydown: submitOnEnter, onmount }),
    h(
      "div",
      "row controls",
      picker,
      controls,
      !session && h("input", { ...user, placeholder: "User (optional)", ariaLabel: "User" }),
      buttons,
    ),
  );
}
