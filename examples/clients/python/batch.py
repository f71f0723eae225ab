"""Runs each line of standard input as an item of one batch, and prints the results as JSON lines."""

import sys
import uuid
from collections.abc import Iterator

import grpc
from google.protobuf.json_format import MessageToJson

from client import AGENT, AUTH, connect, wait_or_exit
from runnel.v1.batch_service_pb2 import BatchItem, BatchSpec, CreateBatchRequest, StreamBatchResultsRequest
from runnel.v1.batch_service_pb2_grpc import BatchServiceStub
from runnel.v1.run_pb2 import RUN_STATE_SUCCEEDED
from runnel.v1.run_service_pb2 import CreateRunRequest

MESSAGE_BYTES = 1 << 20


def upload(spec: BatchSpec, inputs: list[str]) -> Iterator[CreateBatchRequest]:
    """Yields the spec and the items, in messages well below the server's size limit."""
    message, size = CreateBatchRequest(spec=spec), 0
    for text in inputs:
        if size > MESSAGE_BYTES:
            yield message
            message, size = CreateBatchRequest(), 0
        message.items.append(BatchItem(input=text))
        size += message.items[-1].ByteSize()
    yield message


def main() -> None:
    inputs = [line.strip() for line in sys.stdin if line.strip()]
    batches = BatchServiceStub(connect())
    # Made once: sent again, it finds the same batch, and no item is stored twice.
    spec = BatchSpec(run=CreateRunRequest(agent=AGENT), request_id=str(uuid.uuid4()), item_count=len(inputs))
    batch_id, next_index, failed = "", 0, 0
    while True:
        try:
            batch_id = batch_id or batches.CreateBatch(upload(spec, inputs), metadata=AUTH).id
            request = StreamBatchResultsRequest(batch_id=batch_id, first_index=next_index, wait=True)
            for result in batches.StreamBatchResults(request, metadata=AUTH):
                print(MessageToJson(result, indent=None, preserving_proto_field_name=True), flush=True)
                failed += result.state != RUN_STATE_SUCCEEDED
                next_index = result.index + 1
            break
        except grpc.RpcError as error:
            wait_or_exit(error)
    if failed:
        sys.exit(f"{failed} of {len(inputs)} items of {batch_id} did not succeed")


if __name__ == "__main__":
    main()
