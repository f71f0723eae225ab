// Uploads a batch in parts, each in a call of its own, whose reply says how many items are stored.
//
// The server answers a part without starting the batch only if the spec has the number of items. So the items are first
// read to their end, into a spool. That also keeps a source that throws from leaving anything on the server.

import { randomUUID } from "node:crypto";
import { type AttachmentSource, readAttachment } from "./attachments.js";
import type { CallOptions, Connection } from "./connection.js";
import { toDuration } from "./duration.js";
import { RunnelError } from "./errors.js";
import { type Batch, BatchItem, BatchServiceService, BatchSpec } from "./gen/runnel/v1/batch_service.js";
import type { Budget } from "./gen/runnel/v1/run.js";
import { dropRefusedSchema, type RunSettings, sharedRequest } from "./request.js";
import type { CompiledSchema, Schema } from "./schema.js";
import { unlessAborted } from "./signals.js";
import { Spool } from "./spool.js";

/** An input, or an input with more. */
export type Item =
  | string
  | {
      /** It can be empty if there are attachments or an error. */
      input: string;
      customId?: string;
      variables?: Record<string, string>;
      /** It comes back with the result, and the model never sees it. */
      metadata?: unknown;
      attachments?: readonly AttachmentSource[];
      /** If set, the item never runs, and fails with this error in its place among the results. */
      error?: string;
    };

export type Items = Iterable<Item> | AsyncIterable<Item>;

export interface BatchOptions<Output = string> extends CallOptions {
  /** The settings of every item's run. Unless `onAsk` is "wait", calls that need approval are denied. */
  each?: RunSettings;
  /** The type of each answer. Its schema goes to the server, unless the agent has its own. */
  output?: Schema<Output>;
  /** The same items and settings with the same ID give the same batch, and go on with an interrupted upload. */
  requestId?: string;
  /** What all items together may spend. */
  budget?: Partial<Budget>;
  /** Cancels the batch this long after it starts. */
  deadlineMs?: number;
  /** Deletes the batch this long after it ends. */
  retentionMs?: number;
}

const maxItems = 1_000_000;

export async function uploadBatch(
  connection: Connection,
  agent: string,
  items: Items,
  options: BatchOptions<unknown>,
  output: CompiledSchema<unknown> | undefined,
): Promise<Batch> {
  const { signal } = options;
  const run = sharedRequest(agent, options.each ?? {}, output);
  const spec = BatchSpec.create({
    requestId: options.requestId || randomUUID(),
    budget: options.budget,
    deadline: toDuration("deadlineMs", options.deadlineMs),
    retention: toDuration("retentionMs", options.retentionMs),
  });
  const spool = new Spool();
  try {
    await unlessAborted(fill(spool, items, signal), signal);
    Object.assign(spec, { run, itemCount: spool.count, digest: spool.digest() });
    let firstIndex = 0;
    for (;;) {
      const part = { spec, firstIndex, items: await spool.read(firstIndex) };
      try {
        const batch = await connection.upload(BatchServiceService.createBatch, part, signal);
        if (batch.state !== "BATCH_STATE_UPLOADING") return batch;
        if (batch.storedCount === firstIndex) throw new RunnelError(`the upload of ${batch.id} makes no progress`);
        firstIndex = batch.storedCount;
      } catch (error) {
        await dropRefusedSchema(connection, run, error, signal);
      }
    }
  } finally {
    await spool.close();
  }
}

async function fill(spool: Spool, items: Items, signal: AbortSignal | undefined): Promise<void> {
  if (typeof items === "string") throw new TypeError("a batch's items must be a list of inputs, not one string");
  for await (const item of items) {
    signal?.throwIfAborted();
    if (spool.count === maxItems) throw new RangeError(`a batch can have at most ${maxItems} items`);
    await spool.add(await toBatchItem(item, spool.count));
  }
  if (spool.count === 0) throw new RangeError("a batch needs at least one item");
}

async function toBatchItem(item: Item, index: number): Promise<BatchItem> {
  if (typeof item === "string") return BatchItem.create({ input: item });
  if (typeof item?.input !== "string") throw new TypeError(`items[${index}] must be a string, or have one as input`);
  const attachments = await Promise.all(item.attachments?.map(readAttachment) ?? []);
  return BatchItem.create({ ...item, attachments, metadataJson: JSON.stringify(item.metadata) });
}
