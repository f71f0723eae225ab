"""Batches and typed output, on the real server."""

import os
import tracemalloc
import urllib.request
import uuid
from contextlib import closing

import pydantic
import pytest

import runnel
from runnel import _items


class Person(pydantic.BaseModel):
    name: str
    age: int


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(_items, "_PART_ITEMS", 2)


def watch_upload(client, before_end):
    """Calls before_end once each part has been sent, and before its call ends. Returns the parts' first indexes."""
    create, indexes = client.stubs.batches.CreateBatch, []

    def send(parts):
        for part in parts:
            indexes.append(part.first_index)
            yield part
        before_end(indexes)

    client.stubs.batches.CreateBatch = lambda parts: create(send(parts))
    return indexes


def test_an_upload_outlasts_its_frontend(client, small_parts):

    def restart_in_second_part(indexes):
        if indexes == [0, 2]:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(os.environ["RESTART_URL"], data=b"").close()

    indexes = watch_upload(client, restart_in_second_part)
    batch = client.submit_batch("assistant", (f"say {n}" for n in range(5)))
    assert [result.output for result in batch.results()] == ["0", "1", "2", "3", "4"]
    assert indexes.count(0) == 1
    assert indexes.count(2) > 1


def test_the_same_request_id_resumes_an_upload(client, small_parts):
    items, request_id = [f"say {n}" for n in range(7)], str(uuid.uuid4())
    create = client.stubs.batches.CreateBatch

    def die_at_third_part(parts):
        part = next(parts)
        if part.first_index == 4:
            raise KeyboardInterrupt
        return create(iter([part]))

    client.stubs.batches.CreateBatch = die_at_third_part
    with pytest.raises(KeyboardInterrupt):
        client.submit_batch("assistant", items, request_id=request_id)

    with runnel.Client() as again:
        indexes = watch_upload(again, lambda _: None)
        batch = again.submit_batch("assistant", items, request_id=request_id)
        assert indexes == [0, 4, 6]
        assert [result.index for result in batch.results(5)] == [5, 6]
        assert again.submit_batch("assistant", items, request_id=request_id).id == batch.id
        with pytest.raises(runnel.ConflictError, match="REQUEST_ID_REUSED"):
            again.submit_batch("assistant", [*items[:-1], "say other"], request_id=request_id)


def test_an_iterable_that_raises_leaves_no_batch(client, small_parts):
    def items():
        yield from ["say 1"] * 5
        raise OSError("the file is cut short")

    before = [batch.id for batch in client.list_batches()]
    with pytest.raises(OSError, match="cut short"):
        client.submit_batch("assistant", items())
    assert [batch.id for batch in client.list_batches()] == before


def test_items_are_not_kept_in_memory():
    tracemalloc.start()
    try:
        with closing(_items.Spool()) as spool:
            for _ in range(400):
                spool.add("x" * 100_000)
            sizes = [part.ByteSize() for part in spool.parts()]
        assert tracemalloc.get_traced_memory()[1] < 8_000_000 < 40_000_000 < sum(sizes)
        assert max(sizes) < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("agent", ["assistant", "typist"])
def test_results_are_typed_whether_or_not_the_agent_has_a_schema(client, agent):
    ann = Person(name="Ann", age=41)
    assert client.run(agent, "person", output_type=Person).output == ann
    assert client.start(agent, "person", output_type=Person).wait().output == ann

    items = [runnel.Item("person", custom_id="a", metadata={"row": 1}), "refuse"]
    good, bad = client.submit_batch(agent, items, output_type=Person).results()
    assert (good.output, good.custom_id, good.metadata, bad.succeeded) == (ann, "a", {"row": 1}, False)
    with pytest.raises(runnel.RunFailedError, match="END_REASON_MODEL_ERROR"):
        _ = bad.output


def test_an_answer_of_another_type_is_an_error(client):
    with pytest.raises(runnel.OutputError) as raised:
        client.run("typist", "person", output_type=list[int])
    assert "Ann" in raised.value.text


def test_a_paused_batch_is_an_error_that_can_be_answered(client):
    batch = client.submit_batch("assistant", ["say hi"] * 40, batch_budget=runnel.Budget(tokens=1))
    indexes = []
    with pytest.raises(runnel.BatchPausedError) as paused:
        for result in batch.results():
            indexes.append(result.index)
    batch.set_budget(runnel.Budget())
    indexes += [result.index for result in batch.results(paused.value.next_index)]
    assert indexes == list(range(40))
    assert list(batch.watch())[-1].succeeded_count == 40


def test_items_bring_files_and_errors(client, tmp_path):
    note = tmp_path / "note.txt"
    note.write_text("from the file")
    items = [runnel.Item("say", attachments=[note]), runnel.Item(error="line 3 is cut short")]
    with_file, invalid = client.submit_batch("assistant", items).results()
    assert [file.name for file in client.attach(with_file.run_id).get().attachments] == ["note.txt"]
    assert (invalid.succeeded, invalid.error) == (False, "line 3 is cut short")
