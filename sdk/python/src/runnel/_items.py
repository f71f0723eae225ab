"""Holds a batch's items until they are uploaded."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic_core

from runnel._options import read_attachments
from runnel._settings import FilePath
from runnel.v1.batch_service_pb2 import BatchItem, CreateBatchRequest
from runnel.v1.run_service_pb2 import Attachment

_MAX_ITEMS = 1_000_000
_PART_ITEMS = 1000
_PART_BYTES = 1 << 20
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class Item:
    """One input of a batch. A plain string will do if you need only `input`."""

    input: str = ""
    """It is required unless there are attachments or an error."""
    custom_id: str = ""
    """Your name for it, unique in the batch. By default it is its number, from 1."""
    variables: Mapping[str, str] | None = None
    metadata: Any = None
    """Anything that can be JSON. It comes back with the result, and the model never sees it."""
    attachments: Sequence[FilePath | Attachment] | None = None
    """Images, PDFs and text files for the model."""
    error: str = ""
    """If set, the item never runs, and fails with this error in its place among the results."""


class Spool:
    """A batch's items, in parts. All but the first MiB are in a temporary file.

    The server acknowledges part of an upload only if it has been told the number of items, which an iterable does
    not give until its end. Reading it to the end first also means that nothing is sent if it raises.
    """

    def __init__(self) -> None:
        self.count = 0
        self._file = tempfile.SpooledTemporaryFile(max_size=_PART_BYTES)  # noqa: SIM115
        self._hash = hashlib.sha256()
        self._part = CreateBatchRequest()
        self._part_bytes = 0

    def add(self, item: str | Item) -> None:
        if self.count == _MAX_ITEMS:
            raise ValueError(f"a batch can have at most {_MAX_ITEMS:,} items")
        message = _to_message(self.count, item)
        data = message.SerializeToString(deterministic=True)
        self._hash.update(_framed(data))
        is_full = len(self._part.items) == _PART_ITEMS or self._part_bytes + len(data) > _PART_BYTES
        if is_full and self._part.items:
            self._write_part()
        self._part.items.append(message)
        self._part_bytes += len(data)
        self.count += 1

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def parts(self) -> Iterator[CreateBatchRequest]:
        """Yields each part with its first_index. No item can be added afterwards."""
        self._file.seek(0)
        while length := self._file.read(_LENGTH_BYTES):
            yield CreateBatchRequest.FromString(self._file.read(int.from_bytes(length, "big")))
        yield self._part

    def close(self) -> None:
        self._file.close()

    def _write_part(self) -> None:
        self._file.write(_framed(self._part.SerializeToString()))
        self._part = CreateBatchRequest(first_index=self.count)
        self._part_bytes = 0


def _framed(data: bytes) -> bytes:
    return len(data).to_bytes(_LENGTH_BYTES, "big") + data


def _to_message(index: int, item: object) -> BatchItem:
    if isinstance(item, str):
        return BatchItem(input=item)
    if not isinstance(item, Item):
        raise TypeError(f"items[{index}] must be a str or a runnel.Item, not {type(item).__name__}")
    metadata = "" if item.metadata is None else pydantic_core.to_json(item.metadata).decode()
    return BatchItem(
        input=item.input,
        custom_id=item.custom_id,
        variables=item.variables,
        metadata_json=metadata,
        attachments=read_attachments(item.attachments),
        error=item.error,
    )
