// The page of one conversation.

import { action } from "./action.js";
import { path } from "./api.js";
import { catalog, composer } from "./composer.js";
import { h } from "./dom.js";
import { readDraft, writeDraft } from "./drafts.js";
import { joined } from "./format.js";
import { loaded } from "./live.js";
import { turnView } from "./messages.js";
import { redraw, redrawNow } from "./page.js";
import { followEnd } from "./place.js";
import { renameForm, sessionButtons, titleOf } from "./session.js";
import { Transcript } from "./transcript.js";

const distanceToEnd = () => document.documentElement.scrollHeight - innerHeight - scrollY;

/** Each entry of the history remembers its first turn, as it does its scroll position. */
const firstTurnDraft = () => `first turn ${history.state}`;

const scrollToEnd = () => scrollTo(0, document.documentElement.scrollHeight);

/**
 * Tells whether the reader has scrolled up. The smallest step counts, or a page that follows its end at every frame
 * would undo each step of a slow scroll.
 * @param {AbortSignal} signal
 */
function trackReader(signal) {
  const reader = { isAway: false, top: 0 };
  const onscroll = () => {
    reader.isAway = distanceToEnd() > 2 && (reader.isAway || scrollY < reader.top);
    reader.top = scrollY;
    followEnd(!reader.isAway);
    redraw();
  };
  addEventListener("scroll", onscroll, { signal });
  addEventListener("resize", () => reader.isAway || scrollToEnd(), { signal }); // as when a phone's keyboard opens
  return reader;
}

/** @param {Session} session */
function heading(session) {
  const source = session.forked_from_session_id;
  const about = h(
    "p",
    "meta clipped",
    joined(session.user, source && "A branch of "),
    source && h("a", { href: path`#/conversations/${source}` }, "an earlier version"),
  );
  const name = h("div", "about", h("h1", { className: "clipped", title: titleOf(session) }, titleOf(session)), about);
  const back = h("a", { className: "back", href: "#/conversations", ariaLabel: "All conversations" }, "←");
  const leave = () => location.replace("#/conversations");
  return h("div", "title sticky", back, renameForm(session) ?? [name, sessionButtons(session, leave)]);
}

/** @param {Transcript} transcript */
function earlierButton(transcript) {
  const loading = action("earlier");
  const load = async (/** @type {AbortSignal} */ signal) => {
    const add = await transcript.readEarlier(signal);
    signal.throwIfAborted();
    const anchor = document.querySelector(".chat-turn");
    const top = anchor?.getBoundingClientRect().top ?? 0;
    add();
    redrawNow();
    scrollBy(0, (anchor?.getBoundingClientRect().top ?? 0) - top);
  };
  return h("div", "row earlier", transcript.hasEarlier && loading.button("Show earlier messages", load, "small"), loading.outcome());
}

/** @type {import("./routes.js").View} */
export function chatView({ id, signal }) {
  const transcript = new Transcript(signal, id, readDraft(firstTurnDraft()));
  const reader = trackReader(signal);
  catalog(); // it loads beside the messages

  /** @param {Session} session */
  const draw = (session) => {
    document.title = `${titleOf(session)} · Runnel`;
    const [first] = transcript.turns;
    if (first && first.id !== readDraft(firstTurnDraft())) writeDraft(firstTurnDraft(), first.id);
    const turns = transcript.turns.map((turn) => turnView(transcript, turn));
    const form = composer({ session, latest: transcript.turns.at(-1)?.run, active: transcript.active, onsent: scrollToEnd });
    const jump = distanceToEnd() > 200 && h("button", { className: "small to-latest", onclick: scrollToEnd }, "Jump to latest");
    // What a click opens stays where it is, though it makes the page longer.
    const log = h("div", { className: "log", onclick: () => followEnd(false) }, turns);
    return h("div", "chat", heading(session), earlierButton(transcript), log, h("div", "dock", jump, form));
  };
  return () => {
    followEnd(!reader.isAway);
    return loaded(transcript.session, draw);
  };
}
