"""What comes of runs and of a batch's items."""

import functools
import json
from dataclasses import dataclass
from typing import Any, Generic, cast

import pydantic
from google.protobuf.descriptor import EnumDescriptor
from typing_extensions import TypeVar

from runnel._errors import OutputError, RunFailedError
from runnel._schemas import schema_of
from runnel.v1.batch_service_pb2 import BatchResult
from runnel.v1.event_pb2 import RunFinished
from runnel.v1.run_pb2 import RUN_STATE_CANCELLED, RUN_STATE_SUCCEEDED, EndReason, RunState, Usage

T = TypeVar("T", default=str)


@dataclass(frozen=True)
class Voided:
    """The model's turn broke off, and will be made again. Take back its text."""

    text: str
    """The pieces that no longer count, joined. They are the latest that you were given."""
    reason: str


@dataclass(frozen=True)
class Result(Generic[T]):
    """What came of a run that has succeeded."""

    run_id: str
    output: T
    usage: Usage
    """What the run and its descendants spent."""
    unknown_call_count: int
    """How many calls may or may not have taken effect. The model was told of them."""
    denied_call_count: int


class OutputType(Generic[T]):
    """How to ask for an answer, and how to read it."""

    def __init__(self, output_type: type[T] | None) -> None:
        self._adapter: pydantic.TypeAdapter[Any] | None = None
        self.schema = ""
        if output_type is not None and output_type is not str:
            self._adapter, self.schema = _adapt(cast(Any, output_type))

    def parse(self, run_id: str, text: str) -> T:
        if self._adapter is None:
            return cast(T, text)
        try:
            return cast(T, self._adapter.validate_json(text))
        except pydantic.ValidationError as error:
            message = f"the answer of {run_id} does not fit its output type: {error}"
            raise OutputError(message, run_id=run_id, text=text) from error

    def result(self, run_id: str, end: RunFinished) -> Result[T]:
        require_success(run_id, end)
        usage = end.total_usage if end.HasField("total_usage") else end.usage
        return Result(run_id, self.parse(run_id, end.output), usage, end.unknown_call_count, end.denied_call_count)


@functools.lru_cache(maxsize=256)
def _adapt(output_type: Any) -> tuple[pydantic.TypeAdapter[Any], str]:
    try:
        adapter = pydantic.TypeAdapter(output_type)
        return adapter, json.dumps(schema_of(adapter))
    except pydantic.PydanticUserError as error:
        raise TypeError(f"the output_type {output_type!r} gives no JSON Schema") from error


class ItemResult(Generic[T]):
    """What came of one item of a batch."""

    def __init__(self, message: BatchResult, output_type: OutputType[T]) -> None:
        self.index = message.index
        """The item's position in the input, from 0."""
        self.custom_id = message.custom_id
        self.run_id = message.run_id
        self.input = message.input
        self.succeeded = message.state == RUN_STATE_SUCCEEDED
        self.error = message.error
        """Why it failed or was cancelled."""
        self.usage = message.usage
        self.model = message.model
        """The last "provider/model" that answered it."""
        self.duration = message.duration.ToTimedelta()
        """How long its run took from its first start."""
        self.message = message
        """All that the server sent."""
        self._output_type = output_type

    @property
    def output(self) -> T:
        """The answer. It raises RunFailedError unless the item has succeeded."""
        require_success(self.run_id, self.message)
        return self._output_type.parse(self.run_id, self.message.output)

    @property
    def metadata(self) -> Any:
        """The item's metadata, or None."""
        return json.loads(self.message.metadata_json or "null")

    def __repr__(self) -> str:
        state = enum_name(RunState.DESCRIPTOR, self.message.state)
        return f"<ItemResult {self.index} {self.custom_id!r} {state}>"


def require_success(run_id: str, end: RunFinished | BatchResult) -> None:
    """Raises the error of a run that has ended without an answer."""
    if end.state != RUN_STATE_SUCCEEDED:
        reason = enum_name(EndReason.DESCRIPTOR, end.end_reason)
        how = "was cancelled" if end.state == RUN_STATE_CANCELLED else "failed"
        state = enum_name(RunState.DESCRIPTOR, end.state)
        raise RunFailedError(f"{run_id} {how} ({reason}): {end.error}", run_id=run_id, state=state, end_reason=reason)


def enum_name(enum: EnumDescriptor, number: int) -> str:
    """Returns a value's name, or its number if only a newer server knows it."""
    value = enum.values_by_number.get(number)
    return str(value.name if value else number)
