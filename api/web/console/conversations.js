// The list of conversations, and the page on which one begins.

import { list, path } from "./api.js";
import { catalog, composer } from "./composer.js";
import { h } from "./dom.js";
import { count, joined, when } from "./format.js";
import { live, loaded } from "./live.js";
import { badge, empty, pager, title } from "./parts.js";
import { renameForm, sessionButtons, titleOf } from "./session.js";
import { steadyFeed } from "./steady.js";

/** @param {import("./steady.js").Entry<Session>} entry */
function row({ key, item: session, gone }) {
  const turns = `${count(session.run_count)} ${session.run_count === "1" ? "turn" : "turns"}`;
  const link = h(
    "a",
    { href: path`#/conversations/${session.id}` },
    h("span", "name clipped", titleOf(session)),
    h("span", "meta clipped", joined(when(session.update_time), turns, session.user, session.forked_from_session_id && "branch")),
  );
  const content = renameForm(session) ?? [link, session.active_run_id && badge("in_progress"), sessionButtons(session)];
  return h("li", { key, className: gone ? "gone" : "", keepHeight: gone }, content);
}

function newConversation() {
  const onsent = (/** @type {string} */ id) => location.replace(path`#/conversations/${id}`);
  const none = "There is no agent to talk to. Add one to the configuration.";
  const form = loaded(catalog(), ({ agents }) => (agents.length ? composer({ onsent }) : empty(none)));
  return h("div", "chat new", h("h1", "", "New conversation"), form, h("p", "meta", "Enter sends. Shift+Enter begins a new line."));
}

/** @type {import("./routes.js").View} */
export function conversationsView({ query, signal }) {
  if (query.has("new")) return newConversation;
  const filters = new URLSearchParams({ order: "SESSION_ORDER_LAST_ACTIVITY", page_size: "30", page_token: query.get("page_token") ?? "" });
  /** @type {import("./live.js").Live<ListSessionsResponse>} */
  const page = live(signal, (signal) => list("sessions", filters, signal));
  const start = h("a", { className: "button primary", href: "#/conversations?new" }, "New conversation");
  return () => {
    const { entries, more } = steadyFeed("conversations", page.value?.sessions ?? [], (session) => session.id);
    return [
      title("Conversations", h("div", "row end", more, start)),
      loaded(page, ({ next_page_token: token }) => [
        entries.length ? h("ul", "card steady conversations", entries.map(row)) : empty("No conversations yet."),
        pager("conversations", query, token),
      ]),
    ];
  };
}
