import json
from contextlib import nullcontext

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.errors import DamagedBufferError, InvalidInputError
from replay_buffer_ros.store.format import manifest
from replay_buffer_ros.store.log import Log
from replay_buffer_ros.store.verification import verify

from support.buffers import add_steps, fingerprint


@pytest.fixture
def closed(make, path):
    with make(capacity=16, rare={"before": 4, "after": 3}, chunk_rows=4) as buffer:
        add_steps(buffer, 0, 47, {8: "bump"})
    return path


def flip(file, at):
    content = bytearray(file.read_bytes())
    content[at] ^= 0x10
    file.write_bytes(content)


@pytest.mark.parametrize(
    "chunk", ["ring/action/c.9", "rare/reward/c.0", "journal/c.0", "incidents/end/c.0"]
)
@pytest.mark.parametrize("shorten", [False, True])
def test_a_deleted_or_short_chunk_is_reported_on_opening(closed, chunk, shorten):
    file = closed / chunk
    file.write_bytes(file.read_bytes()[:-1]) if shorten else file.unlink()
    for mode in ("r", "a"):
        with pytest.raises(DamagedBufferError, match=chunk):
            ReplayBuffer.open(closed, mode)
    assert chunk in verify(closed)[0]


def test_verify_finds_a_flipped_byte_in_every_column(closed):
    files = [*closed.glob("ring/**/c.9"), *closed.glob("rare/**/c.1")]
    files += [*closed.glob("incidents/*/c.0"), closed / "journal/c.0"]
    assert len(files) == 11 + 12 + 5 + 1
    for file in files:
        flip(file, 0)
        assert verify(closed), file
        flip(file, 0)
    assert verify(closed) == []


def test_a_chunk_of_real_zeros_passes_and_a_zeroed_one_does_not(make, closed):
    (closed / "ring/action/c.9").write_bytes(bytes(32))
    assert "4 rows fail their checksum" in verify(closed)[0]
    buffer = make("zeros", capacity=99, chunk_rows=4)
    buffer.add_episode({"x": np.zeros(20)}, np.zeros(19), np.zeros(19))
    assert buffer.verify() == []


def test_strays_and_damage_beside_the_data_are_not_fatal(make, closed):
    make("buffer/snapshots/plain").close()
    assert ReplayBuffer.open(closed).snapshots() == []
    (closed / "ring/action/zarr.json").write_text("[" * 100_000)
    assert "ring/action/zarr.json is missing or damaged" in verify(closed)[0]
    with pytest.raises(InvalidInputError, match="no home directory"):
        ReplayBuffer.open("~nobody-here/buffer")


def test_a_newer_format_is_refused_clearly(closed):
    document = json.loads((closed / "zarr.json").read_text())
    document["attributes"] = {"format_version": 3}
    (closed / "zarr.json").write_text(json.dumps(document))
    with pytest.raises(InvalidInputError, match="format version 3.*upgrade"):
        ReplayBuffer.open(closed)


NO_INCIDENTS = {"first": 0, "end": 0, "reach": [], "evicted": []}
PAST_THE_LOG = {"first": 48, "end": 50, "episode": 0, "events": 1}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ring": {"first": 0, "end": 48}}, "ring.first is 0"),
        ({"ring": {"first": 31}}, "ring has no 'end'"),
        ({"rare": {"first": 9, "end": 8, "before_row": 31}}, "rare cannot hold"),
        ({"incidents": NO_INCIDENTS | {"open": PAST_THE_LOG}}, "incidents.open begins at 48"),
        ({"snapshot": {"name": 1}}, "snapshot.name cannot be 1"),
    ],
)
def test_a_commit_that_breaks_the_format_is_refused_despite_its_checksum(closed, changes, cause):
    document = json.loads((closed / "zarr.json").read_text())
    attributes = document["attributes"] | changes
    attributes["checksum"] = manifest._checksum(attributes)
    (closed / "zarr.json").write_text(json.dumps(document | {"attributes": attributes}))
    before = fingerprint(closed)
    for mode in ("r", "a"):
        with pytest.raises(DamagedBufferError, match=cause):
            ReplayBuffer.open(closed, mode)
    assert fingerprint(closed) == before


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"kind": "mark", "bit": 32, "flag": True}, "mark.bit is 32"),
        ({"kind": "discard", "episode": 0, "first": 1, "steps": 9}, "do not add up"),
        ({"kind": "note", "content": {"dropped": 3}}, "dropped cannot be 3"),
        ({"kind": "from a later release"}, None),
    ],
)
def test_a_wrong_record_is_refused_and_an_unknown_one_skipped(closed, record, cause):
    Log(closed).journal.append({"at": 48, "transitions": 47} | record)
    with pytest.raises(DamagedBufferError, match=cause) if cause else nullcontext():
        assert len(ReplayBuffer.open(closed)) == 24
