import { path } from "./api.js";
import { h } from "./dom.js";
import { draft, dropDrafts, readDraft, writeDraft } from "./drafts.js";
import { between, clock, cost, when } from "./format.js";
import { loaded } from "./live.js";
import { badge, empty, field, option, pager, table, title } from "./parts.js";
import { isCostly, searchRuns } from "./search.js";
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

/** The form has these in local time, and the address in UTC, so that a link means the same to everyone. */
const timeFilters = ["since", "until"];

/** @param {string} timestamp Returns it as an input of the type datetime-local would. */
function localTime(timestamp) {
  const time = new Date(timestamp);
  if (Number.isNaN(time.getTime())) return "";
  return new Date(time.getTime() - 60_000 * time.getTimezoneOffset()).toISOString().replace(/(:00)?\.\d+Z$/, "");
}

/** @param {SubmitEvent} event */
function applyFilters(event) {
  event.preventDefault();
  const query = new URLSearchParams();
  for (const [name, value] of new FormData(/** @type {HTMLFormElement} */ (event.target))) {
    const text = String(value).trim();
    if (text) query.set(name, timeFilters.includes(name) ? new Date(text).toISOString() : text);
  }
  dropDrafts("filter ");
  location.hash = `#/runs?${query}`;
}

/** @param {URLSearchParams} query */
function filterForm(query) {
  const filter = (/** @type {string} */ name, initial = query.get(name) ?? "") => ({ name, ...draft(`filter ${query} ${name}`, initial) });
  const time = (/** @type {string} */ name) => {
    const initial = localTime(query.get(name) ?? "");
    const step = /:.*:/.test(initial) ? "1" : "60";
    return h("input", { type: "datetime-local", max: "9999-12-30T00:00", step, ...filter(name, initial) });
  };
  const options = states.map((state) => option(`RUN_STATE_${state.toUpperCase()}`, state));
  const onchange = (/** @type {Event} */ event) => /** @type {HTMLSelectElement} */ (event.target).form?.requestSubmit();
  // On a phone, the whole form would leave no room for the runs.
  const folded = !readDraft("more filters") && [...query.keys()].every((name) => name === "search" || name === "page_token");
  const unfold = h("button", { type: "button", className: "unfold", onclick: () => writeDraft("more filters", "shown") }, "More filters");
  const double = (/** @type {import("./dom.js").Child} */ child) => h("div", "double", child);
  return h(
    "form",
    { className: folded ? "filters folded" : "filters", role: "search", onsubmit: applyFilters },
    double(field("Text", h("input", { ...filter("search"), type: "search", placeholder: "in the input or the answer" }))),
    h("div", "times", field("Since", time("since")), field("Until", time("until"))),
    field("State", h("select", { ...filter("state"), onchange }, option("", "any"), options)),
    field("Agent", h("input", filter("agent"))),
    field("Session", h("input", filter("session_id"))),
    field("User", h("input", filter("user"))),
    field("Label", h("input", { ...filter("label"), placeholder: "key=value", pattern: "[^=]+=.*" })),
    field("Delegated runs", h("select", { ...filter("include_descendants"), onchange }, option("", "hidden"), option("true", "shown"))),
    query.has("batch_id") && double(field("Batch", h("input", filter("batch_id")))),
    query.has("parent_run_id") && double(field("Parent", h("input", filter("parent_run_id")))),
    h(
      "div",
      "row",
      h("button", "", "Filter"),
      unfold,
      h("a", { className: "button", href: "#/runs", onclick: () => dropDrafts("filter ") }, "Clear"),
    ),
  );
}

/** @param {URLSearchParams} query */
function nothingFound(query) {
  if (query.has("page_token")) return "There are no older runs to show.";
  return query.size ? "No run matches." : "No runs yet. Start one with New run.";
}

/** @type {import("./routes.js").View} */
export function runsView({ query, signal }) {
  const filters = new URLSearchParams(query);
  const [, key, value] = filters.get("label")?.match(/^([^=]+)=(.*)$/) ?? [];
  filters.delete("label");
  if (key) filters.set(`labels[${key}]`, value ?? "");
  const page = searchRuns(signal, filters);
  const searching = (/** @type {string} */ text) => h("p", { key: "searching", className: "searching", role: "status" }, text);
  return () => {
    // What the first pass finds goes below the rest and moves nothing, so it starts a feed that holds nothing back.
    const { entries, more } = steadyFeed(`runs ${page.value?.firstFound}`, page.value?.runs ?? [], (run) => run.id);
    const list = entries.length > 0 && table(columns, entries.map(row));
    const results = loaded(page, (search) => {
      if (!search.done) return [list, searching(list ? "Searching older runs…" : "Nothing so far. Searching older runs…")];
      const again = search.busy ? "Searching again…" : h("button", { className: "small", onclick: page.refresh }, "Search again");
      const age = isCostly(search) && h("p", "searching", `As of ${clock(search.began)}. `, again);
      return [list || empty(nothingFound(query)), age, pager("runs", query, search.token)];
    });
    const awaitsFirstReply = query.size > 0 && !page.value && !page.refusal;
    return [title("Runs", more), filterForm(query), awaitsFirstReply ? searching("Searching…") : results];
  };
}
