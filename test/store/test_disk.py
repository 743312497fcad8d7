"""Rings that fit, and disks that fill."""

import logging
import shutil
import subprocess

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import DiskFullError, InvalidInputError

from support.buffers import add_step, add_steps, create, protected_states, states, stored
from support.disks import fill, on_a_small_disk

ACTION = ("float32", ())


def fill_and_resume(disk, floor):
    (disk / "filler").write_bytes(bytes(3 << 20))
    buffer = create(disk / "buffer", capacity=10**6, chunk_rows=1024, min_free_bytes=int(floor))
    buffer.start_episode({"x": 0})
    try:
        for state in range(1, 10**6):
            add_step(buffer, state)
    except DiskFullError as error:
        print(error)
    assert shutil.disk_usage(disk).free >= int(floor) - 8192
    assert states(ReplayBuffer.open(buffer.path)) == list(range(1, state))
    (disk / "filler").unlink()
    for later in range(state, state + 5000):
        add_step(buffer, later)
    buffer.close()
    assert states(ReplayBuffer.open(buffer.path)) == list(range(1, later + 1))
    assert buffer.verify() == []


@pytest.mark.parametrize("floor", [0, 1 << 20])
def test_a_full_disk_is_a_clear_error_and_recording_resumes(tmp_path, floor):
    output = on_a_small_disk(fill_and_resume, tmp_path, "6m", floor)
    assert "Recording will pause when the disk is full" in output
    assert "the disk is" in output.splitlines()[-1]


def film(buffer, first, steps, every):
    """Frames hold their number. Return the last, which is early if the disk fills."""
    frame = lambda n: {"cam": np.full((64, 64), n, "i4")}  # noqa: E731
    buffer.start_episode(frame(first))
    for number in range(first + 1, first + steps + 1):
        try:
            buffer.add(0, number, frame(number), events=["bump"] * (number % every == 0))
        except DiskFullError:
            return number - 1
    return number


def frames(buffer):
    rows = stored(buffer)
    assert (rows["reward"] == rows["next_cam"].reshape(len(rows["id"]), -1).T).all()
    return rows


def shrink(disk, key, value, to_the_last_byte):
    spec = {"cam": ("int32", (64, 64))}
    with ReplayBuffer.create(disk / "buffer", spec, ACTION, capacity=4000) as buffer:
        assert film(buffer, 0, 4000, every=100) < 4000
        rows = frames(buffer)
    protected = set(rows["reward"][rows["rare"]])
    assert len(protected) > 500
    if to_the_last_byte == "True":  # and a first cut is too small to help
        fill(disk)
        ReplayBuffer.open(disk / "buffer", "a", capacity=3999).close()
        fill(disk)
    with ReplayBuffer.open(disk / "buffer", "a", **{key: int(value)}) as buffer:
        assert film(buffer, 10**4, 300, every=10**6) == 10**4 + 300
        buffer.flush()
        rows = frames(buffer)
        assert set(rows["reward"][rows["rare"]]) == protected
        assert buffer.verify() == []
    assert shutil.disk_usage(disk).free > 8 << 20


@pytest.mark.parametrize(
    "change", [("capacity", 50, False), ("capacity", 50, True), ("max_bytes", 32 << 20, True)]
)
def test_a_smaller_ring_frees_a_full_disk_and_keeps_every_incident(tmp_path, change):
    on_a_small_disk(shrink, tmp_path, "48m", *change)


def shrink_a_reservoir(disk):
    spec, settings = {"cam": ("int32", (64, 64))}, {"capacity": 4000, "retention": "reservoir"}
    with ReplayBuffer.create(disk / "buffer", spec, ACTION, **settings) as buffer:
        assert film(buffer, 0, 4000, every=10**6) < 4000
    fill(disk)
    with ReplayBuffer.open(disk / "buffer", "a", capacity=40) as buffer:
        assert film(buffer, 10**4, 300, every=10**6) == 10**4 + 300
        assert len(frames(buffer)["id"]) == 40


def test_a_smaller_reservoir_frees_a_full_disk(tmp_path):
    on_a_small_disk(shrink_a_reservoir, tmp_path, "48m")


def wrap_ten_times(disk):
    with ReplayBuffer.create(disk / "buffer", {"cam": ("int32", (64, 64))}, ACTION) as buffer:
        steps = 10 * buffer.settings.capacity
        assert steps > 5000
        assert film(buffer, 0, steps, every=2000) == steps
        assert len(frames(buffer)["id"]) > buffer.settings.capacity


def test_the_default_capacity_fits_the_disk_and_is_said_once(tmp_path):
    assert on_a_small_disk(wrap_ten_times, tmp_path, "32m").count("gets a capacity of") == 1


def outlive_an_incident(disk):
    with ReplayBuffer.create(disk / "buffer", {"cam": ("int32", (64, 64))}, ACTION) as buffer:
        assert film(buffer, 0, 1500, every=1000) == 1500


def test_the_default_capacity_leaves_room_for_an_incidents_chunks_and_the_reserve(tmp_path):
    on_a_small_disk(outlive_an_incident, tmp_path, "12m")


def test_the_default_capacity_fits_the_mappings_and_a_given_one_must(path, monkeypatch, caplog):
    huge = shutil.disk_usage("/")._replace(free=1 << 60)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: huge)
    cameras = {f"cam{n}": ("uint8", (1080, 1920, 3)) for n in range(3)}
    with pytest.raises(InvalidInputError, match="can be mapped"):
        ReplayBuffer.create(path, cameras, ACTION, capacity=10**6)
    with ReplayBuffer.create(path, cameras, ACTION) as buffer:
        assert 50_000 < buffer.settings.capacity < 40_000 * 8 / 3
    assert "gets a capacity of" in caplog.text


def test_a_disk_that_is_full_at_first_does_not_decide_the_capacity(make, monkeypatch, caplog):
    full = shutil.disk_usage("/")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    assert make().settings.capacity == 10**6
    assert "Recording will pause" in caplog.text


def sample_read_only(disk):
    with create(disk / "buffer") as buffer:
        add_steps(buffer, 0, 9)
    del buffer
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    logging.basicConfig()
    sampler = Sampler(ReplayBuffer.open(disk / "buffer"), name="critic", prioritized=True)
    print("started", flush=True)
    sampler.update_priorities(sampler.sample(4)["id"], np.ones(4))


def test_a_named_sampler_on_a_read_only_copy_says_so_at_the_start(tmp_path):
    *_, warning, last = on_a_small_disk(sample_read_only, tmp_path, "32m").splitlines()
    assert "is read-only, so the priorities of 'critic' will not be saved" in warning
    assert last == "started"


def test_lowering_the_rare_capacity_at_once_keeps_the_rarest(make, path):
    with make(capacity=9, rare={"before": 0, "after": 0}) as buffer:
        near = np.arange(9000) % 3 == 0
        events = {"near": near, "crash": np.arange(9000) % 3000 == 1}
        buffer.add_episode({"x": range(9001)}, range(2, 18002, 2), range(1, 9001), events=events)
    with ReplayBuffer.open(path, "a", rare={"capacity": 10}) as buffer:
        kept = protected_states(buffer)
        assert len(kept) == 10
        assert {2, 3002, 6002} < set(kept)
        assert buffer.info()["evicted_incidents_by_event"] == {"near": 2993}
