import type { CallOptions, Connection } from "./connection.js";
import { BatchWaitingError } from "./errors.js";
import {
  type Batch,
  type BatchResult,
  BatchServiceService,
  StreamBatchResultsRequest,
} from "./gen/runnel/v1/batch_service.js";
import { Budget, type RunState } from "./gen/runnel/v1/run.js";
import type { CompiledSchema } from "./schema.js";
import { onAbort, pause } from "./signals.js";

/** What came of an item. One that is not `ok` has failed, was cancelled, or has an answer that `output` refuses. */
export type ItemResult<Output = string> = Omit<BatchResult, "output" | "metadataJson"> & {
  /** The answer as the model wrote it. */
  text: string;
  metadata: unknown;
} & ({ ok: true; output: Output } | { ok: false; output: undefined });

export interface ResultsOptions extends CallOptions {
  /** The index of the first item to yield. */
  firstIndex?: number;
  /** Waits for someone else to answer or to raise a budget, in place of a BatchWaitingError. */
  keepWaiting?: boolean;
}

const openStates: readonly RunState[] = ["RUN_STATE_QUEUED", "RUN_STATE_RUNNING", "RUN_STATE_WAITING"];
const stuckPollMs = 1000;
const stuck = Symbol("the batch is stuck");

export class BatchHandle<Output = string> {
  readonly id: string;
  readonly #connection: Connection;
  readonly #output: CompiledSchema<Output> | undefined;

  /** @internal */
  constructor(connection: Connection, id: string, output: CompiledSchema<Output> | undefined) {
    this.#connection = connection;
    this.id = id;
    this.#output = output;
  }

  /**
   * Yields each item's result once it has ended, in the order of the input. If the batch cannot go on by itself, this
   * throws a BatchWaitingError at the first item that has not ended.
   */
  async *results(options: ResultsOptions = {}): AsyncGenerator<ItemResult<Output>, void> {
    const { signal } = options;
    let next = options.firstIndex ?? 0;
    let wasStuck = false;
    for (;;) {
      const batch = await this.get({ signal });
      if (wasStuck && isStuck(batch)) {
        if (!options.keepWaiting) throw new BatchWaitingError(batch, next);
        await pause(stuckPollMs, signal); // WatchBatch ends at once for a paused batch
      }
      wasStuck = isStuck(batch);
      for await (const result of this.#endedItems(next, !wasStuck, signal)) {
        next = result.index + 1;
        yield await this.#toItemResult(result);
      }
      if (next >= batch.storedCount && batch.state !== "BATCH_STATE_UPLOADING") return;
    }
  }

  /** Yields the batch as it changes, until it has ended or paused. */
  watch({ signal }: CallOptions = {}): AsyncGenerator<Batch, void> {
    const open = () => ({ method: BatchServiceService.watchBatch, request: { batchId: this.id } });
    return this.#connection.stream(open, signal);
  }

  get({ signal }: CallOptions = {}): Promise<Batch> {
    return this.#connection.call(BatchServiceService.getBatch, { batchId: this.id }, signal);
  }

  cancel({ signal }: CallOptions = {}): Promise<Batch> {
    return this.#connection.call(BatchServiceService.cancelBatch, { batchId: this.id }, signal);
  }

  /** Replaces the total that the batch may spend. */
  setBudget(budget: Partial<Budget>, { signal }: CallOptions = {}): Promise<Batch> {
    const request = { batchId: this.id, budget: Budget.create(budget) };
    return this.#connection.call(BatchServiceService.updateBatch, request, signal);
  }

  /** Continues the failed items. This is not resent after an outage, as that would also retry those that fail again. */
  retry({ signal }: CallOptions = {}): Promise<Batch> {
    return this.#connection.callOnce(BatchServiceService.retryBatch, { batchId: this.id }, signal);
  }

  /** Yields results up to the first item that has not ended. With `wait`, that is only once the batch is stuck. */
  async *#endedItems(firstIndex: number, wait: boolean, signal?: AbortSignal): AsyncGenerator<BatchResult, void> {
    const controller = new AbortController();
    const release = onAbort(signal, (reason) => controller.abort(reason));
    // The server would wait for ever for an item that itself waits for an answer or a budget.
    if (wait) this.#abortWhenStuck(controller).catch((error) => controller.abort(error));
    const request = StreamBatchResultsRequest.create({ batchId: this.id, firstIndex, wait });
    const open = () => ({ method: BatchServiceService.streamBatchResults, request: { ...request } });
    try {
      for await (const result of this.#connection.stream(open, controller.signal)) {
        if (openStates.includes(result.state)) return;
        request.firstIndex = result.index + 1;
        yield result;
      }
    } catch (error) {
      if (error !== stuck) throw error;
    } finally {
      release();
      controller.abort();
    }
  }

  async #abortWhenStuck(controller: AbortController): Promise<void> {
    for await (const batch of this.watch({ signal: controller.signal })) {
      if (isStuck(batch)) return controller.abort(stuck);
    }
  }

  async #toItemResult({ output: text, metadataJson, ...rest }: BatchResult): Promise<ItemResult<Output>> {
    const item = { ...rest, text, metadata: metadataJson ? JSON.parse(metadataJson) : undefined };
    if (rest.state !== "RUN_STATE_SUCCEEDED") return { ...item, ok: false, output: undefined };
    const parsed = (await this.#output?.parse(text)) ?? { value: text as Output };
    if (parsed.problem === undefined) return { ...item, ok: true, output: parsed.value };
    const error = `the answer does not fit the output schema: ${parsed.problem}`;
    return { ...item, ok: false, output: undefined, error };
  }
}

function isStuck(batch: Batch): boolean {
  const open = batch.storedCount - batch.succeededCount - batch.failedCount - batch.cancelledCount;
  const allWait = batch.state === "BATCH_STATE_RUNNING" && open > 0 && batch.waitingCount >= open;
  return allWait || batch.state === "BATCH_STATE_PAUSED";
}
