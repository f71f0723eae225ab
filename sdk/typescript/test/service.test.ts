// What the shared scenarios leave out, against the real binary. e2e/sdk/typescript_test.go has its agents and model.

import assert from "node:assert/strict";
import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { test } from "node:test";
import {
  ApiError,
  BatchWaitingError,
  Client,
  OutputError,
  RunFailedError,
  RunWaitingError,
  type ToolCall,
  tool,
} from "runnel-sdk";
import { CatalogServiceClient, type ListAgentsResponse, RunServiceService } from "runnel-sdk/stubs";
import { z } from "zod";
import { caught, collect, env, Latch, restartFrontend } from "./kit.ts";

const client = new Client();
const agent = "assistant";
const refund = 'desk__refund {"amount":9}';
const neverAsked = (call: ToolCall) => assert.fail(`the callback was asked about ${call.id}`);

test("one turn's functions run side by side", async () => {
  const both = new Latch();
  let running = 0;
  const meet = tool({
    name: "meet",
    async run() {
      if (++running === 2) both.open();
      await both.opened;
      return "met";
    },
  });
  assert.equal((await client.run(agent, "calls meet {};meet {}", { tools: [meet] })).output, "met");
});

test("a result or an error that the server would refuse is a tool error", async () => {
  const outcomes = {
    "over the limit of 1 MiB": () => "é".repeat(600_000),
    "cannot be written as JSON": () => 1n,
    "long long": () => Promise.reject(new Error("long ".repeat(500_000))),
  };
  for (const [words, run] of Object.entries(outcomes)) {
    const handle = client.stream(agent, "call big {}", { tools: [tool({ name: "big", run })] });
    await handle.result();
    const [call] = (await handle.get()).toolCalls;
    assert.equal(call?.state, "TOOL_CALL_STATE_FAILED");
    assert.ok(call.result?.text.includes(words), words);
  }
});

test("a stuck run is reported only once its functions are done, and goes on after an answer", async () => {
  let runs = 0;
  const count = tool({ name: "count", run: () => ++runs });
  const run = client.stream(agent, `calls ${refund};count {};${refund}`, { tools: [count] });
  const first = await caught(RunWaitingError, () => run.result());
  assert.deepEqual([runs, first.pendingCalls.length], [1, 2]);
  await run.approve(first.pendingCalls[0] as ToolCall);
  const second = await caught(RunWaitingError, () => run.result());
  assert.deepEqual(second.pendingCalls, first.pendingCalls.slice(1));
  await run.deny(second.pendingCalls[0] as ToolCall);
  const { output, deniedCallCount } = await run.result();
  assert.deepEqual([output, deniedCallCount, runs], ["refunded 9", 1, 1]);
});

test("a call without a function can be answered by hand", async () => {
  const { id } = await client.start(agent, "call find {}", { tools: [tool({ name: "find", run: () => "unused" })] });
  const { run, pendingCalls } = await caught(RunWaitingError, () => client.attach(id).result());
  await run.answer(pendingCalls[0] as ToolCall, { shelf: 4 });
  assert.equal((await run.result()).output, '{"shelf":4}');
});

test("after attaching, only open approvals are asked about, also past afterSequence", async () => {
  const input = `calls ${refund};${refund}`;
  const { run, pendingCalls } = await caught(RunWaitingError, () => client.run(agent, input));
  await run.approve(pendingCalls[0] as ToolCall);
  const asked: string[] = [];
  const onApproval = (call: ToolCall) => asked.push(call.id) > 0;
  const afterSequence = (await run.get()).lastSequence;
  const events = await collect(client.attach(run.id, { onApproval, afterSequence }).events());
  assert.deepEqual(asked, [pendingCalls[1]?.id]);
  assert.equal(events[0]?.sequence, afterSequence + 1);
  await client.attach(run.id, { onApproval: neverAsked }).result();
});

test("a retry asks about nothing again, and runs no function again", async () => {
  let asked = 0;
  let runs = 0;
  const tools = [tool({ name: "count", run: () => ++runs })];
  const run = client.stream(agent, `calls ${refund};count {}`, { maxSteps: 1, tools, onApproval: () => ++asked > 0 });
  assert.equal((await caught(RunFailedError, () => run.result())).endReason, "END_REASON_STEP_LIMIT");
  assert.equal((await (await run.retry()).result()).output, "refunded 9");
  assert.deepEqual([asked, runs], [1, 1]);
});

test("an approval for the session, and one of a child's call", async () => {
  const session = client.session();
  await session.run(agent, `call ${refund}`, { onApproval: () => ({ approve: true, forSession: true }) });
  assert.equal((await session.run(agent, `call ${refund}`, { onApproval: neverAsked })).output, "refunded 9");
  const onApproval = (call: ToolCall) => call.path.length === 1;
  assert.match((await client.run(agent, `delegate call ${refund}`, { onApproval })).output, /^refunded 9/);
});

test("a callback that throws or is unclear approves nothing, and is asked again", async () => {
  const decisions = [() => assert.fail("the terminal is gone"), () => ({ approve: false }) as never, () => true];
  const run = client.stream(agent, `call ${refund}`, { onApproval: () => decisions.shift()?.() ?? false });
  await assert.rejects(run.result(), /the terminal is gone/);
  await assert.rejects(run.result(), /onApproval must return/);
  assert.equal((await run.result()).output, "refunded 9");
});

test("a question is withdrawn when someone else answers", async () => {
  let question: AbortSignal | undefined;
  const { output } = await client.run(agent, `call ${refund}`, {
    async onApproval(call, { runId, signal }) {
      question = signal;
      await client.attach(runId).deny(call, "elsewhere");
      return new Promise(() => {});
    },
  });
  assert.match(output, /elsewhere/);
  assert.ok(question?.aborted);
});

test("keepWaiting follows a run that someone else answers", async () => {
  const run = client.stream(agent, `call ${refund}`, { keepWaiting: true });
  for await (const { kind } of run.events()) {
    if (kind?.$case !== "runWaiting") continue;
    const { pendingCalls } = await caught(RunWaitingError, () => client.attach(run.id).result());
    await run.approve(pendingCalls[0] as ToolCall);
  }
  assert.equal((await run.result()).output, "refunded 9");
});

test("a spent budget is an error after which the run can go on", async () => {
  const run = client.stream(agent, `call ${refund}`, { budget: { tokens: 1 }, onApproval: () => true });
  assert.equal((await caught(RunWaitingError, () => run.result())).waitReason, "WAIT_REASON_BUDGET");
  await run.setBudget({ tokens: 100_000 });
  assert.equal((await run.result()).output, "refunded 9");
});

test("cancelling a run stops its function", async () => {
  const stopped = new Latch();
  const hang = tool({
    name: "hang",
    async run(_, { runId, signal }) {
      signal.addEventListener("abort", stopped.open);
      await client.attach(runId).cancel();
      await stopped.opened;
    },
  });
  const error = await caught(RunFailedError, () => client.run(agent, "call hang {}", { tools: [hang] }));
  assert.deepEqual([error.state, error.endReason], ["RUN_STATE_CANCELLED", "END_REASON_CANCELLED"]);
  await stopped.opened;
});

test("a function that a signal stops has an unknown outcome, and one that returns has its result", async () => {
  for (const [heedsSignal, state] of [
    [true, "TOOL_CALL_STATE_UNKNOWN"],
    [false, "TOOL_CALL_STATE_SUCCEEDED"],
  ] as const) {
    const controller = new AbortController();
    const work = tool({
      name: "work",
      run(_, { signal }) {
        controller.abort(new Error("enough"));
        if (heedsSignal) signal.throwIfAborted();
      },
    });
    const run = client.stream(agent, "call work {}", { tools: [work], leaseMs: heedsSignal ? 1000 : 30_000 });
    await assert.rejects(run.result({ signal: controller.signal }), /enough/);
    await run.result();
    assert.equal((await run.get()).toolCalls[0]?.state, state);
  }
});

test("an agent's own output schema stands, and the answer is checked all the same", async () => {
  const output = z.object({ name: z.string().transform((name) => name.length) });
  assert.deepEqual((await client.run("typed", "person", { output })).output, { name: 3 });
  assert.deepEqual((await (await client.start("typed", "person", { output })).result()).output, { name: 3 });
  const [item] = await collect((await client.submitBatch("typed", ["person"], { output })).results());
  assert.deepEqual(item?.output, { name: 3 });

  const other = z.object({ city: z.string() });
  assert.match((await caught(OutputError, () => client.run("typed", "person", { output: other }))).message, /city/);
  const invalid = await caught(ApiError, () => client.run(agent, "person", { output: { type: "nothing" } }));
  assert.deepEqual([invalid.reason, invalid.field], ["INVALID_FIELD", "output_schema_json"]);
});

test("an upload survives a frontend that dies in the middle of a part", async (t) => {
  const [host, port] = env("RUNNEL_SERVER").split(":");
  let sent = 0;
  let restarted: Promise<void> | undefined;
  const proxy = createServer((near) => {
    const far = connect(Number(port), host);
    far.pipe(near);
    near.on("data", (data) => {
      sent += data.length;
      if (sent > 1_500_000 && !restarted) {
        near.pause();
        restarted = restartFrontend().finally(() => near.destroy());
      } else far.write(data);
    });
    far.on("error", () => near.destroy());
    near.on("error", () => {}).on("close", () => far.destroy());
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  const proxied = new Client(`127.0.0.1:${(proxy.address() as AddressInfo).port}`);
  t.after(() => {
    proxied.close();
    proxy.close();
  });

  const padding = "x".repeat(100_000);
  const items = Array.from({ length: 40 }, (_, i) => ({ input: `say ${i}`, customId: `n${i}`, metadata: { padding } }));
  const batch = await proxied.submitBatch(agent, items, { requestId: "cut" });
  assert.ok(restarted);
  assert.deepEqual(
    (await collect(batch.results())).map(({ output, customId, metadata }) => ({
      input: `say ${output}`,
      customId,
      metadata,
    })),
    items,
  );
  assert.equal((await client.submitBatch(agent, items, { requestId: "cut" })).id, batch.id);
  const changed = items.with(39, { input: "say other", customId: "n39", metadata: { padding } });
  const refusal = await caught(ApiError, () => client.submitBatch(agent, changed, { requestId: "cut" }));
  assert.equal(refusal.reason, "REQUEST_ID_REUSED");
});

test("items bring files and errors", async () => {
  const note = { data: Buffer.from("from the file"), name: "note.txt" };
  const batch = await client.submitBatch(agent, [
    { input: "say hi", attachments: [note] },
    { input: "", error: "line 3 is cut short" },
  ]);
  const [withFile, invalid] = await collect(batch.results());
  assert.equal(invalid?.error, "line 3 is cut short");
  const run = await client.call(RunServiceService.getRun, { runId: withFile?.runId ?? "" });
  const names = run.attachments.map(({ name }) => name);
  assert.deepEqual(names, ["note.txt"]);
});

test("a source that throws leaves no batch", async () => {
  function* broken() {
    for (let i = 0; i < 2500; i++) yield `say ${i}`;
    throw new Error("the disk is gone");
  }
  const before = await collect(client.listBatches());
  await assert.rejects(client.submitBatch(agent, broken()), /the disk is gone/);
  assert.equal((await collect(client.listBatches())).length, before.length);
});

test("results stop with an error at an item that waits, and go on from there", async () => {
  const batch = await client.submitBatch(agent, ["refuse", `call ${refund}`, "say last"], { each: { onAsk: "wait" } });
  const seen: unknown[] = [];
  const read = async (firstIndex: number) => {
    for await (const result of batch.results({ firstIndex })) seen.push(result.ok ? result.output : result.endReason);
  };
  const { nextIndex } = await caught(BatchWaitingError, () => read(0));
  for await (const { id } of client.listRuns({ batchId: batch.id, state: "RUN_STATE_WAITING" })) {
    await client.attach(id, { onApproval: () => true }).result();
  }
  await read(nextIndex);
  assert.deepEqual(seen, ["END_REASON_MODEL_ERROR", "refunded 9", "last"]);
});

test("a paused batch is an error after which it can go on", async () => {
  const inputs = Array.from({ length: 40 }, (_, i) => `say ${i}`);
  const batch = await client.submitBatch(agent, inputs, { budget: { tokens: 1 } });
  const paused = await caught(BatchWaitingError, () => collect(batch.results()));
  assert.equal(paused.batch.state, "BATCH_STATE_PAUSED");
  await batch.setBudget({});
  assert.equal((await collect(batch.results({ firstIndex: paused.nextIndex }))).length, 40 - paused.nextIndex);
});

test("the stubs use the client's key", async () => {
  const { runId } = await client.run(agent, "say gone");
  await client.call(RunServiceService.deleteRun, { runId });
  assert.equal((await caught(ApiError, () => client.attach(runId).result())).reason, "NOT_FOUND");
  const { agents } = await new Promise<ListAgentsResponse>((resolve, reject) =>
    client
      .stub(CatalogServiceClient)
      .listAgents({ checkWorkers: false }, (error, reply) => (error ? reject(error) : resolve(reply))),
  );
  assert.ok(agents.some(({ name }) => name === agent));
});

test("a session is renamed, listed and deleted", async () => {
  const session = client.session();
  await session.run(agent, "say hi", { user: "keeper" });
  await session.update({ title: "Greeting" });
  const titles = async () => (await collect(client.listSessions({ user: "keeper" }))).map(({ title }) => title);
  assert.deepEqual(await titles(), ["Greeting"]);
  await session.delete();
  await session.delete();
  assert.deepEqual(await titles(), []);
});
