import { action } from "./action.js";
import { get, path, send } from "./api.js";
import { h } from "./dom.js";
import { count, joined, when } from "./format.js";
import { live, loaded } from "./live.js";
import { pageState } from "./page.js";
import { badge, empty, facts, title } from "./parts.js";
import { steadyQueue } from "./steady.js";

/** The server waits two minutes for its workers to reconnect. */
const reconnectTime = 130_000;

/**
 * @param {RunWorker[]} workers
 * @param {string} server
 */
const healthOn = (workers, server) => workers.map((worker) => worker.servers.find(({ name }) => name === server)?.health).join();

/**
 * @param {string} server
 * @param {{reported: string}} health Gets the health that the outcome is about.
 */
async function reconnect(server, health) {
  /** @type {ListWorkersResponse} */
  const { workers } = await send("POST", path`/v1/servers/${server}:reconnect`, {}, reconnectTime);
  health.reported = healthOn(workers, server);
  const failures = workers.flatMap((worker) => {
    const status = worker.servers.find(({ name }) => name === server);
    const cause = worker.error || (status?.health === "down" && (status.last_error || "it is still down"));
    return cause ? [`Worker ${worker.id} could not reconnect: ${cause}`] : [];
  });
  if (!workers.length) throw new Error("No worker is running.");
  if (failures.length) throw new Error(failures.join("\n"));
  return `Reconnected ${server}.`;
}

/**
 * @param {RunWorker} worker
 * @param {ServerStatus} server
 * @param {RunWorker[]} workers
 */
function serverRow(worker, server, workers) {
  const reconnecting = action(`reconnect ${worker.id} ${server.name}`);
  const health = pageState(`health ${worker.id} ${server.name}`, () => ({ shown: "", reported: "" }));
  const latest = healthOn(workers, server.name);
  // An outcome goes once the health has changed to another than it told of. A mere attempt to connect is no change.
  if (latest !== health.shown && !latest.includes("connecting")) {
    if (latest !== health.reported && !reconnecting.busy) reconnecting.reset();
    health.shown = latest;
  }
  const button = reconnecting.button("Reconnect", () => reconnect(server.name, health), "small");
  const figures = facts({
    Transport: joined(server.transport, server.scope),
    Connections: joined(count(server.connection_count), server.spare_count > 0 && `${server.spare_count} spare`),
    Restarts: count(server.restart_count),
    Tools: count(server.tool_count),
  });
  return h(
    "div",
    { key: server.name, className: "server stack" },
    h("div", "head", h("code", "name", server.name), badge(server.health), button, reconnecting.outcome()),
    figures,
    [server.last_error, ...server.warnings].map((problem) => problem && h("p", "text muted", problem)),
  );
}

/**
 * @param {import("./steady.js").Entry<RunWorker>} entry
 * @param {RunWorker[]} workers
 */
function section({ key, item: worker, gone }, workers) {
  const load = `${count(worker.running_count)} of ${count(worker.max_runs)} runs`;
  const meta = !gone && worker.start_time && joined(worker.host, load, `since ${when(worker.start_time)}`);
  const servers = worker.servers.map((server) => serverRow(worker, server, workers));
  const body = servers.length ? h("div", "card", servers) : !worker.error && empty("It has no MCP servers.");
  return h(
    "section",
    { key, className: "stack worker", keepHeight: gone },
    h("div", "head", h("h2", "", worker.id), gone && badge("stopped"), h("span", "meta", meta)),
    gone ? empty("This worker has stopped.") : [worker.error && h("p", "problem", worker.error), body],
  );
}

/** @type {import("./routes.js").View} */
export function workersView({ signal }) {
  /** @type {import("./live.js").Live<ListWorkersResponse>} */
  const fleet = live(signal, (signal) => get("/v1/workers", signal));
  return () => {
    const { entries, tidy } = steadyQueue("workers", fleet.value?.workers ?? [], (worker) => worker.id);
    return [
      title("Workers", entries.some(({ gone }) => gone) && h("button", { className: "small more", onclick: tidy }, "Clear stopped")),
      loaded(fleet, ({ workers }) => {
        const sections = entries.map((entry) => section(entry, workers));
        return h("div", "stack loose", sections, !workers.length && empty("No worker is running, so runs stay queued."));
      }),
    ];
  };
}
