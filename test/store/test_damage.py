import json
import random

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import DamagedBufferError, InvalidInputError, ReplayBufferError
from replay_buffer_ros.store.verify import verify

from support.buffers import add_steps, states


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


def test_a_newer_format_is_refused_clearly(closed):
    document = json.loads((closed / "zarr.json").read_text())
    document["attributes"] = {"format_version": 2}
    (closed / "zarr.json").write_text(json.dumps(document))
    with pytest.raises(InvalidInputError, match="format version 2.*upgrade"):
        ReplayBuffer.open(closed)


def test_fuzzed_metadata_is_refused_or_harmless(closed):
    file, chance = closed / "zarr.json", random.Random(0)
    original, expected, refused = file.read_bytes(), states(ReplayBuffer.open(closed)), 0
    for _ in range(400):
        at = chance.randrange(len(original))
        junk = chance.choice([b"", b"9", b"-", b"null", b"[", b'"', chance.randbytes(2)])
        file.write_bytes(original[:at] + junk + original[at + chance.randrange(3) :])
        try:
            assert states(ReplayBuffer.open(closed)) == expected
        except ReplayBufferError:
            refused += 1
    assert refused > 200


def test_damaged_bookkeeping_never_sends_a_kernel_outside_the_store(closed):
    chance = random.Random(0)
    files = [
        f for name in ("step", "flags", "row", "episode") for f in closed.glob(f"r*/{name}/c.*")
    ]
    outcomes = set()
    for _ in range(300):
        file = chance.choice(files)
        original = file.read_bytes()
        file.write_bytes(chance.randbytes(len(original)))
        try:
            sampler = Sampler(ReplayBuffer.open(closed), n_step=4, frame_stack=4, rare_fraction=0.5)
            outcomes.add(len(sampler.sample(64)["id"]))
        except ReplayBufferError:
            outcomes.add("refused")
        file.write_bytes(original)
    assert outcomes == {64, "refused"}
