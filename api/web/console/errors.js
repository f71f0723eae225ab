// What can go wrong with a request, and how to say it to a person.

/** An error that the server sent. */
export class Refusal extends Error {
  /** @param {{code: string, message: string, reason: string, field?: string}} error */
  constructor(error) {
    super(error.message);
    this.code = error.code;
    this.reason = error.reason;
    this.field = error.field ?? "";
  }
}

/** No answer came, so a change may or may not have been stored. */
export class Outage extends Error {}

const passingCodes = ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "CANCELLED", "DEADLINE_EXCEEDED", "INTERNAL"];

/**
 * Whether the same request may well succeed later.
 * @param {unknown} error
 */
export const isPassing = (error) => error instanceof Outage || (error instanceof Refusal && passingCodes.includes(error.code));

/**
 * Whether the server has turned a request down, so that it has certainly stored nothing of it.
 * @param {unknown} error
 */
export const isTurnedDown = (error) => error instanceof Refusal && (error.code === "RESOURCE_EXHAUSTED" || !isPassing(error));

/** @type {Record<string, string>} The reasons whose own message speaks of the API. */
const sentences = {
  OTHER_USER: "Your key is for another user or tenant.",
  SESSION_OF_OTHER_USER: "This conversation belongs to another user.",
  NOT_FOUND: "This was not found. It may have been deleted, or belong to someone else.",
  AGENT_NOT_FOUND: "There is no such agent any more.",
  REQUEST_ID_REUSED: "This was already sent with other contents.",
  SESSION_EXISTS: "A conversation with this name already exists.",
  SESSION_BUSY: "The conversation is still busy with an earlier message.",
  CALL_NOT_PENDING: "This call no longer needs an answer.",
  CALL_ALREADY_ANSWERED: "Someone has already answered this call, and the first answer stands.",
  CALL_ALREADY_CLAIMED: "A program is already carrying out this call.",
  RUN_ENDED: "The run has already ended.",
  NOT_ENDED: "This is still in progress. Wait for it to end, or cancel it first.",
  NOT_FAILED: "Only a failed run can be retried.",
  ALREADY_RETRIED: "This run was already retried, and that retry was deleted.",
  SESSION_DELETED: "The conversation of this run was deleted.",
  RUN_IN_BATCH: "This run is a row of a batch, and is deleted only with its batch.",
  RUN_IS_CHILD: "Another run delegated this one. Do this on the run that started it all.",
  MODEL_HAS_NO_PRICE: "A limit in dollars needs a price for each of the agent's models, and one has none. Limit the tokens instead.",
  INVALID_ITEM: "Nothing can be retried: these rows had mistakes in the file. Correct them, and start a new batch.",
  FRONTEND_BUSY: "The server is too busy just now.",
  QUEUE_FULL: "Too many runs are queued. Try again when some have ended.",
  TOO_MANY_ITEMS: "Too many rows of batches are unfinished. Try again when some have ended.",
  TOO_MANY_STREAMS: "Too many runs are being followed at once.",
  STOPPING: "The server is stopping.",
  STORE_UNAVAILABLE: "The server cannot reach its store.",
  HISTORY_UNAVAILABLE: "The server cannot reach its history of finished runs.",
  JWKS_UNAVAILABLE: "The server cannot check your token just now.",
  NO_WORKER: "This needs a worker, and none has answered.",
  INTERNAL: "The server failed. Its log has the details.",
};

/** @type {Record<string, string>} What the console's forms call the API's fields. */
const fieldNames = {
  "approve.arguments_json": "Arguments",
  "deny.reason": "Reason",
  "result.text": "Answer",
  "budget.tokens": "Tokens",
  "budget.cost_usd": "US dollars",
  attachments: "Files",
  "attachments.data": "Files",
  "attachments.media_type": "Files",
  "attachments.name": "Files",
  input: "Message",
  session_id: "Session",
  page_token: "Page",
  first_index: "Row number",
  limit: "Rows for a trial",
  template: "Prompt",
};

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");

/** @param {string} message */
function missingPermission(message) {
  if (message.includes("admin in the tenant")) return "It takes the operator's key.";
  if (message.includes("raise a budget")) return "Only an admin can raise a budget above the agent's own.";
  const [, scopes] = message.match(/needs the scope (\w+(?: or \w+)*)$/) ?? [];
  return scopes ? `It needs the permission “${scopes.replaceAll(" or ", "” or “")}”.` : sentence(message);
}

/**
 * Says what went wrong in plain words.
 * @param {unknown} error
 */
export function explain(error) {
  if (!(error instanceof Refusal)) return error instanceof Error ? error.message : String(error);
  if (error.reason === "SCOPE_MISSING") return `Your key is not allowed to do this. ${missingPermission(error.message)}`;
  if (error.field.startsWith("settings_from_run_id.")) return "The agent no longer accepts the settings of the earlier turn.";
  const known = sentences[error.reason];
  if (known) return known;
  if (!error.field || !error.message.startsWith(error.field)) return sentence(error.message);
  const name = fieldNames[error.field] ?? error.field.replace(/^spec\.(run\.)?|_json$/g, "").replace(/[._]/g, " ");
  return sentence(name + error.message.slice(error.field.length));
}
