// Runs an agent and follows it to its end, through dropped connections and approvals.

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { credentials, Metadata, type ServiceError, status } from "@grpc/grpc-js";
import type { Event } from "./gen/runnel/v1/event.js";
import { type Run, RunState, type ToolCall, ToolCallState } from "./gen/runnel/v1/run.js";
import { CreateRunRequest, ResolveToolCallRequest, RunServiceClient } from "./gen/runnel/v1/run_service.js";

const server = process.env.RUNNEL_SERVER || "127.0.0.1:7070";
const local = /^(127\.0\.0\.1|localhost):/.test(server);
const runs = new RunServiceClient(server, local ? credentials.createInsecure() : credentials.createSsl(), {
  "grpc.service_config": readFileSync("proto/service_config.json", "utf8"),
  "grpc.keepalive_time_ms": 30_000, // notices a connection that died silently
});
const auth = new Metadata();
if (process.env.RUNNEL_API_KEY) auth.set("authorization", `Bearer ${process.env.RUNNEL_API_KEY}`);

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

function unary(send: (done: (error: ServiceError | null, run: Run) => void) => void): Promise<Run> {
  return new Promise((resolve, reject) => send((error, run) => (error ? reject(error) : resolve(run))));
}

/** Escapes the characters with which a model could redraw or reorder an approval prompt. */
function visible(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);
}

/** Shows the end of the turn in progress, on a line that the next preview replaces. */
function preview(draft: string): void {
  process.stderr.write(`\r${visible(draft.slice(-70).replace(/\s/g, " ")).padEnd(70)}\r`);
}

async function answer(runId: string, call: ToolCall): Promise<void> {
  const request = ResolveToolCallRequest.create({ runId, callId: call.id, inputRound: call.inputRound });
  request.answer = { $case: "deny", value: { reason: "The user declined." } };
  if (call.state === ToolCallState.TOOL_CALL_STATE_AWAITING_APPROVAL) {
    process.stderr.write(visible(`Allow ${call.name} ${call.argumentsJson}? [y/N] `));
    if ((await lines.next()).value?.trim() === "y") request.answer = { $case: "approve", value: {} };
  }
  await unary((done) => runs.resolveToolCall(request, auth, done)).catch((error: ServiceError) => {
    if (error.code !== status.FAILED_PRECONDITION) throw error;
    console.error(`Too late: ${error.details}`); // someone else answered, or the run ended
  });
}

async function follow(input: string): Promise<void> {
  // Made once: however often it is sent, a request_id starts one run.
  const request = CreateRunRequest.create({ agent: "support-agent", input, requestId: randomUUID() });
  let runId = "";
  let afterSequence = 0;
  let draft = "";
  for (;;) {
    try {
      runId ||= (await unary((done) => runs.createRun(request, auth, done))).id;
      const events: AsyncIterable<Event> = runs.watchRun({ runId, afterSequence }, auth);
      for await (const { kind, sequence } of events) {
        switch (kind?.$case) {
          case "textDelta":
            draft += kind.value.text;
            preview(draft);
            break;
          case "turnVoided": // the model broke off, and starts the turn again
            draft = "";
            preview("");
            break;
          case "turnFinished":
            preview("");
            if (draft) console.log(visible(draft));
            draft = "";
            break;
          case "toolCallPending":
            if (kind.value.call) await answer(runId, kind.value.call);
            break;
          case "runFinished":
            if (kind.value.state === RunState.RUN_STATE_SUCCEEDED) return;
            throw new Error(`The run did not succeed: ${visible(kind.value.error)}`);
        }
        afterSequence = sequence; // only now, so that an event that was half handled comes again
      }
    } catch (error) {
      const { code, details } = error as ServiceError;
      if (code !== status.UNAVAILABLE) throw error;
      console.error(`\nReconnecting: ${details}`);
      await sleep(1000);
    }
  }
}

try {
  await follow(process.argv.slice(2).join(" ") || "Save a note on ticket T-100.");
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
} finally {
  runs.close();
  process.stdin.destroy();
}
