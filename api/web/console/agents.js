import { get, path } from "./api.js";
import { argumentsView } from "./arguments.js";
import { h } from "./dom.js";
import { draft } from "./drafts.js";
import { count, joined } from "./format.js";
import { lazyDisclosure } from "./lazy.js";
import { live, loaded } from "./live.js";
import { pageState } from "./page.js";
import { disclosure, empty, facts, firstOf, title } from "./parts.js";

/**
 * Whether an agent's `ask` list picks a tool, by the rules of the configuration.
 * @param {Agent} agent
 * @param {Tool} tool
 */
function needsApproval({ ask }, tool) {
  const names = ["*", tool.server, tool.name];
  return names.some((name) => ask.includes(name)) && !names.some((name) => ask.includes(`!${name}`));
}

/**
 * @param {Agent} agent
 * @param {AbortSignal} signal
 */
async function listTools(agent, signal) {
  const pages = [];
  let token = "";
  do {
    /** @type {ListToolsResponse} */
    const page = await get(path`/v1/tools?agent=${agent.name}&page_token=${token}`, signal);
    pages.push(page);
    token = page.next_page_token;
  } while (token);
  /** @type {Record<string, string>} */
  const unavailable = Object.assign({}, ...pages.map((page) => page.unavailable));
  return { tools: pages.flatMap((page) => page.tools), unavailable };
}

/**
 * @param {Agent} agent
 * @param {Tool} tool
 */
function toolRow(agent, tool) {
  const name = `tool ${agent.name} ${tool.name}`;
  const summary = [
    h("code", "name", tool.name),
    needsApproval(agent, tool) && h("span", "badge awaiting_approval", "needs approval"),
    tool.read_only && h("span", "badge", "read-only"),
    h("span", "muted clipped gist", tool.description.slice(0, 200)),
  ];
  const details = () => [h("p", "text", tool.description), tool.input_schema_json && argumentsView(tool.input_schema_json, name)];
  return h("li", { key: tool.name }, disclosure(name, summary, details));
}

/**
 * @param {Agent} agent
 * @param {import("./live.js").Live<Awaited<ReturnType<typeof listTools>>>} listing
 */
function toolList(agent, listing) {
  const filter = draft(`tools ${agent.name} filter`);
  return loaded(listing, ({ tools, unavailable }) => {
    const wanted = filter.value.trim().toLowerCase();
    const matches = tools.filter((tool) => `${tool.name} ${tool.description}`.toLowerCase().includes(wanted));
    const asking = tools.filter((tool) => needsApproval(agent, tool)).length;
    const { shown, more } = firstOf(`tools ${agent.name}`, matches, 50);
    const rows = shown.map((tool) => toolRow(agent, tool));
    return h(
      "div",
      "stack tools",
      Object.entries(unavailable).map(([server, cause]) => h("p", "problem", `The tools of ${server} are missing: ${cause}`)),
      h(
        "div",
        "row",
        tools.length > 10 &&
          h("input", { ...filter, type: "search", placeholder: "Find a tool", ariaLabel: `Find a tool of ${agent.name}` }),
        h("span", "meta", joined(`Tools: ${count(tools.length)}`, asking > 0 && `with approval: ${count(asking)}`)),
      ),
      rows.length ? h("ul", "", rows) : wanted && h("p", "muted", "No tool matches."),
      more,
      asking > 0 && h("p", "meta", "Under “on_ask: deny”, a call that needs approval is denied at once."),
    );
  });
}

/**
 * Listing tools can make a worker start their servers, so it is done only while they are shown.
 * @param {Agent} agent
 * @param {boolean} alone
 */
function toolSection(agent, alone) {
  if (!agent.servers.length && !agent.delegates.length) return h("p", "meta", "It has no MCP servers or delegates.");
  const name = `tools ${agent.name}`;
  const start = (/** @type {AbortSignal} */ signal) => live(signal, (signal) => listTools(agent, signal), 30_000);
  return alone ? toolList(agent, pageState(name, start)) : lazyDisclosure(name, "Tools", start, (listing) => toolList(agent, listing));
}

/** @param {string} name */
export const agentLink = (name) => h("a", { href: path`#/agents/${name}` }, name);

/**
 * @param {Agent} agent
 * @param {boolean} alone It has the page to itself, so its tools are not tucked away.
 */
function agentCard(agent, alone) {
  const links = h(
    "div",
    "row end",
    h("a", { className: "button small", href: path`#/new?agent=${agent.name}` }, "Start a run"),
    h("a", { className: "button small", href: path`#/runs?agent=${agent.name}&include_descendants=true` }, "Its runs"),
  );
  const delegates = agent.delegates.map((name, i) => [i > 0 && ", ", agentLink(name)]);
  const everything = agent.harness ? "all tools of servers and delegates" : "all tools";
  const settings = facts({
    Model: agent.model,
    "Other models": [...new Set(agent.models)].filter((model) => model !== agent.model).join(", "),
    Chain: agent.chain_id,
    Harness: agent.harness,
    Servers: agent.servers.join(", "),
    Delegates: delegates.length > 0 && delegates,
    "Approval for": agent.ask.map((item) => (item === "*" ? everything : item.replace(/^!/, "not "))).join(", "),
  });
  return h(
    "section",
    { key: agent.name, className: "card padded stack entry", ariaLabel: agent.name },
    h("div", "head", h("h2", "", agent.name), links),
    agent.description && h("p", "text", agent.description),
    settings,
    agent.harness &&
      h("p", "text", "Its harness may have built-in tools, such as a shell. They are not listed here and never need approval."),
    toolSection(agent, alone),
  );
}

/**
 * Shows all agents, or the one that the address names.
 * @type {import("./routes.js").View}
 */
export function agentsView({ id, signal }) {
  /** @type {import("./live.js").Live<ListAgentsResponse>} */
  const catalog = live(signal, (signal) => get("/v1/agents", signal), 30_000);
  const none = id
    ? "Your key has no agent of this name."
    : "Your key sees no agent. The configuration defines agents and grants them to tenants.";
  return () => [
    title(id ? "Agent" : "Agents"),
    loaded(catalog, ({ agents }) => {
      const cards = agents.filter(({ name }) => !id || name === id).map((agent) => agentCard(agent, id !== ""));
      return cards.length ? h("div", "stack", cards) : empty(none);
    }),
  ];
}
