import { action } from "./action.js";
import { get, newRequestID, path, send } from "./api.js";
import { h } from "./dom.js";
import { draft, dropDrafts, readDraft, writeDraft } from "./drafts.js";
import { live, loaded } from "./live.js";
import { empty, field, option, title } from "./parts.js";
import { variablesForm } from "./variables.js";

/** @param {KeyboardEvent} event */
function submitOnControlEnter(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) /** @type {HTMLFormElement} */ (event.currentTarget).requestSubmit();
}

/**
 * A choice that is not on offer stays in the list, so that nothing is swapped for it unseen.
 * @param {string[]} offered
 * @param {string} chosen
 */
export function choices(offered, chosen) {
  return [offered.map((name) => option(name)), chosen && !offered.includes(chosen) && option(chosen, `${chosen} (not on offer)`)];
}

/**
 * @param {Agent[]} agents
 * @param {URLSearchParams} query
 */
function startForm(agents, query) {
  const name = `new ${query} `;
  const typed = (/** @type {string} */ key, initial = "") => draft(name + key, query.get(key) ?? initial);
  const agent = typed("agent", agents[0]?.name);
  const chosen = agents.find((candidate) => candidate.name === agent.value);
  const asked = agent.value === query.get("agent") && query.get("model");
  const model = draft(`${name}model ${agent.value}`, asked && asked !== chosen?.model ? asked : "");
  const [input, session, user] = [typed("input"), typed("session_id"), typed("user")];
  const isNextTurn = agent.value === query.get("agent") && session.value === query.get("session_id");
  const source = (isNextTurn && query.get("settings_from_run_id")) || "";
  const variables = variablesForm(name, source ? undefined : chosen);

  const starting = action("start");
  const onsubmit = starting.handler(async (signal) => {
    // Sending the same form again after a lost reply finds the run instead of starting another.
    const requestID = readDraft(`${name}request`) ?? newRequestID();
    writeDraft(`${name}request`, requestID);
    const request = { agent: agent.value, model: model.value, input: input.value, session_id: session.value, user: user.value };
    /** @type {Run} */
    const run = await send("POST", "/v1/runs", {
      ...request,
      variables: variables.values(),
      settings_from_run_id: source,
      request_id: requestID,
    });
    dropDrafts(name);
    if (!signal.aborted) location.hash = path`#/runs/${run.id}`;
  });
  const names = agents.map((candidate) => candidate.name);
  const ownModel = option("", chosen?.model || "the chain's own");
  return h(
    "form",
    { className: "card stack start", onsubmit, onkeydown: submitOnControlEnter, oninput: () => dropDrafts(`${name}request`) },
    h(
      "div",
      "pair",
      field("Agent", h("select", agent, choices(names, agent.value))),
      field("Model", h("select", model, ownModel, choices(chosen?.models ?? [], model.value))),
    ),
    h("p", "muted", chosen?.description),
    variables.fields,
    source && h("p", "muted", "This turn keeps the earlier one's variables, tool restrictions and limits."),
    field("Message", h("textarea", { ...input, rows: 6, required: true, onmount: (element) => element.focus() })),
    h(
      "div",
      "pair",
      field("Session", h("input", { ...session, placeholder: "optional" })),
      field("User", h("input", { ...user, placeholder: "optional" })),
    ),
    h("div", "row", starting.button("Start run", undefined, "primary"), starting.outcome() || h("span", "muted", "or press Ctrl+Enter")),
  );
}

/** @type {import("./routes.js").View} */
export function startView({ query, signal }) {
  /** @type {import("./live.js").Live<ListAgentsResponse>} */
  const catalog = live(signal, (signal) => get("/v1/agents", signal), 30_000);
  const none = "There is no agent to run. Add one to the configuration.";
  return () => [title("New run"), loaded(catalog, ({ agents }) => (agents.length ? startForm(agents, query) : empty(none)))];
}
