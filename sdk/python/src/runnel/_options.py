"""The keyword arguments of runs and batches, and the requests that they make."""

import json
import os
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from runnel._answers import Approve, Deny
from runnel._attachments import read_attachment
from runnel._settings import FilePath
from runnel._tools import Tool, tools_by_name
from runnel.v1 import run_service_pb2
from runnel.v1.batch_service_pb2 import BatchSpec
from runnel.v1.run_pb2 import (
    TOOL_CALL_STATE_AWAITING_APPROVAL,
    TOOL_CALL_STATE_AWAITING_INPUT,
    TOOL_CALL_STATE_AWAITING_RESULT,
    Budget,
    ToolCall,
)
from runnel.v1.run_service_pb2 import Attachment, CreateRunRequest
from runnel.v1.session_service_pb2 import Message

Approval = bool | Approve | Deny
Input = Mapping[str, Any] | Deny


class HandlerOptions(TypedDict, total=False):
    """Who answers a run's pending calls."""

    tools: Iterable[Callable[..., Any] | Tool] | None
    """Functions that the model can call."""
    on_approval: Callable[[ToolCall], Approval | Awaitable[Approval]] | None
    """Decides on each call that needs approval."""
    on_input: Callable[[ToolCall], Input | Awaitable[Input]] | None
    """Answers an MCP server's input request, which is in the call's `input_request_json`."""
    answered_elsewhere: bool
    """Someone else answers what these cannot, so go on waiting instead of raising RunWaitingError."""


class _SharedOptions(TypedDict, total=False):
    request_id: str | None
    """The same request under the same ID gives the same run or batch. By default it is random."""
    user: str | None
    """The end user that the work is for."""
    labels: Mapping[str, str] | None
    variables: Mapping[str, str] | None
    """Values for the agent's {{var:name}} macros."""
    instructions: str | None
    """Added to the agent's own, if it allows that."""
    model: str | None
    """One of the models that the agent lists."""
    allowed_tools: Sequence[str] | None
    """Narrows the agent's own tools: servers, "server__tool", "*" and "!name"."""
    history: Iterable[Message] | None
    """Earlier messages for the model to continue."""
    output_schema: Mapping[str, Any] | None
    """A JSON Schema for the answer, in place of that of `output_type`."""
    max_steps: int | None
    timeout: float | timedelta | None
    """The most seconds that a run may work. It does not bound how long you wait."""
    budget: Budget | None
    """The most that a run may spend."""
    on_ask: Literal["wait", "deny"] | None
    """What to do with a call that needs approval."""


class RunOptions(_SharedOptions, HandlerOptions, total=False):
    """The keyword arguments of a new run."""

    session_id: str | None
    """Makes this the next run of a session, which is created if it is new."""
    on_busy: Literal["enqueue", "reject", "interrupt", "steer"] | None
    """What to do if the session has a run that has not ended."""
    attachments: Iterable[FilePath | Attachment] | None
    operation_ids: Mapping[str, str] | None
    """Your own operation IDs, by tool name."""
    start_time: datetime | None
    """When the run is to start. A time without a zone is local."""


class BatchOptions(_SharedOptions, total=False):
    """The keyword arguments of a new batch."""

    batch_budget: Budget | None
    """The most that all items together may spend. `budget` is for each."""
    deadline: float | timedelta | None
    """Cancels the batch this many seconds after it starts."""
    retention: float | timedelta | None
    """Deletes the batch this many seconds after it ends."""


class Handlers:
    """HandlerOptions, checked."""

    def __init__(self, options: HandlerOptions) -> None:
        self.tools = tools_by_name(options.get("tools") or ())
        self.answered_elsewhere = options.get("answered_elsewhere", False)
        self._callbacks: dict[int, Callable[[ToolCall], Any] | None] = {
            TOOL_CALL_STATE_AWAITING_APPROVAL: options.get("on_approval"),
            TOOL_CALL_STATE_AWAITING_INPUT: options.get("on_input"),
        }

    def tool_for(self, call: ToolCall) -> Tool | None:
        return self.tools.get(call.name) if call.state == TOOL_CALL_STATE_AWAITING_RESULT else None

    def callback_for(self, call: ToolCall) -> Callable[[ToolCall], Any] | None:
        return self._callbacks.get(call.state)


def check_names(options: Mapping[str, object], known: frozenset[str]) -> None:
    """Refuses a misspelt option, which only a type checker would notice otherwise."""
    for name in options.keys() - known:
        raise TypeError(f"unexpected keyword argument {name!r}")


def new_id() -> str:
    """Returns a random ID. Unlike the module random's, it differs between processes that were seeded alike."""
    return secrets.token_hex(16)


def run_request(agent: str, input: str, schema: str, handlers: Handlers, options: RunOptions) -> CreateRunRequest:
    """Builds the request for a run. schema is that of its output type, if it has one."""
    check_names(options, RunOptions.__optional_keys__)
    request = _shared_request(agent, schema, options)
    request.input = input
    request.request_id = options.get("request_id") or new_id()
    request.session_id = options.get("session_id") or ""
    request.caller_tools.extend(tool.declaration for tool in handlers.tools.values())
    if on_busy := options.get("on_busy"):
        request.on_busy = run_service_pb2.BusyPolicy.Value("BUSY_POLICY_" + on_busy.upper())
    if operation_ids := options.get("operation_ids"):
        request.operation_ids.update(operation_ids)
    if start_time := options.get("start_time"):
        request.start_time.FromDatetime(start_time.astimezone())
    request.attachments.extend(read_attachments(options.get("attachments")))
    return request


def read_attachments(files: Iterable[FilePath | Attachment] | None) -> list[Attachment]:
    """Reads those of the attachments of a run or an item that are paths."""
    return [file if isinstance(file, Attachment) else read_attachment(file) for file in _several("attachments", files)]


def batch_spec(agent: str, schema: str, options: BatchOptions) -> BatchSpec:
    """Builds a batch's spec, but for what depends on its items."""
    check_names(options, BatchOptions.__optional_keys__)
    spec = BatchSpec(
        run=_shared_request(agent, schema, options),
        request_id=options.get("request_id") or new_id(),
        budget=options.get("batch_budget"),
    )
    if (deadline := options.get("deadline")) is not None:
        spec.deadline.FromTimedelta(_span(deadline))
    if (retention := options.get("retention")) is not None:
        spec.retention.FromTimedelta(_span(retention))
    return spec


def _shared_request(agent: str, schema: str, options: _SharedOptions) -> CreateRunRequest:
    own_schema = options.get("output_schema")
    allowed_tools = options.get("allowed_tools")
    if allowed_tools is not None:
        # To the server, an empty list keeps every tool.
        allowed_tools = list(_several("allowed_tools", allowed_tools)) or ["!*"]
    request = CreateRunRequest(
        agent=agent,
        user=options.get("user") or "",
        labels=options.get("labels"),
        variables=options.get("variables"),
        instructions=options.get("instructions") or "",
        model=options.get("model") or "",
        tools=allowed_tools,
        history=options.get("history"),
        output_schema_json=schema if own_schema is None else json.dumps(dict(own_schema)),
        max_steps=options.get("max_steps") or 0,
        budget=options.get("budget"),
    )
    if (timeout := options.get("timeout")) is not None:
        request.timeout.FromTimedelta(_span(timeout))
    if on_ask := options.get("on_ask"):
        request.on_ask = run_service_pb2.AskPolicy.Value("ASK_POLICY_" + on_ask.upper())
    return request


def _several(name: str, values: Iterable[Any] | None) -> Iterable[Any]:
    if isinstance(values, str | os.PathLike):
        raise TypeError(f"{name} must be a list, even of one")
    return values or ()


def _span(value: float | timedelta) -> timedelta:
    return value if isinstance(value, timedelta) else timedelta(seconds=value)
