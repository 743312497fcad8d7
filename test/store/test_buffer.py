import json
import os
import subprocess

import numpy as np
import pytest
import zarr

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import (
    AlreadyExistsError,
    InvalidInputError,
    NotFoundError,
    WriterBusyError,
)
from replay_buffer_ros.store import committer

from support.buffers import add_step, add_steps, fingerprint, states, stored
from support.processes import python_process, wait_for


def test_no_transition_joins_two_episodes(make):
    buffer = make()
    add_steps(buffer, 1, 3, truncated=True)
    add_steps(buffer, 100, 101)
    rows = stored(buffer)
    assert list(zip(rows["x"], rows["next_x"], strict=True)) == [(1, 2), (2, 3), (100, 101)]


def test_a_ring_of_four_holds_exactly_the_newest_four(make):
    buffer = make(capacity=4, chunk_rows=2)
    sampler = Sampler(buffer, seed=0)
    buffer.start_episode({"x": 0})
    for state in range(1, 60):
        add_step(buffer, state)
        if state % 7 == 0:
            buffer.flush()
        batch = sampler.sample(200)
        assert (batch["next_observation.x"] == batch["observation.x"] + 1).all()
        assert set(batch["next_observation.x"]) == set(range(max(1, state - 3), state + 1))


def test_only_a_timeout_bootstraps_also_after_reopening(make, path):
    buffer = make()
    add_steps(buffer, 0, 1, truncated=True)
    add_steps(buffer, 10, 11, terminated=True)
    add_steps(buffer, 20, 21, terminated=True, truncated=True)
    for opened in (buffer, ReplayBuffer.open(path)):
        batch = Sampler(opened, gamma=0.5).sample(100)
        assert dict(zip(batch["observation.x"], batch["discount"], strict=True)) == {
            0: 0.5,
            10: 0,
            20: 0,
        }


def test_an_episode_is_truncated_once_it_has_stopped(make, path):
    buffer = make()
    add_steps(buffer, 0, 2)
    reader = ReplayBuffer.open(path)
    assert not stored(buffer)["truncated"].any()
    assert not stored(reader)["truncated"].any()
    buffer.close()
    assert stored(ReplayBuffer.open(path))["truncated"].tolist() == [False, True]


def test_add_episode_stores_what_add_stores(make):
    one, many = make("one"), make("many")
    add_steps(one, 0, 40, {30: "bump"}, terminated=True)
    counts = np.arange(41)
    many.add_episode(
        {"x": counts}, 2 * counts[1:], counts[1:], True, events={"bump": counts[1:] == 30}
    )
    for name, column in stored(one).items():
        assert name == "stamp_ns" or (column == stored(many)[name]).all(), name
    assert many.verify() == []


def test_extreme_values_are_exact(path):
    spec = {"pixel": ("uint8", (1,)), "count": ("int64", ())}
    seen = {"pixel": [255], "count": 2**53 + 1}
    with ReplayBuffer.create(path, spec, ("int8", ())) as buffer:
        buffer.start_episode(seen)
        buffer.add(-128, 0, seen, stamp_ns=1_700_000_000_123_456_789)
    batch = Sampler(ReplayBuffer.open(path), columns=["stamp_ns"]).sample(1)
    assert batch["observation.pixel"].tolist() == [[255]]
    assert batch["next_observation.count"].tolist() == [2**53 + 1]
    assert batch["stamp_ns"].tolist() == [1_700_000_000_123_456_789]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0.7, 0, {"x": 1}), "action holds 0.7, which int64 cannot store"),
        (([1, 2], 0, {"x": 1}), r"action has shape \(2,\)"),
        (("left", 0, {"x": 1}), "action must be numbers"),
        ((0, float("nan"), {"x": 1}), "reward must be finite"),
        ((0, 1e300, {"x": 1}), "float32 cannot store"),
        ((0, None, {"x": 1}), "reward is None"),
        ((0, 0, {"y": 1}), r"keys \['x'\], not \['y'\]"),
        ((0, 0, np.zeros(1)), "not a ndarray"),
        ((0, 0, {"x": 1}, False, False, ["a/b"]), "event name 'a/b'"),
    ],
)
def test_a_wrong_step_names_its_cause_and_changes_nothing(make, path, arguments, cause):
    buffer = make()
    add_steps(buffer, 0, 1)
    buffer.flush()
    before = fingerprint(path)
    with pytest.raises(InvalidInputError, match=cause):
        buffer.add(*arguments)
    assert fingerprint(path) == before
    add_step(buffer, 2)
    assert states(buffer) == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"capacity": 0}, "capacity must be a whole number"),
        ({"rare": {"befor": 3}}, "did you mean 'before'"),
        ({"observation": {"../x": ("float32", ())}}, "observation name"),
        ({"action": ("object", ())}, "action has dtype object"),
        ({"action": "float32"}, r"must be \(dtype, shape\)|each size"),
        ({"action": ("uint8", (1 << 30,))}, "over the limit"),
        ({"max_bytes": 1000}, "chunks need"),
        ({"provenance": {"robot": object()}}, "cannot be stored as JSON"),
    ],
)
def test_wrong_settings_create_nothing(path, arguments, cause):
    valid = {"observation": {"x": ("float32", ())}, "action": ("float32", ())}
    with pytest.raises(InvalidInputError, match=cause):
        ReplayBuffer.create(path, **valid | arguments)
    assert not path.exists()


def test_other_things_at_the_path_are_left_alone(make, path, tmp_path):
    with pytest.raises(NotFoundError, match="does not exist"):
        ReplayBuffer.open(path, "a")
    make().close()
    with pytest.raises(AlreadyExistsError, match="already holds a buffer"):
        make()
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.png").touch()
    with pytest.raises(AlreadyExistsError, match="cat.png"):
        make("photos")
    zarr.open_group(tmp_path / "foreign", mode="w")
    with pytest.raises(InvalidInputError, match="not a replay buffer"):
        ReplayBuffer.open(tmp_path / "foreign")


def test_stock_zarr_reads_the_same_values(make, path):
    with make(capacity=10, rare={"before": 2, "after": 1}, chunk_rows=4) as buffer:
        add_steps(buffer, 0, 50, {5: "bump"})
    root = zarr.open_group(path, mode="r")
    assert "ring/action" in dict(root.members(max_depth=None))  # and nothing foreign warns
    ring, rare = (
        slice(root.attrs[name]["first"], root.attrs[name]["end"]) for name in ("ring", "rare")
    )
    assert root["ring/observation/x"][ring].tolist() == list(range(40, 51))
    assert root["ring/reward"][ring].tolist() == list(range(40, 51))
    assert root["rare/observation/x"][rare].tolist() == [2, 3, 4, 5, 6]
    assert np.isnan(root["ring/reward"][0])
    assert not root["ring/valid"][0]


def test_a_second_writer_is_told_who_the_first_is(make, path):
    make().close()
    code = """if True:
        import sys, replay_buffer_ros
        buffer = replay_buffer_ros.ReplayBuffer.open(sys.argv[1], "a")
        input("ready\\n")"""
    with python_process(code, path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        with pytest.raises(WriterBusyError, match=f"process {first.pid} "):
            ReplayBuffer.open(path, "a")
        first.kill()
    ReplayBuffer.open(path, "a").close()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_neither_write_nor_keep_the_lock(make, path):
    buffer = make()
    add_steps(buffer, 0, 1)
    if (child := os.fork()) == 0:
        try:
            add_step(buffer, 2)
        except InvalidInputError:
            os._exit(0)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert states(ReplayBuffer.open(path)) == [1]


def test_another_meaning_is_refused_with_the_difference(make, path):
    make(definitions={"joints": ["a", "b"]}).close()
    before = fingerprint(path)
    with pytest.raises(InvalidInputError, match=r"joints was \['a', 'b'\] and is now \['b', 'a'\]"):
        ReplayBuffer.open(path, "a", definitions={"joints": ["b", "a"]})
    assert fingerprint(path) == before


def test_capacity_changes_between_runs(make, path):
    with make(capacity=10) as buffer:
        add_steps(buffer, 0, 20)
    with ReplayBuffer.open(path, "a", capacity=5) as buffer:
        assert states(buffer) == [16, 17, 18, 19, 20]
    with ReplayBuffer.open(path, "a", capacity=8) as buffer:
        add_steps(buffer, 100, 104)
        assert states(buffer) == [17, 18, 19, 20, 101, 102, 103, 104]


def test_the_root_document_catches_up_without_being_asked(make, path, monkeypatch):
    monkeypatch.setattr(committer, "CHECKPOINT_S", 0)
    add_steps(make(), 0, 3)
    committed = lambda: json.loads((path / "zarr.json").read_text())["attributes"]["ring"]  # noqa: E731
    wait_for(lambda: committed() == {"first": 0, "end": 4}, "a commit")


def test_the_first_eviction_is_logged_once(make, caplog):
    buffer = make(capacity=3)
    for start in (0, 10, 20):
        add_steps(buffer, start, start + 3)
        buffer.flush()
        assert caplog.text.count("ordinary steps are now evicted") == (start > 0)


def test_info_counts_episodes_and_robot_hours(make):
    buffer = make(provenance={"robot": "a"})
    for start in (0, 10**13):
        stamps = start + np.arange(4) * 600 * 10**9
        buffer.add_episode({"x": range(4)}, [0] * 3, [0] * 3, stamps_ns=stamps)
        buffer.set_provenance(policy_version=2)
    info = buffer.info()
    assert (info["transitions"], info["episodes"], info["robot_hours"]) == (6, 2, 1.0)
    assert info["provenance"] == [
        {"transitions": 3, "values": {"robot": "a"}},
        {"transitions": 3, "values": {"robot": "a", "policy_version": 2}},
    ]


def test_events_may_map_names_to_whether_they_occurred(make):
    add_steps(buffer := make(), 0, 1)
    for state in (2, 3):
        add_step(buffer, state, events={"bump": state == 3})
    assert stored(buffer)["bump"].tolist() == [False, False, True]


def test_discarding_before_a_new_episodes_first_step_is_refused(make):
    add_steps(buffer := make(), 0, 1)
    buffer.start_episode({"x": 5})
    with pytest.raises(InvalidInputError, match="has no step yet"):
        buffer.discard_episode()
    assert buffer.info()["discarded_episodes"] == 0


def test_reopening_keeps_the_settings_and_attributes_that_it_does_not_name(make, path):
    make(rare={"before": 200}).close()
    zarr.open_group(path, mode="r+").attrs["lab"] = "basement"
    document = json.loads((path / "zarr.json").read_text())
    (path / "zarr.json").write_text(json.dumps(document, sort_keys=True))
    with ReplayBuffer.open(path, "a", rare={"capacity": 999}) as buffer:
        assert (buffer.settings.rare.before, buffer.settings.rare.capacity) == (200, 999)
    assert zarr.open_group(path, mode="r").attrs["lab"] == "basement"


def test_a_writer_without_the_lock_commits_nothing(make, path):
    add_steps(first := make(), 0, 3)
    first.close()
    with ReplayBuffer.open(path, "a") as second:
        add_steps(second, 10, 11)
    assert first.snapshot("v1")["transitions"] == 4
    assert states(ReplayBuffer.open(path)) == [1, 2, 3, 11]


def test_a_discard_takes_the_earlier_episodes_of_the_same_take(make):
    buffer = make()
    for first, same_take in ((0, False), (10, False), (20, True), (30, True)):
        buffer.start_episode({"x": first}, same_take=same_take)
        for state in range(first + 1, first + 4):
            add_step(buffer, state)
    assert buffer.discard_episode() == 3
    add_steps(buffer, 40, 43)
    buffer.close()
    reopened = ReplayBuffer.open(buffer.path)
    assert reopened.info()["discarded_episodes"] == 3
    drawn = Sampler(reopened, seed=0).sample(500)
    assert set(drawn["reward"]) == {1, 2, 3, 41, 42, 43}
    assert reopened.verify() == []
