"""Runs an agent and follows it to its end, through dropped connections and approvals."""

import os
import re
import sys
import time
import uuid
from pathlib import Path

import grpc

from runnel.v1.run_pb2 import RUN_STATE_SUCCEEDED, TOOL_CALL_STATE_AWAITING_APPROVAL, ToolCall
from runnel.v1.run_service_pb2 import CreateRunRequest, ResolveToolCallRequest, WatchRunRequest
from runnel.v1.run_service_pb2_grpc import RunServiceStub

AGENT = "support-agent"
SERVER = os.environ.get("RUNNEL_SERVER") or "127.0.0.1:7070"
KEY = os.environ.get("RUNNEL_API_KEY")
AUTH = (("authorization", f"Bearer {KEY}"),) if KEY else ()


def connect() -> grpc.Channel:
    options = [
        ("grpc.service_config", Path("proto/service_config.json").read_text()),
        ("grpc.keepalive_time_ms", 30_000),  # notices a connection that died silently
    ]
    if SERVER.startswith(("127.0.0.1:", "localhost:")):
        return grpc.insecure_channel(SERVER, options)
    return grpc.secure_channel(SERVER, grpc.ssl_channel_credentials(), options)


def wait_or_exit(error: grpc.RpcError) -> None:
    """Returns when it is time to try again, if that can help."""
    if error.code() != grpc.StatusCode.UNAVAILABLE:
        sys.exit(f"{error.code().name}: {error.details()}")
    print(f"\nReconnecting: {error.details()}", file=sys.stderr)
    time.sleep(1)


def visible(text: str) -> str:
    """Escapes the characters with which a model could redraw or reorder an approval prompt."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda c: ascii(c[0])[1:-1], text)


def preview(draft: str) -> None:
    """Shows the end of the turn in progress, on a line that the next preview replaces."""
    print(f"\r{visible(' '.join(draft[-70:].split())):70}\r", end="", file=sys.stderr, flush=True)


def answer(runs: RunServiceStub, run_id: str, call: ToolCall) -> None:
    request = ResolveToolCallRequest(run_id=run_id, call_id=call.id, input_round=call.input_round)
    request.deny.reason = "The user declined."
    if call.state == TOOL_CALL_STATE_AWAITING_APPROVAL:
        print(visible(f"Allow {call.name} {call.arguments_json}? [y/N] "), end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip() == "y":
            request.approve.SetInParent()
    try:
        runs.ResolveToolCall(request, metadata=AUTH)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
            raise
        print(f"Too late: {error.details()}", file=sys.stderr)  # someone else answered, or the run ended


def main() -> None:
    prompt = " ".join(sys.argv[1:]) or "Save a note on ticket T-100."
    runs = RunServiceStub(connect())
    # Made once: however often it is sent, a request_id starts one run.
    request = CreateRunRequest(agent=AGENT, input=prompt, request_id=str(uuid.uuid4()))
    run_id, after, draft = "", 0, ""
    while True:
        try:
            run_id = run_id or runs.CreateRun(request, metadata=AUTH).id
            for event in runs.WatchRun(WatchRunRequest(run_id=run_id, after_sequence=after), metadata=AUTH):
                match event.WhichOneof("kind"):
                    case "text_delta":
                        draft += event.text_delta.text
                        preview(draft)
                    case "turn_voided":  # the model broke off, and starts the turn again
                        draft = ""
                        preview("")
                    case "turn_finished" if draft:
                        preview("")
                        print(visible(draft), flush=True)
                        draft = ""
                    case "tool_call_pending":
                        answer(runs, run_id, event.tool_call_pending.call)
                    case "run_finished":
                        if event.run_finished.state != RUN_STATE_SUCCEEDED:
                            sys.exit(f"The run did not succeed: {visible(event.run_finished.error)}")
                        return
                after = event.sequence  # only now, so that an event that was half handled comes again
        except grpc.RpcError as error:
            wait_or_exit(error)


if __name__ == "__main__":
    main()
