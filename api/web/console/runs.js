import { listRuns, path } from "./api.js";
import { h } from "./dom.js";
import { draft, dropDrafts } from "./drafts.js";
import { between, cost, when } from "./format.js";
import { live, loaded } from "./live.js";
import { badge, empty, field, option, pager, table, title } from "./parts.js";
import { steadyFeed } from "./steady.js";

const states = ["queued", "running", "waiting", "succeeded", "failed", "cancelled"];

const columns = {
  State: "",
  Input: "",
  Agent: "optional",
  Session: "optional",
  Created: "optional",
  Took: "optional number",
  Cost: "optional number",
};

/** @param {import("./steady.js").Entry<Run>} entry */
function row({ key, item: run, gone }) {
  return h(
    "tr",
    { key, className: gone ? "gone" : "" },
    h("td", "", badge(run.state)),
    h("td", "wide", h("a", { id: `run-${run.id}`, href: path`#/runs/${run.id}` }, run.input.trim() || run.id)),
    h("td", "optional", run.agent),
    h("td", "optional muted", run.session_id),
    h("td", "optional muted", when(run.create_time)),
    h("td", "optional number", between(run.create_time, run.end_time)),
    h("td", "optional number", cost(run.total_usage?.cost_usd)),
  );
}

/** @param {SubmitEvent} event */
function applyFilters(event) {
  event.preventDefault();
  const values = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
  dropDrafts("filter ");
  location.hash = `#/runs?${new URLSearchParams(values.flatMap(([name, value]) => (value ? [[name, String(value)]] : [])))}`;
}

/** @param {URLSearchParams} query */
function filterForm(query) {
  const filter = (/** @type {string} */ name) => ({ name, ...draft(`filter ${query} ${name}`, query.get(name) ?? "") });
  const options = states.map((state) => option(`RUN_STATE_${state.toUpperCase()}`, state));
  const onchange = (/** @type {Event} */ event) => /** @type {HTMLSelectElement} */ (event.target).form?.requestSubmit();
  return h(
    "form",
    { className: "filters", role: "search", onsubmit: applyFilters },
    field("State", h("select", { ...filter("state"), onchange }, option("", "any"), options)),
    field("Agent", h("input", filter("agent"))),
    field("Session", h("input", filter("session_id"))),
    field("User", h("input", filter("user"))),
    field("Label", h("input", { ...filter("label"), placeholder: "key=value", pattern: "[^=]+=.*" })),
    h("button", "", "Filter"),
  );
}

/** @type {import("./routes.js").View} */
export function runsView({ query, signal }) {
  const filters = new URLSearchParams(query);
  const [, key, value] = filters.get("label")?.match(/^([^=]+)=(.*)$/) ?? [];
  filters.delete("label");
  if (key) filters.set(`labels[${key}]`, value ?? "");
  const page = live(signal, (signal) => listRuns(filters, signal));
  return () => {
    const { entries, more } = steadyFeed("runs", page.value?.runs ?? [], (run) => run.id);
    const nothing = query.size ? "No run matches." : "No runs yet. Start one with New run.";
    return [
      title("Runs", more),
      filterForm(query),
      loaded(page, ({ next_page_token: token }) => [
        entries.length ? table(columns, entries.map(row)) : empty(nothing),
        pager("runs", query, token),
      ]),
    ];
  };
}
