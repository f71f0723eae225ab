import { action } from "./action.js";
import { agentLink } from "./agents.js";
import { get, getIfAllowed, newRequestID, path, send } from "./api.js";
import { runLink } from "./call.js";
import { h } from "./dom.js";
import { when } from "./format.js";
import { live, loaded } from "./live.js";
import { pageState } from "./page.js";
import { badge, empty, facts, title } from "./parts.js";

/** A click this soon after a run was started is taken for the same one. */
const doubleClickTime = 2000;

/** A click this soon after one that got no reply is taken for a second try. */
const secondTryTime = 120_000;

/** The operator belongs to this tenant, and can fire and open no other's schedules and runs. */
const operatorTenant = "default";

/**
 * A request ID is used again for a while, so that neither a second try after a lost reply nor a double click starts two runs.
 * @param {Schedule} schedule
 */
async function fire({ name, last_run_id: lastRunID }) {
  const request = pageState(`firing ${name}`, () => ({ id: "", expires: -Infinity, isAnswered: true }));
  if (Date.now() > request.expires) request.id = newRequestID();
  const isSecondTry = !request.isAnswered;
  request.isAnswered = false;
  request.expires = Date.now() + secondTryTime;
  /** @type {Run} */
  const run = await send("POST", path`/v1/schedules/${name}:fire`, { request_id: request.id });
  request.isAnswered = true;
  request.expires = Date.now() + doubleClickTime;
  return isSecondTry && run.id === lastRunID ? "Your earlier click had already started the last run." : "Started a run.";
}

/**
 * @param {Schedule} schedule
 * @param {boolean} isOwn
 */
function lastRun({ last_run_id: id, last_run_time: time, last_run_state: state }, isOwn) {
  if (!id) return "none yet";
  return [isOwn ? runLink(id, when(time)) : when(time), " ", state !== "RUN_STATE_UNSPECIFIED" && badge(state)];
}

/**
 * @param {Schedule} schedule
 * @param {boolean} isOwn It is of the key's tenant.
 */
function scheduleCard(schedule, isOwn) {
  const { name, last_skip: skip, error } = schedule;
  const firing = action(`fire ${name}`);
  const buttons = h(
    "div",
    "row end",
    firing.outcome(),
    h("a", { className: "button small", href: path`#/runs?label=${`schedule=${name}`}` }, "Its runs"),
    firing.button("Fire now", () => fire(schedule), "small"),
  );
  return h(
    "section",
    { key: name, className: "card padded stack entry", ariaLabel: name },
    h("div", "head", h("h2", "", name), isOwn ? buttons : h("span", "meta", "Only a key of its tenant can fire it.")),
    facts({
      Cron: h("code", "", schedule.cron),
      Zone: schedule.time_zone,
      Tenant: !isOwn && schedule.tenant,
      Agent: isOwn ? agentLink(schedule.agent) : schedule.agent,
      Session: schedule.session_id,
      User: schedule.user,
      "Next run": when(schedule.next_time),
      "Last run": lastRun(schedule, isOwn),
    }),
    error && h("p", "problem", `The run for ${when(error.time)} could not be made: ${error.reason}`),
    skip && h("p", "text muted", `The run for ${when(skip.time)} was skipped: ${skip.reason}`),
  );
}

/** @type {import("./routes.js").View} */
export function schedulesView({ signal }) {
  let isOperator = true; // until the server says otherwise
  /** @type {(signal: AbortSignal) => Promise<ListSchedulesResponse>} */
  const load = async (signal) => {
    /** @type {ListSchedulesResponse | undefined} */
    const all = isOperator ? await getIfAllowed("/v1/schedules?all_tenants=true", signal) : undefined;
    isOperator = all !== undefined;
    return all ?? get("/v1/schedules", signal);
  };
  const listing = live(signal, load);
  const card = (/** @type {Schedule} */ schedule) => scheduleCard(schedule, !isOperator || schedule.tenant === operatorTenant);
  const zone = `Runs are shown in your time zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`;
  const none = "Your key sees no schedule. The configuration defines them.";
  return () => [
    title("Schedules", h("span", "meta", zone)),
    loaded(listing, ({ schedules }) => (schedules.length ? h("div", "stack", schedules.map(card)) : empty(none))),
  ];
}
