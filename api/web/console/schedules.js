import { action } from "./action.js";
import { agentLink } from "./agents.js";
import { get, newRequestID, path, send } from "./api.js";
import { runLink } from "./call.js";
import { h } from "./dom.js";
import { when } from "./format.js";
import { live, loaded } from "./live.js";
import { pageState } from "./page.js";
import { badge, empty, facts, title } from "./parts.js";

/** A click this soon after a run was started is taken for the same one. */
const doubleClickTime = 2000;

/**
 * The request ID lasts until a run is known to have started, and a little longer. So neither a second try after
 * a lost reply nor a double click starts two.
 * @param {string} name
 */
async function fire(name) {
  const request = pageState(`firing ${name}`, () => ({ id: "", expires: -Infinity }));
  if (Date.now() > request.expires) request.id = newRequestID();
  request.expires = Infinity;
  await send("POST", path`/v1/schedules/${name}:fire`, { request_id: request.id });
  request.expires = Date.now() + doubleClickTime;
  return "Started a run.";
}

/** @param {Schedule} schedule */
function lastRun({ last_run_id: id, last_run_time: time, last_run_state: state }) {
  if (!id) return "none yet";
  return [runLink(id, when(time)), " ", state !== "RUN_STATE_UNSPECIFIED" && badge(state)];
}

/** @param {Schedule} schedule */
function scheduleCard(schedule) {
  const { name, last_skip: skip, error } = schedule;
  const firing = action(`fire ${name}`);
  const buttons = h(
    "div",
    "row end",
    firing.outcome(),
    h("a", { className: "button small", href: path`#/runs?label=${`schedule=${name}`}` }, "Its runs"),
    firing.button("Fire now", () => fire(name), "small"),
  );
  return h(
    "section",
    { key: name, className: "card padded stack entry", ariaLabel: name },
    h("div", "head", h("h2", "", name), buttons),
    facts({
      Cron: h("code", "", schedule.cron),
      Zone: schedule.time_zone,
      Agent: agentLink(schedule.agent),
      Session: schedule.session_id,
      User: schedule.user,
      "Next run": when(schedule.next_time),
      "Last run": lastRun(schedule),
    }),
    error && h("p", "problem", `The run for ${when(error.time)} could not be made: ${error.reason}`),
    skip && h("p", "text muted", `The run for ${when(skip.time)} was skipped: ${skip.reason}`),
  );
}

/** @type {import("./routes.js").View} */
export function schedulesView({ signal }) {
  /** @type {import("./live.js").Live<ListSchedulesResponse>} */
  const listing = live(signal, (signal) => get("/v1/schedules", signal));
  const zone = `Runs are shown in your time zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`;
  const none = "There is no schedule. Add one to the configuration.";
  return () => [
    title("Schedules", h("span", "meta", zone)),
    loaded(listing, ({ schedules }) => (schedules.length ? h("div", "stack", schedules.map(scheduleCard)) : empty(none))),
  ];
}
