"""What is read when a buffer or a snapshot is opened.

Checksums catch damage, so most cases renew them, as a faulty writer of the format would.
"""

import io
import json
from contextlib import contextmanager

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import ReplayBufferError
from replay_buffer_ros.sampling.select import prioritized
from replay_buffer_ros.store.format import manifest
from replay_buffer_ros.store.verification import verify

from support.buffers import add_step, add_steps, create, states


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A ring and a reservoir with every kind of record, and a snapshot in mid-incident."""
    root = tmp_path_factory.mktemp("originals")
    for retention in ("fifo", "reservoir"):
        settings = {"capacity": 16, "rare": {"before": 2, "after": 2, "capacity": 12}}
        with create(root / retention, retention=retention, chunk_rows=8, **settings) as buffer:
            add_steps(buffer, 0, 30, {4: "bump", 12: "bump", 20: "slip"})
            buffer.mark()
            buffer.set_provenance(robot="b", reward_version=None)
            add_steps(buffer, 40, 45)
            buffer.discard_episode()
            buffer.note(dropped={"gap": 2})
            add_steps(buffer, 50, 60, {60: "bump"})
            buffer.flush()
            buffer.snapshot("v1")
            add_step(buffer, 61)
    return [root / "fifo", root / "reservoir", root / "fifo/snapshots/v1"]


@contextmanager
def replaced(contents):
    before = {file: file.read_bytes() for file in contents}
    try:
        for file, content in contents.items():
            file.write_bytes(content)
        yield
    finally:
        for file, content in before.items():
            file.write_bytes(content)


def sealed(attributes):
    if isinstance(attributes, dict) and attributes.keys() >= set(manifest._HASHED):
        attributes = attributes | {"checksum": manifest._checksum(attributes)}
    return json.dumps({"attributes": attributes}).encode()


def attributes_of(root):
    return json.loads((root / "zarr.json").read_bytes())["attributes"]


def is_usable(root):
    """Whether it opens and can be sampled. A sample that was never a step must fail `verify`."""
    try:
        with ReplayBuffer.open(root) as buffer:
            windows = {"n_step": 3, "frame_stack": 3} if buffer.view().reservoir is None else {}
            for options in ({"columns": ["events"], **windows}, {"prioritized": True}):
                batch = Sampler(buffer, seed=0, rare_fraction=0.5, **options).sample(32)
            state, after = batch["observation.x"], batch["next_observation.x"]
            assert ((state + 1 == after) & (batch["action"] == 2 * after)).all() or buffer.verify()
            buffer.info()
    except ReplayBufferError:
        return False
    return True


def test_damaged_documents(fuzz, originals):
    expected = {root: states(ReplayBuffer.open(root)) for root in originals}
    documents = {root: sorted(root.rglob("zarr.json")) for root in originals}

    def case(chance):
        root = chance.choice(originals)
        file = chance.choice(
            [root / "zarr.json", root / "journal/c.0", chance.choice(documents[root])]
        )
        content = file.read_bytes()
        used = len(content.rstrip(b"\0"))
        spoilt = chance.spliced(content[:used], [b"9", b"-", b"null", b"[", b'"', b"\n"])
        with replaced({file: spoilt + content[len(spoilt) :] * (used < len(content))}):
            try:
                assert states(ReplayBuffer.open(root)) == expected[root]
            except ReplayBufferError:
                return False
        return True

    fuzz(case, quick=60)


@pytest.mark.filterwarnings("ignore:Data type alias")
def test_commits_with_wrong_values(fuzz, originals):
    def case(chance):
        attributes = attributes_of(root := chance.choice(originals))
        key = chance.choice([*manifest._HASHED, "ring", "rare", "incidents"])
        attributes |= {key: chance.changed(attributes[key])}
        with replaced({root / "zarr.json": sealed(attributes)}):
            return is_usable(root)

    fuzz(case, quick=150)


def test_journals_with_wrong_records(fuzz, originals):
    def case(chance):
        attributes = attributes_of(root := chance.choice(originals))
        content = (root / "journal/c.0").read_bytes()
        records = [json.loads(line[17:]) for line in content.rstrip(b"\0").splitlines()]
        committed = len(records)
        records.append(chance.choice(records) | {"at": attributes["ring"]["end"]})
        at = chance.randrange(len(records))
        records[at] = chance.changed(records[at])
        texts = [json.dumps(record).encode() for record in records]
        lines = [b"%s %s\n" % (xxh3_64_hexdigest(text).encode(), text) for text in texts]
        del lines[committed + (at == committed) :]
        attributes["journal"]["end"] = sum(map(len, lines[:committed]))
        journal = b"".join(lines).ljust(len(content), b"\0")
        with replaced({root / "zarr.json": sealed(attributes), root / "journal/c.0": journal}):
            return is_usable(root)

    fuzz(case, quick=100)


def test_damaged_bookkeeping_columns(fuzz, originals):
    root = originals[0]
    names = ("step", "flags", "row", "episode")
    chunks = sorted(file for name in names for file in root.glob(f"r*/{name}/c.*"))

    def case(chance):
        file = chance.choice(chunks)
        content = file.read_bytes()
        kept = chance.choice([0, len(content) - 1, len(content)])
        with replaced({file: content[:kept] + chance.randbytes(len(content) - kept)}):
            try:
                Sampler(ReplayBuffer.open(root), n_step=4, frame_stack=4, rare_fraction=0.5).sample(
                    64
                )
            except ReplayBufferError:
                return False
        return True

    fuzz(case, quick=150)


def test_saved_priorities(fuzz, make, monkeypatch):
    warnings = []  # not caplog, which would keep every error and its sampler in memory
    monkeypatch.setattr(prioritized.logger, "warning", lambda text, *_: warnings.append(text))
    add_steps(buffer := make(), 0, 20)
    with Sampler(buffer, name="a", prioritized=True) as sampler:
        sampler.update_priorities(np.arange(1, 11), np.arange(10))
    file = buffer.path / "journal/samplers/a.npz"
    original = file.read_bytes()
    with np.load(file) as saved:
        arrays = dict(saved)

    def case(chance):
        name = chance.choice(list(arrays))
        values, odd = arrays[name], chance.choice([np.nan, np.inf, -1, 0, 1e308, 5e-324, 7])
        wrong = [values[1:], values[None], values[0], values.astype(str), values.astype("c8")]
        wrong += [values[::-1], np.where(np.arange(20) == chance.randrange(20), odd, values)]
        np.savez(content := io.BytesIO(), **arrays | {name: chance.choice(wrong)})
        words = [b"9" * 12, b"(", b"O"]
        file.write_bytes(chance.choice([content.getvalue(), chance.spliced(original, words)]))
        warnings.clear()
        batch = Sampler(buffer, name="a", prioritized=True, alpha=1).sample(64)
        assert ((batch["weight"] > 0) & (batch["weight"] <= 1)).all()
        assert (batch["action"] == 2 * batch["next_observation.x"]).all()
        return not warnings

    fuzz(case, quick=100)


def test_regions_that_overlap_are_refused(originals):
    attributes = attributes_of(root := originals[1])
    attributes["rare"]["before_row"] -= 3
    with replaced({root / "zarr.json": sealed(attributes)}):
        assert not is_usable(root)
        assert "overlaps the ring" in verify(root)[0]
