import { get, path, poll, send } from "./api.js";
import { action, badge, fill, h, keyed, problem, table } from "./dom.js";
import { count, joined, when } from "./format.js";

const columns = {
  Server: "",
  Health: "",
  Transport: "optional",
  Connections: "optional number",
  Restarts: "optional number",
  Tools: "optional number",
  Problems: "",
  Action: "unseen",
};

/**
 * @param {RunWorker} worker
 * @param {(server: string) => (event: Event) => void} reconnect
 */
function section(worker, reconnect) {
  const rows = worker.servers.map((server) => {
    const title = `Reconnect ${server.name} on every worker`;
    const button = h(
      "button",
      { id: `${worker.id}-${server.name}`, className: "small", title, onclick: reconnect(server.name) },
      "Reconnect",
    );
    return h(
      "tr",
      "",
      h("td", "", h("code", "name", server.name)),
      h("td", "", badge(server.health)),
      h("td", "optional muted", joined(server.transport, server.scope)),
      h("td", "optional number", joined(count(server.connection_count), server.spare_count > 0 && `${server.spare_count} spare`)),
      h("td", "optional number", count(server.restart_count)),
      h("td", "optional number", count(server.tool_count)),
      h("td", "notes muted", [server.last_error, ...server.warnings].filter(Boolean).join("\n")),
      h("td", "number", button),
    );
  });
  const load = `${count(worker.running_count)} of ${count(worker.max_runs)} runs`;
  const meta = worker.start_time && joined(worker.host, load, `since ${when(worker.start_time)}`);
  return h(
    "section",
    "stack",
    h("div", "head", h("h2", "", worker.id), h("span", "meta", meta)),
    worker.error !== "" && h("p", "problem", worker.error),
    rows.length ? table(columns, h("tbody", "", ...rows)) : !worker.error && h("p", "empty card", "It has no MCP servers."),
  );
}

/** @type {import("./main.js").View} */
export async function workersView(page, { signal }) {
  const [failure, refusal] = [problem(), problem()];
  const outcome = h("span", { className: "muted", role: "status" });
  const empty = h("p", { className: "empty card", hidden: true }, "No worker is running, so runs stay queued.");
  const list = h("div", "stack loose");
  /** @param {string} server */
  const reconnect = (server) =>
    action(refusal, async () => {
      fill(outcome, `Reconnecting ${server}…`);
      const { workers } = await /** @type {Promise<ListWorkersResponse>} */ (send("POST", path`/v1/servers/${server}:reconnect`)).finally(
        () => fill(outcome),
      );
      const failed = workers.filter((worker) => worker.error);
      if (failed.length) throw new Error(failed.map((worker) => `${worker.id}: ${worker.error}`).join("\n"));
      fill(outcome, `Reconnected ${server}.`);
    });
  const show = keyed(list, (/** @type {RunWorker} */ worker) => section(worker, reconnect));
  fill(page, h("div", "title", h("h1", "", "Workers"), outcome), failure, refusal, list, empty);
  await poll(signal, failure, async () => {
    /** @type {ListWorkersResponse} */
    const { workers } = await get("/v1/workers", signal);
    show(workers);
    empty.hidden = workers.length > 0;
  });
}
