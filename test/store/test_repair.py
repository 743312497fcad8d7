"""Damage, and copies made while recording: right rows or a refusal, and `repair` saves the rest."""

import os
import shutil
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import DamagedBufferError, ReplayBufferError
from replay_buffer_ros.export.parquet import export_parquet
from replay_buffer_ros.store import committer, repair, unchecked

from support.buffers import (
    add_step,
    add_steps,
    create,
    fingerprint,
    protected_states,
    states,
    stored,
)
from support.processes import run_cli

CHUNK = 4
RARE = {"before": 3, "after": 2}


class Robot:
    """States count up, in episodes of ten that begin at multiples of 100, over several runs."""

    def __init__(self, path, **settings):
        self.buffer = create(path, rare=RARE, chunk_rows=CHUNK, **settings)
        self.buffer.declare_events(["spare", "bump"])
        self.state, self.added = 9, set()

    def step(self):
        if self.state % 100 == 9:
            self.state += 91
            if self.state % 300 == 0:
                self.buffer.close()
                self.buffer = ReplayBuffer.open(self.buffer.path, "a")
            self.buffer.set_provenance(episode=self.state // 100)
            self.buffer.start_episode({"x": self.state})
        self.state += 1
        add_step(
            self.buffer,
            self.state,
            events=["bump"] * bumps(self.state),
            terminated=ends(self.state),
        )
        self.added.add(self.state)

    def run(self, steps):
        for _ in range(steps):
            self.step()
        self.buffer.flush()


def bumps(state):
    return state % 200 == 105


def ends(state):
    return state % 200 == 9


def assert_right(rows, prefix=""):
    following = np.asarray(rows[f"next_{prefix}x"])
    assert (following % 100 > 0).all()
    assert (rows[f"{prefix}x"] == following - 1).all()
    assert (rows["action"] == 2 * following).all()
    assert (rows["reward"] == following).all()
    assert (rows["terminated"] == ends(following)).all()


def assert_right_or_refused(path, out, is_large):
    """A large buffer is not checked as a whole on opening."""
    with pytest.MonkeyPatch.context() as patch:
        if is_large:
            patch.setattr(unchecked, "block_rows", lambda _: 1)
            patch.setattr(unchecked, "_NEIGHBOURHOOD_BYTES", 1)
        for use in (_sample, _sample_windows, _export):
            try:
                use(ReplayBuffer.open(path), out)
            except ReplayBufferError:
                continue


def _sample(buffer, _):
    sampler = Sampler(buffer, seed=0)
    for _ in range(20):
        assert_right(sampler.sample(3), "observation.")


def _sample_windows(buffer, _):
    sampler = Sampler(buffer, seed=0, frame_stack=3, n_step=3, gamma=1, padding="edge")
    for _ in range(20):
        batch = sampler.sample(1)
        (stack,), (following,) = batch["observation.x"], batch["next_observation.x"]
        assert set(np.diff(stack)) <= {0, 1}
        assert batch["reward"][0] == sum(range(stack[-1] + 1, following[-1] + 1))


def _export(buffer, out):
    export_parquet(buffer, out)
    assert_right(pd.read_parquet(out), "observation.")


def repaired(path, out):
    before = fingerprint(path)
    result = repair(path, out)
    assert fingerprint(path) == before
    with ReplayBuffer.open(out) as buffer:
        assert buffer.verify() == []
        assert_right(rows := stored(buffer))
        assert len(rows["id"]) == len(buffer) == result.transitions
        batch = Sampler(buffer, seed=0, prioritized=True).sample(200)
        assert_right(batch, "observation.")
        if "bump" in rows:
            assert (rows["bump"] == bumps(rows["next_x"])).all()
        for at, state in zip(
            buffer.view().read("provenance", rows["id"] % 2**40), rows["next_x"], strict=True
        ):
            assert buffer.view().facts.provenance[at].values in ({}, {"episode": state // 100})
    return result, rows


def assert_can_be_recorded_into(path):
    with ReplayBuffer.open(path, "a") as buffer:
        protected = protected_states(buffer)
        add_steps(buffer, 10**6, 10**6 + 60)
        buffer.flush()
        assert protected_states(buffer) == protected
        assert states(buffer)
        assert buffer.verify() == []


def files_of(path):
    return sorted(each.relative_to(path) for each in path.rglob("*") if each.is_file())


@pytest.fixture(scope="module", params=["fifo", "reservoir"])
def recorded(request, tmp_path_factory):
    robot = Robot(tmp_path_factory.mktemp("whole") / "buffer", capacity=30, retention=request.param)
    robot.run(80)
    robot.buffer.close()
    return robot.buffer.path


def touched_states(path, file):
    """The transitions that have a value in a file, by the published format."""
    rows, (table, *_, name) = (
        stored(buffer := ReplayBuffer.open(path)),
        file.parts[:1] + file.parts[-1:],
    )
    if table not in ("ring", "rare") or not name.startswith("c.") or "valid" in file.parts:
        return set()
    held = int(name.split(".")[1]) * CHUNK + np.arange(CHUNK)
    if table == "rare":
        held = np.fromfile(path / "rare/row" / f"c.{held[0] // CHUNK}", np.int64)
    numbers, reach = rows["id"] % 2**40, 2 + (buffer.settings.retention == "reservoir") * 2
    return set(rows["next_x"][np.isin(numbers, np.add.outer(held, np.arange(reach)))])


@settings(max_examples=settings().max_examples // 4)
@given(
    st.randoms(use_true_random=True), st.sampled_from(["delete", "shorten", "flip"]), st.booleans()
)
def test_any_one_damaged_file(recorded, tmp_path_factory, chance, harm, is_large):
    scratch = tmp_path_factory.mktemp("damaged")
    path = shutil.copytree(recorded, scratch / "buffer")
    kind = chance.choice(
        ["ring/**/c.*", "rare/**/c.*", "incidents/**/c.*", "journal/c.*", "zarr.json", "**/*.*"]
    )
    file = chance.choice(sorted(path.glob(kind)))
    content = bytearray(file.read_bytes())
    at = chance.randrange(len(content.rstrip(b"\0")) or len(content) or 1)
    if harm == "flip" and content:
        content[at] ^= 1 << chance.randrange(8)
    file.unlink() if harm == "delete" else file.write_bytes(
        content[: at if harm == "shorten" else None]
    )
    assert_right_or_refused(path, scratch / "out.parquet", is_large)
    result, rows = repaired(path, scratch / "saved")
    whole = stored(ReplayBuffer.open(recorded))
    lost = set(whole["next_x"]) - set(rows["next_x"])
    assert lost <= touched_states(recorded, file.relative_to(path))
    assert result.lost or not lost
    if not lost or file.parts[-3] != "rare":
        assert set(rows["next_x"][rows["rare"]]) >= set(whole["next_x"][whole["rare"]]) - lost
    assert_can_be_recorded_into(scratch / "saved")
    shutil.rmtree(scratch)


@settings(max_examples=settings().max_examples // 4)
@given(st.randoms(use_true_random=True), st.sampled_from([0.01, 0.05, 0.3]), st.booleans())
def test_a_copy_of_a_live_buffer(tmp_path_factory, chance, pace, is_large):
    scratch = tmp_path_factory.mktemp("copied")
    live, copy = scratch / "live", scratch / "copy"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(committer, "PERIOD_S", 3600)
        patch.setattr(os, "fsync", lambda _: None)
        robot = Robot(live, capacity=chance.choice([30, 1000]))
        robot.run(chance.randrange(20, 60))
        early, waiting = set(states(robot.buffer)), files_of(live)
        early_protected = set(protected_states(robot.buffer))
        boundary = robot.buffer.view().placement.stored_from
        chance.shuffle(waiting)
        for file in waiting:
            if chance.random() < pace:
                robot.run(1) if chance.random() < 0.5 else robot.step()
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            if (live / file).exists():
                shutil.copy(live / file, copy / file)
        evicted = robot.buffer.view().first > boundary
        robot.buffer.close()
    assert_right_or_refused(copy, scratch / "out.parquet", is_large)
    # Evicted rows may have been deleted before the copy came to them.
    with suppress(*[DamagedBufferError] * bool(evicted)):
        _, rows = repaired(copy, scratch / "saved")
        assert set(rows["next_x"]) <= robot.added
        assert evicted or set(rows["next_x"]) >= early
        assert evicted or set(rows["next_x"][rows["rare"]]) >= early_protected
    shutil.rmtree(scratch)


def test_a_commit_that_is_newer_than_its_chunks_is_refused(make, path, tmp_path):
    add_steps(buffer := make(), 0, 100)
    buffer.flush()
    copy = shutil.copytree(path, tmp_path / "copy")
    add_steps(buffer, 200, 250)
    buffer.flush()
    shutil.copy(path / "zarr.json", copy)
    for mode in ("r", "a"):
        with pytest.raises(DamagedBufferError, match="copied while it was recorded"):
            ReplayBuffer.open(copy, mode)
    assert "`replay-buffer repair`" in run_cli("info", copy).stderr
    result = run_cli("repair", copy, "--out", tmp_path / "saved")
    assert "up to 51 transitions in the ring: rows 101-151" in result.stdout
    assert states(ReplayBuffer.open(tmp_path / "saved")) == list(range(1, 101))


def test_a_snapshot_becomes_the_same_buffer_and_can_be_recorded_into(make, path, tmp_path):
    buffer = make(capacity=20, rare=RARE, chunk_rows=CHUNK, provenance={"robot": "a"})
    for first in range(0, 500, 100):
        buffer.start_episode({"x": first}, same_take=first == 400)
        for state in range(first + 1, first + 10):
            add_step(buffer, state, events=["bump"] * bumps(state))
        if first == 0:
            buffer.mark("slip")
        if first in (100, 400):
            buffer.discard_episode()
    add_steps(buffer, 500, 508)
    buffer.snapshot("v1")
    result = run_cli("repair", path, "--snapshot", "v1", "--out", out := tmp_path / "new")
    assert "lost   nothing" in result.stdout
    old, new = ReplayBuffer.open(path, snapshot="v1"), ReplayBuffer.open(out)
    options = {"seed": 0, "columns": ["events", "robot", "episode"], "rare_fraction": 0.3}
    for key, column in Sampler(old, **options).sample(300).items():
        assert (Sampler(new, **options).sample(300)[key] == column).all(), key
    assert_can_be_recorded_into(out)


def test_a_discarded_take_stays_discarded_around_a_hole(make, path, tmp_path):
    with make(capacity=99, chunk_rows=CHUNK) as buffer:
        add_steps(buffer, 0, 20)
        buffer.discard_episode()
        add_steps(buffer, 100, 105)
    (path / "ring/action/c.2").unlink()
    repair(path, tmp_path / "saved")
    batch = Sampler(ReplayBuffer.open(tmp_path / "saved")).sample(300)
    assert set(batch["next_observation.x"]) == set(range(101, 106))


def test_repair_refuses_to_harm_anything(make, path, tmp_path):
    add_steps(buffer := make(), 0, 3)
    assert "is being recorded" in run_cli("repair", path, "--out", tmp_path / "new").stderr
    buffer.close()
    make("other").close()
    before = fingerprint(tmp_path)
    for out, cause in ((path / "new", "is inside"), (tmp_path / "other", "already holds")):
        with pytest.raises(ReplayBufferError, match=cause):
            repair(path, out)
    assert fingerprint(tmp_path) == before


@pytest.mark.usefixtures("manual_commits")
def test_a_copy_whose_journal_lacks_a_discard_lacks_the_rows_after_it(make, path, tmp_path):
    add_steps(buffer := make(), 0, 5)
    buffer.flush()
    copy = shutil.copytree(path, tmp_path / "copy")
    buffer.discard_episode()
    add_steps(buffer, 100, 105)
    shutil.copytree(path / "ring", copy / "ring", dirs_exist_ok=True)
    assert states(ReplayBuffer.open(copy)) == [1, 2, 3, 4, 5]
    assert "discards" in repair(copy, tmp_path / "saved").lost[-1]


def test_repair_keeps_old_windows_and_the_counts_of_evicted_steps(make, path, tmp_path):
    with make(capacity=8, rare={"before": 6, "after": 4}, chunk_rows=CHUNK) as buffer:
        for policy in range(4):
            buffer.set_provenance(policy=policy)
            add_steps(buffer, 100 * policy, 100 * policy + 30, {115: "bump"})
    with ReplayBuffer.open(path, "a", rare={"before": 1, "after": 0}) as buffer:
        counts = buffer.info()["provenance"]
    (path / "incidents/first/c.0").unlink()
    (path / "zarr.json").unlink()
    assert "transitions" not in "".join(repair(path, tmp_path / "saved").lost)
    with ReplayBuffer.open(tmp_path / "saved") as saved:
        assert protected_states(saved) == list(range(109, 120))
        assert saved.info()["provenance"] == counts


def test_statistics_take_in_no_damaged_row(make, path, monkeypatch):
    with make(chunk_rows=CHUNK) as buffer:
        add_steps(buffer, 0, 40)
    (path / "ring/observation/x/c.1").write_bytes(bytes([9]) * 8 * CHUNK)
    monkeypatch.setattr(unchecked, "block_rows", lambda _: 1)
    with pytest.raises(DamagedBufferError, match="row 4 "):
        Sampler(ReplayBuffer.open(path)).statistics()
