import { agentsView } from "./agents.js";
import { batchView } from "./batch.js";
import { newBatchView } from "./batch-new.js";
import { batchesView } from "./batches.js";
import { chatView } from "./chat.js";
import { conversationsView } from "./conversations.js";
import { inboxView } from "./inbox.js";
import { overviewView } from "./overview.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { schedulesView } from "./schedules.js";
import { startView } from "./start.js";
import { workersView } from "./workers.js";

/**
 * A view is called once for each visit, starts its loading, and returns the function that describes its page.
 * The signal ends with the visit.
 * @typedef {(route: {id: string, query: URLSearchParams, signal: AbortSignal}) => () => import("./dom.js").Child} View
 */

/**
 * The console's sections, in the order of their links. `view` is at #/NAME, and `item` at #/NAME/ID.
 * @type {{name: string, label: string, view: View, item?: View, unlisted?: boolean}[]}
 */
export const sections = [
  { name: "overview", label: "Overview", view: overviewView },
  { name: "conversations", label: "Conversations", view: conversationsView, item: chatView },
  { name: "runs", label: "Runs", view: runsView, item: runView },
  { name: "inbox", label: "Inbox", view: inboxView },
  { name: "batches", label: "Batches", view: batchesView, item: batchView },
  { name: "agents", label: "Agents", view: agentsView, item: agentsView },
  { name: "schedules", label: "Schedules", view: schedulesView },
  { name: "workers", label: "Workers", view: workersView },
  { name: "new", label: "New run", view: startView, unlisted: true },
  { name: "new-batch", label: "New batch", view: newBatchView, unlisted: true },
];

/** @param {string} text Is taken as it is if it was typed with a bare "%". */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/**
 * Finds what an address names. An empty one names the runs.
 * @param {string} hash
 */
export function resolve(hash) {
  const [, name = "runs", id = "", search = ""] = hash.match(/^#\/([^/?]+)(?:\/([^?]*))?(?:\?(.*))?$/) ?? [];
  const section = sections.find((candidate) => candidate.name === name);
  return { section, view: id ? section?.item : section?.view, id: decoded(id), query: new URLSearchParams(search) };
}
