// A run's options, and the request that they make.

import { randomUUID } from "node:crypto";
import type { Callbacks } from "./answers.js";
import { type AttachmentSource, readAttachment } from "./attachments.js";
import type { CallOptions, Connection } from "./connection.js";
import { toDuration } from "./duration.js";
import { hasReason } from "./errors.js";
import { CatalogServiceService } from "./gen/runnel/v1/catalog_service.js";
import type { Budget } from "./gen/runnel/v1/run.js";
import { CreateRunRequest } from "./gen/runnel/v1/run_service.js";
import type { Message } from "./gen/runnel/v1/session_service.js";
import { type CompiledSchema, compileSchema, type Schema } from "./schema.js";
import type { Tool } from "./tool.js";

/** What a single run and a batch's items can both set. CreateRunRequest in the .proto files has the details. */
export interface RunSettings {
  /** The end user that the run acts for. */
  user?: string;
  labels?: Record<string, string>;
  /** Values for the {{var:name}} macros of the agent. */
  variables?: Record<string, string>;
  /** A "provider/model" from those that the agent lists. */
  model?: string;
  /** Added to the agent's own, if it allows that. */
  instructions?: string;
  /** Earlier messages for the model to continue. */
  history?: readonly Partial<Message>[];
  /** Narrows the agent's own tools: servers or "server__tool" names, "*" and "!name". */
  allowedTools?: readonly string[];
  maxSteps?: number;
  timeoutMs?: number;
  /** What one run may spend. */
  budget?: Partial<Budget>;
  /** What happens to a call that needs approval. */
  onAsk?: "wait" | "deny";
}

/** How this client follows a run. */
export interface FollowOptions<Output = string> extends Callbacks, CallOptions {
  /** Functions that the model can call. They run in this process while the run is being read. */
  tools?: readonly Tool[];
  /** The answer's type. Its schema goes to the server, unless the agent has its own. */
  output?: Schema<Output>;
  /** How soon after this process dies a call that it was making becomes UNKNOWN. The default is 30 seconds. */
  leaseMs?: number;
  /** Waits for someone else to answer or to raise a budget, in place of a RunWaitingError. */
  keepWaiting?: boolean;
}

export interface AttachOptions<Output = string> extends FollowOptions<Output> {
  /** Leaves out the events and the text up to this sequence, such as a message's `lastSequence`. */
  afterSequence?: number;
}

export interface RunOptions<Output = string> extends RunSettings, FollowOptions<Output> {
  sessionId?: string;
  /** The same request with the same ID gives the same run. The default is a random one. */
  requestId?: string;
  /** What happens if the session has a run that has not ended. */
  onBusy?: "enqueue" | "reject" | "interrupt" | "steer";
  attachments?: readonly AttachmentSource[];
  /** Your own operation IDs, by tool name. */
  operationIds?: Record<string, string>;
  startTime?: Date;
}

const askPolicies = { wait: "ASK_POLICY_WAIT", deny: "ASK_POLICY_DENY" } as const;
const busyPolicies = {
  enqueue: "BUSY_POLICY_ENQUEUE",
  reject: "BUSY_POLICY_REJECT",
  interrupt: "BUSY_POLICY_INTERRUPT",
  steer: "BUSY_POLICY_STEER",
} as const;

export function compileOutput<Output>(schema: Schema<Output> | undefined): CompiledSchema<Output> | undefined {
  return schema === undefined ? undefined : compileSchema("the output", schema);
}

export function sharedRequest(
  agent: string,
  settings: RunSettings,
  output?: CompiledSchema<unknown>,
): CreateRunRequest {
  return CreateRunRequest.create({
    agent,
    user: settings.user,
    labels: settings.labels,
    variables: settings.variables,
    model: settings.model,
    instructions: settings.instructions,
    history: settings.history?.slice(),
    tools: settings.allowedTools?.slice(),
    maxSteps: settings.maxSteps,
    timeout: toDuration("timeoutMs", settings.timeoutMs),
    budget: settings.budget,
    onAsk: choose("onAsk", askPolicies, settings.onAsk),
    outputSchemaJson: output && JSON.stringify(output.json),
  });
}

export async function runRequest(
  agent: string,
  input: string,
  options: RunOptions<unknown>,
  output?: CompiledSchema<unknown>,
): Promise<CreateRunRequest> {
  if (typeof input !== "string") throw new TypeError(`the input must be a string, not ${typeof input}`);
  const request = sharedRequest(agent, options, output);
  request.input = input;
  request.sessionId = options.sessionId ?? "";
  request.requestId = options.requestId || randomUUID();
  request.onBusy = choose("onBusy", busyPolicies, options.onBusy) ?? request.onBusy;
  request.callerTools = options.tools?.map((tool) => tool.declaration) ?? [];
  request.operationIds = { ...options.operationIds };
  request.startTime = options.startTime;
  if (options.attachments) request.attachments = await Promise.all(options.attachments.map(readAttachment));
  return request;
}

function choose<Value>(option: string, values: Record<string, Value>, name: string | undefined): Value | undefined {
  if (name === undefined) return undefined;
  if (Object.hasOwn(values, name)) return values[name];
  throw new TypeError(`${option} must be one of ${Object.keys(values).join(", ")}, not "${name}"`);
}

/**
 * Takes the output schema out of a request that was refused because its agent has one, and otherwise throws the error.
 * Asking the catalog beforehand would cost every run a call.
 */
export async function dropRefusedSchema(
  connection: Connection,
  request: CreateRunRequest,
  error: unknown,
  signal: AbortSignal | undefined,
): Promise<void> {
  const isAboutSchema = hasReason(error, "INVALID_FIELD") && error.field.endsWith("output_schema_json");
  if (!isAboutSchema || !request.outputSchemaJson) throw error;
  const { agents } = await connection.call(CatalogServiceService.listAgents, { checkWorkers: false }, signal);
  if (!agents.find(({ name }) => name === request.agent)?.outputSchemaJson) throw error;
  request.outputSchemaJson = "";
}
