import numpy as np
import pytest
from scipy import stats

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.errors import DiskFullError
from replay_buffer_ros.files import tree_bytes

from support.buffers import add_step, add_steps, create, protected_states, states, stored


def add_flagged(buffer, count, **events):
    counts = np.arange(count + 1)
    flags = {name: np.isin(counts[1:], at) for name, at in events.items()}
    buffer.add_episode({"x": counts}, 2 * counts[1:], counts[1:], events=flags)


def test_overlapping_windows_are_one_incident_that_survives_ten_wraps(make, path):
    with make(capacity=20, rare={"before": 5, "after": 2}, chunk_rows=4) as buffer:
        add_steps(buffer, 0, 320, {100: "collision", 103: "collision"})
    buffer = ReplayBuffer.open(path)
    assert states(buffer) == [*range(95, 106), *range(301, 321)]
    assert buffer.info()["incidents"] == 1


def test_the_lead_up_stops_at_the_start_of_the_episode(make):
    buffer = make(capacity=5, rare={"before": 5, "after": 3})
    add_steps(buffer, 0, 10)
    add_steps(buffer, 100, 103, {102: "collision"})
    add_steps(buffer, 200, 220)
    assert protected_states(buffer) == [101, 102, 103]


def test_a_ring_smaller_than_the_lead_up_still_keeps_it_whole(make):
    buffer = make(capacity=2, rare={"before": 20, "after": 0}, chunk_rows=2)
    buffer.start_episode({"x": 0})
    for state in range(1, 80):
        add_step(buffer, state, events=["collision"] * (state == 50))
        buffer.flush()
    assert states(buffer) == [*range(30, 51), 78, 79]


def test_a_held_bumper_is_one_bounded_incident(make):
    buffer = make(capacity=10)
    add_flagged(buffer, 10_100, bumper=range(50, 10_050))
    assert protected_states(buffer) == list(range(30, 61))


def test_a_flickering_bumper_is_cut_into_capped_incidents_and_loses_nothing(make):
    buffer = make(capacity=10, rare={"before": 2, "after": 2, "max_length": 12})
    add_flagged(buffer, 200, bumper=range(10, 101, 2))
    incidents = buffer.view().incidents.all
    assert (incidents["end"] - incidents["first"]).max() <= 12
    assert protected_states(buffer) == list(range(8, 103))


def test_one_collision_outlasts_ten_thousand_near_misses(make, path):
    with make(capacity=10, rare={"before": 1, "after": 1, "capacity": 60}) as buffer:
        add_flagged(buffer, 50_020, near_miss=range(5, 50_005, 5), collision=[101])
    info = (buffer := ReplayBuffer.open(path)).info()
    assert 101 in states(buffer)
    assert info["protected_transitions"] <= 60
    assert info["incidents"] + info["evicted_incidents_by_event"]["near_miss"] == 10_000
    # The survivors come from all of history, not from its end.
    assert stats.kstest(np.array(protected_states(buffer))[::3] / 50_020, "uniform").pvalue > 0.01


def test_only_the_listed_classes_and_marks_are_protected(make):
    buffer = make(capacity=3, rare={"before": 1, "after": 1, "events": ["collision"]})
    add_steps(buffer, 0, 20, {5: "success", 10: "collision"})
    buffer.mark("odd")
    for state in range(21, 30):
        add_step(buffer, state)
    assert protected_states(buffer) == [9, 10, 11, 19, 20, 21]
    assert stored(buffer)["next_x"][stored(buffer)["odd"]].tolist() == [20]


@pytest.mark.long
def test_a_reservoir_is_a_uniform_sample_across_restarts(tmp_path):
    counts, neighbours, runs = np.zeros(120), 0, 60
    for seed in range(runs):
        path = tmp_path / str(seed)
        create(path, capacity=30, retention="reservoir", seed=seed).close()
        for start in range(0, 120, 40):
            with ReplayBuffer.open(path, "a") as buffer:
                add_steps(buffer, start, start + 40)
        kept = np.array(states(ReplayBuffer.open(path)))
        assert len(kept) == 30
        counts[kept - 1] += 1
        neighbours += (np.diff(kept) == 1).sum()
    assert stats.chisquare(counts).pvalue > 0.01
    assert stats.chisquare(counts.reshape(3, 40).sum(1)).pvalue > 0.01
    assert neighbours / runs == pytest.approx(30 * 29 / 120, rel=0.12)  # independent of each other


def test_a_reservoir_gives_back_the_space_of_evicted_rows(make, path):
    buffer = make(capacity=50, retention="reservoir", chunk_rows=16)
    for start in range(0, 8000, 200):
        add_steps(buffer, start, start + 200)
        buffer.flush()
    assert len(states(buffer)) == 50
    assert len(list((path / "rare/action").glob("c.*"))) <= 2 * 100 / 16 + 3
    assert buffer.verify() == []


def add_frames(buffer, count, event_every):
    buffer.start_episode({"frame": np.zeros(4096, np.uint8)})
    for step in range(1, count + 1):
        frame = {"frame": np.full(4096, step % 256, np.uint8)}
        buffer.add(step, 0.0, frame, events=["bump"] * (step % event_every == 0))
        if step % 20 == 0:
            yield step


def test_a_byte_budget_shrinks_the_ring_and_spares_incidents(path):
    budget = 16_000_000
    with ReplayBuffer.create(
        path, {"frame": ("uint8", (4096,))}, ("int64", ()), max_bytes=budget
    ) as buffer:
        assert max(tree_bytes(path) for _ in add_frames(buffer, 8000, 500)) <= budget
        rows = stored(buffer)
    assert rows["action"][rows["bump"]].tolist() == list(range(500, 8001, 500))
    assert 1000 < len(rows["action"]) < 4000


def test_a_budget_full_of_incidents_pauses_instead_of_evicting_them(path):
    with ReplayBuffer.create(
        path, {"frame": ("uint8", (4096,))}, ("int64", ()), max_bytes=12_000_000
    ) as buffer:
        with pytest.raises(DiskFullError, match="protected steps .* fill max_bytes"):
            list(add_frames(buffer, 8000, 25))
        rows = stored(buffer)
    assert rows["action"][rows["bump"]].tolist() == list(range(25, rows["action"][-1] + 1, 25))


@pytest.mark.parametrize("at", range(101, 141, 4))
def test_a_collision_keeps_its_lead_up_where_the_cap_cuts_a_run_of_near_misses(make, at):
    buffer = make(capacity=1, rare={"before": 10, "after": 2, "max_length": 30, "capacity": 90})
    add_flagged(buffer, 3000, near_miss=range(2, 2990, 4), collision=[at])
    assert set(range(at - 10, at + 1)) <= set(states(buffer))
