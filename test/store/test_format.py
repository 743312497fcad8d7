"""Buffers of each released format, read by the package and by docs/format.md alone."""

import json
import os
import shutil
import tarfile

import numpy as np
import pytest
import zarr
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from replay_buffer_ros import ReplayBuffer, Sampler

from support.buffers import add_steps, photo, states, stored
from support.processes import PROJECT_ROOT, TEST_ROOT

INCIDENTS = [3, 4, 5, 6, 18, 19, 20]
COMMITTED = [*INCIDENTS, *range(103, 111), 201, 202]
RECOVERED = [*INCIDENTS, *range(106, 111), 201, 202, 301, 302, 303]


@pytest.fixture
def released(tmp_path):
    for version in (1, 2):
        with tarfile.open(TEST_ROOT / f"fixtures/format-{version}.tar.gz") as archive:
            archive.extractall(
                tmp_path, **{"filter": "data"} if hasattr(tarfile, "data_filter") else {}
            )
    return tmp_path


def test_version_1_opens_whole_and_takes_new_steps(released):
    with ReplayBuffer.open(released / "killed", "a") as buffer:
        assert states(buffer) == RECOVERED
        rows, info = stored(buffer), buffer.info()
        flagged = {
            n: rows["next_x"][rows[n]].tolist()
            for n in ("collision", "odd", "terminated", "truncated")
        }
        assert flagged == {
            "collision": [5, 302],
            "odd": [20],
            "terminated": [20],
            "truncated": [110, 202, 303],
        }
        assert (rows["stamp_ns"] == rows["next_x"] * 10**8).all()
        assert [each["values"] for each in info["provenance"]] == [{"robot": "a"}, {"robot": "b"}]
        assert (info["incidents"], info["dropped_steps"]) == (3, {"gap": 3})
        batch = Sampler(buffer, seed=0, name="learner", prioritized=True, alpha=1, beta=1).sample(
            3000
        )
        assert set(batch["reward"]) == set(RECOVERED) - {201, 202}
        assert set(batch["weight"][batch["reward"] == 3]) == {0.25}
        add_steps(buffer, 400, 401)
        assert buffer.verify() == []
    snapshot = ReplayBuffer.open(released / "killed", snapshot="v1")
    assert states(snapshot) == [3, 4, 5, 6, *range(11, 21)]
    assert snapshot.snapshot_info["hash"].startswith("c4c8b587b3538d0b")
    assert states(ReplayBuffer.open(released / "reservoir")) == [17, 25, 30, 42, 49]


@pytest.mark.usefixtures("manual_commits")
def test_an_upgrade_that_stops_at_any_point_leaves_a_whole_buffer(released, monkeypatch, caplog):
    path, copies = released / "killed", []
    ReplayBuffer.open(path).label(0, good=True)
    buffer = ReplayBuffer.open(path, "a")
    assert buffer.info()["format_version"] == 1
    with monkeypatch.context() as patch:
        copy = lambda _: copies.append(shutil.copytree(path, released / f"copy{len(copies)}"))  # noqa: E731
        patch.setattr(os, "fsync", copy)
        buffer.declare_events(["new"])
    buffer.close()
    assert "upgraded from format 1 to 2" in caplog.text
    assert {ReplayBuffer.open(each).info()["format_version"] for each in copies} == {1, 2}
    for each in copies:
        with ReplayBuffer.open(each, "a") as survivor:
            assert states(survivor) == RECOVERED
            assert survivor.episodes()[0]["labels"] == {"good": True}
            add_steps(survivor, 400, 401)
            assert survivor.verify() == []


def test_version_2_opens_whole_with_its_frames_labels_and_tail(released):
    with ReplayBuffer.open(released / "power-lost", "a") as buffer:
        assert states(buffer) == [3, 4, 5, 6, 101, 102, 103, 104, 201, 301, 302, 303]
        listed = [(each["take"], each["labels"]) for each in buffer.episodes()]
        picked = {"success": True, "task": "pick"}
        assert listed == [(0, {"discard": True}), (1, picked), (1, picked), (3, {})]
        batch = Sampler(buffer, seed=0, name="learner", prioritized=True, alpha=1, beta=1).sample(
            999
        )
        assert set(batch["weight"][batch["reward"] == 102]) == {0.25}
        add_steps(buffer, 400, 401)
        assert buffer.verify() == []
    assert states(ReplayBuffer.open(released / "power-lost", snapshot="v2"))[-1] == 201


def test_the_manual_reads_a_frame_with_stock_zarr_and_pillow(released, monkeypatch):
    monkeypatch.chdir(released)
    (released / "power-lost").rename("arm.zarr")
    snippet = (
        (PROJECT_ROOT / "docs/format.md").read_text().split("```python\n")[2].partition("```")[0]
    )
    exec(snippet.replace("wrist", "photo"), names := {})
    assert (names["pixels"] == photo(201)[1]).all()


def test_a_seed_gives_the_same_batch_on_every_machine(released):
    batch = Sampler(ReplayBuffer.open(released / "killed", snapshot="v1"), seed=0).sample(8)
    assert batch["reward"].tolist() == [17, 15, 15, 3, 3, 15, 6, 4]


def test_the_manual_is_enough_to_write_a_reader(released):
    root = zarr.open_group(released / "killed", mode="r")
    ring, rare, incidents = (root.attrs[name] for name in ("ring", "rare", "incidents"))
    sessions = []
    for line in root["journal"][: root.attrs["journal"]["end"]].tobytes().splitlines():
        assert line[:16].decode() == xxh3_64_hexdigest(line[17:])
        if (record := json.loads(line[17:]))["kind"] == "session":
            sessions.append(record["at"])
    kept = set(range(ring["first"] + 1, ring["end"]))
    for at in range(incidents["first"], incidents["end"]):
        kept |= set(range(root["incidents/first"][at], root["incidents/end"][at]))
    rare_rows = root["rare/row"][rare["first"] : rare["end"]].tolist()

    def value(column, row):
        if row >= rare["before_row"]:
            return root[f"ring/{column}"][row]
        return root[f"rare/{column}"][rare["first"] + rare_rows.index(row)]

    hashed = (
        "observation/x",
        "action",
        "reward",
        "episode",
        "step",
        "stamp_ns",
        "events",
        "provenance",
    )
    transitions = [row for row in sorted(kept) if value("step", row)]
    for row in transitions:
        session = int(np.searchsorted(sessions, row, "right")) - 1
        content = b"".join(value(column, row).tobytes() for column in hashed)
        checksum = xxh3_64_intdigest(content, row | session << 40) ^ int(value("flags", row))
        assert checksum == int(value("checksum", row))
    assert [value("observation/x", row - 1) + 1 for row in transitions] == COMMITTED
