import { get, path, send } from "./api.js";
import { action, field, fill, h, problem } from "./dom.js";

/** crypto.randomUUID is missing on plain HTTP beyond loopback. */
const newRequestID = () => `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;

/** @type {import("./main.js").View} */
export async function startView(page, { query, signal }) {
  /** @type {ListAgentsResponse} */
  const { agents } = await get("/v1/agents", signal);
  const title = h("div", "title", h("h1", "", "New run"));
  if (!agents.length) return fill(page, title, h("p", "empty card", "There is no agent to run. Add one to the configuration."));

  const agent = h("select", "", ...agents.map(({ name }) => new Option(name, name, false, name === query.get("agent"))));
  const model = h("select");
  const description = h("p", "muted");
  const pick = () => {
    const chosen = /** @type {Agent} */ (agents[agent.selectedIndex]);
    fill(model, new Option(chosen.model || "the chain's own", ""), ...chosen.models.map((name) => new Option(name)));
    fill(description, chosen.description || undefined);
  };
  agent.onchange = pick;
  pick();

  const input = h("textarea", { rows: 6, required: true });
  const session = h("input", { value: query.get("session_id") ?? "", placeholder: "optional" });
  const user = h("input", { value: query.get("user") ?? "", placeholder: "optional" });
  const failure = problem();
  const form = h(
    "form",
    "card stack start",
    h("div", "pair", field("Agent", agent), field("Model", model)),
    description,
    field("Message", input),
    h("div", "pair", field("Session", session), field("User", user)),
    failure,
    h("div", "row", h("button", "primary", "Start run"), h("span", "muted", "or press Ctrl+Enter")),
  );
  // Sending the same form again after a lost reply finds the run instead of starting another.
  let requestID = newRequestID();
  form.oninput = () => {
    requestID = newRequestID();
  };
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  form.onsubmit = action(failure, async () => {
    const request = { agent: agent.value, model: model.value, input: input.value, session_id: session.value, user: user.value };
    /** @type {Run} */
    const run = await send("POST", "/v1/runs", { ...request, request_id: requestID });
    location.hash = path`#/runs/${run.id}`;
  });
  fill(page, title, form);
  input.focus();
}
