import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.sampling.gather import paging

from support.buffers import add_steps, stored
from support.frequencies import assert_frequencies


def by_state(batch, key, state="observation.x"):
    return dict(zip(batch[state].tolist(), batch[key].tolist(), strict=True))


@pytest.mark.parametrize(
    ("end", "discounts"), [("truncated", [0.729, 0.81, 0.9]), ("terminated", [0, 0, 0])]
)
def test_the_worked_three_step_returns(make, end, discounts):
    add_steps(buffer := make(), 0, 3, **{end: True})
    add_steps(buffer, 50, 51)
    batch = Sampler(buffer, n_step=3, gamma=0.9).sample(200)
    assert [by_state(batch, "reward")[s] for s in range(3)] == pytest.approx([5.23, 4.7, 3])
    assert [by_state(batch, "discount")[s] for s in range(3)] == pytest.approx(discounts)


@pytest.mark.parametrize(("padding", "stack"), [("zero", [0, 0, 9]), ("edge", [9, 9, 9])])
def test_a_stack_never_reaches_into_the_last_episode(make, padding, stack):
    add_steps(buffer := make(), 1, 2, truncated=True)
    add_steps(buffer, 9, 10)
    batch = Sampler(buffer, frame_stack=3, padding=padding).sample(99)
    assert by_state(batch, "observation.x", "action")[20] == stack
    assert by_state(batch, "observation_mask", "action")[20] == [False, False, True]


def test_whole_episodes_are_drawn_evenly_and_padded(make):
    buffer = make(capacity=9, rare=False)
    add_steps(buffer, 0, 4)  # loses its start to the ring
    add_steps(buffer, 10, 11, terminated=True)
    add_steps(buffer, 20, 24, truncated=True)
    add_steps(buffer, 30, 32)  # still going on
    batch = Sampler(buffer, seed=0, episodes=True).sample(10_000)
    assert {tuple(row) for row in batch["next_observation.x"].tolist()} == {
        (11, 0, 0, 0),
        (21, 22, 23, 24),
    }
    assert (batch["mask"] == (batch["action"] > 0)).all()
    assert_frequencies(batch["observation.x"][:, 0], {10: 1, 20: 1})


@pytest.fixture
def goals(path):
    spec = ("int64", (1,))
    observation = {"achieved_goal": spec, "desired_goal": spec}
    with ReplayBuffer.create(
        path, observation, spec, capacity=8, rare={"before": 2, "after": 1}
    ) as buffer:
        yield buffer


def add_attempt(buffer, first, last, goal, **more):
    places, steps = np.arange(first, last + 1), last - first
    seen = {"achieved_goal": places, "desired_goal": np.full(steps + 1, goal)}
    buffer.add_episode(seen, places[1:], np.full(steps, -1), **more)


def reach(steps):
    reached = (steps["next_observation.achieved_goal"] == steps["next_observation.desired_goal"])[
        :, 0
    ]
    return reached - 1.0 - 10 * steps.get("event.collision", 0), reached


def hindsight(buffer, strategy, size=500, **options):
    options = {"hindsight_ratio": 1, "gamma": 0.5, "seed": 0} | options
    batch = Sampler(buffer, hindsight=strategy, reward_fn=reach, **options).sample(size)
    return {key: column.squeeze() for key, column in batch.items()}


def test_final_hindsight_recomputes_goal_reward_and_termination(goals):
    add_attempt(goals, 0, 3, goal=99)
    batch = hindsight(goals, "final")
    assert (
        set(batch["observation.desired_goal"]) == set(batch["next_observation.desired_goal"]) == {3}
    )
    assert by_state(batch, "reward", "action") == {1: -1, 2: -1, 3: 0}
    assert by_state(batch, "discount", "action") == {1: 0.5, 2: 0.5, 3: 0}
    assert (stored(goals)["desired_goal"] == 99).all()


@pytest.mark.parametrize("event", ["collision", "bump"])
def test_a_crash_on_the_old_goal_stays_terminal_whatever_it_is_called(goals, event):
    add_attempt(goals, 0, 3, goal=3, terminated=True, events={event: [0, 0, 1]})
    for options, stays in (({}, True), ({"goal_events": [event]}, False)):
        batch = hindsight(goals, "episode", **options)
        last, goal = (
            batch[f"next_observation.{key}_goal"].ravel() for key in ("achieved", "desired")
        )
        assert set(batch["terminated"][(last == 3) & (goal != 3)]) == {stays}


def test_a_collision_stays_terminal_and_an_old_success_does_not(goals):
    add_attempt(goals, 0, 3, goal=99, terminated=True, events={"collision": [0, 0, 1]})
    add_attempt(goals, 10, 13, goal=13, terminated=True)
    batch = hindsight(goals, "episode")
    missed = batch["next_observation.desired_goal"] != batch["action"]
    assert set(batch["terminated"][missed & (batch["action"] == 3)]) == {True}
    assert set(batch["reward"][missed & (batch["action"] == 3)]) == {-11}
    assert set(batch["discount"][missed & (batch["action"] == 13)]) == {0.5}


def test_future_goals_are_uniform_and_the_ratio_is_kept(goals):
    add_attempt(goals, 0, 4, goal=99)
    batch = hindsight(goals, "future", 80_000, hindsight_ratio=0.75)
    assert_frequencies(
        batch["observation.desired_goal"][batch["action"] == 2], {2: 1, 3: 1, 4: 1, 99: 1}
    )


def test_hindsight_and_n_step_stay_inside_a_clip(goals):
    add_attempt(goals, 0, 40, goal=99, events={"bump": np.arange(1, 41) == 10})
    goals.flush()
    batch = hindsight(goals, "final", n_step=3)
    in_clip = batch["action"] < 20
    assert set(batch["observation.desired_goal"][in_clip]) == {11}
    assert (
        by_state(batch, "next_observation.achieved_goal", "action").items()
        >= {8: 10, 9: 11, 11: 11}.items()
    )


@pytest.fixture
def film(path):
    frames = np.random.default_rng(0).integers(256, size=(6, 9, 11, 3), dtype=np.uint8)
    observation = {"cam": ("uint8", (9, 11, 3)), "x": ("float64", (2,))}
    with ReplayBuffer.create(path, observation, ("int64", ())) as buffer:
        buffer.add_episode(
            {"cam": frames, "x": np.arange(12).reshape(6, 2) ** 2}, range(5), range(5)
        )
        yield buffer, frames


@pytest.mark.parametrize(
    ("options", "pad", "size", "places"),
    [({"random_shift": 2}, 2, (9, 11), 25), ({"random_crop": (7, 8)}, 0, (7, 8), 12)],
)
def test_images_move_as_by_pad_and_crop_and_a_stack_moves_as_one(film, options, pad, size, places):
    buffer, frames = film
    padded = np.pad(frames, ((0, 0), (pad, pad), (pad, pad), (0, 0)), mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, size, (1, 2)).transpose(
        1, 2, 0, 4, 5, 3
    )
    batch = Sampler(buffer, seed=0, frame_stack=2, padding="edge", **options).sample(400)
    for key, ahead in (("observation.cam", 0), ("next_observation.cam", 1)):
        found = set()
        for step, stack in zip(batch["action"] + ahead, batch[key], strict=True):
            [place] = np.argwhere(
                (windows[:, :, [max(step - 1, 0), step]] == stack).all((2, 3, 4, 5))
            )
            found.add(tuple(place))
        assert len(found) == places


def test_the_hook_gets_each_batch_and_a_seeded_generator(film):
    def jitter(batch, random):
        return batch | {"noise": random.random()}

    first, second = (Sampler(film[0], seed=1, augment=jitter).sample_many(2, 2) for _ in range(2))
    assert first[0]["noise"] == second[0]["noise"] != first[1]["noise"]


def test_running_statistics_follow_new_steps_and_normalise(film):
    buffer, frames = film
    sampler = Sampler(buffer, normalize=True)
    sampler.sample(1)
    buffer.add_episode({"cam": frames, "x": np.full((6, 2), -7)}, range(5), range(5))
    seen, statistics = stored(buffer)["x"], sampler.statistics()
    assert statistics.keys() == {"observation.x", "action"}
    for name in ("mean", "std", "min", "max"):
        assert statistics["observation.x"][name] == pytest.approx(getattr(seen, name)(0))
    batch = sampler.sample(500)
    expected = np.unique((seen - seen.mean(0)) / seen.std(0), axis=0)
    assert np.unique(batch["observation.x"], axis=0) == pytest.approx(expected)
    assert batch["observation.cam"].dtype == np.uint8


def test_a_value_that_is_not_finite_does_not_spoil_the_statistics(film):
    buffer, frames = film
    before = Sampler(buffer).statistics()["observation.x"]["mean"]
    buffer.add_episode({"cam": frames[:2], "x": np.full((2, 2), np.inf)}, [0], [0])
    assert Sampler(buffer).statistics()["observation.x"]["mean"] == pytest.approx(before)


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [
        ((9, 84, 84), {}, "need an observation of shape"),
        ((9, 9), {"hindsight": "final", "reward_fn": reach}, "cannot be moved"),
    ],
)
def test_what_a_shift_would_ruin_is_not_shifted(path, shape, options, reason):
    observation = dict.fromkeys(("achieved_goal", "desired_goal"), ("uint8", shape))
    with (
        ReplayBuffer.create(path, observation, ("int8", ())) as buffer,
        pytest.raises(InvalidInputError, match=reason),
    ):
        Sampler(buffer, random_shift=2, **options)


def test_batches_from_the_disk_are_the_same_batches(path, monkeypatch):
    frames = np.random.default_rng(0).integers(256, size=(41, 9, 9, 3))
    with ReplayBuffer.create(path, {"cam": ("uint8", (9, 9, 3))}, ("int64", ())) as buffer:
        buffer.add_episode({"cam": frames}, np.arange(40), np.arange(40))
        cached, paged = (Sampler(buffer, seed=0, frame_stack=3, random_shift=2) for _ in range(2))
        expected = [cached.sample(64) for _ in range(4)]
        blocks = itertools.count(step=1000)
        monkeypatch.setattr(paging, "_QUICK_S", 0)
        monkeypatch.setattr(paging, "getrusage", lambda _: SimpleNamespace(ru_inblock=next(blocks)))
        np.testing.assert_equal([paged.sample(64) for _ in range(4)], expected)
        assert paged._engine.gatherer._paging.from_disk


def test_a_beam_without_a_return_leaves_the_others_in_the_statistics(path):
    scans = np.array([[1, np.inf, np.inf], [np.inf, 4, np.nan], [3, 8, np.inf], [0, 0, 0]])
    with ReplayBuffer.create(path, {"scan": ("float32", (3,))}, ("int64", ())) as buffer:
        buffer.add_episode({"scan": scans}, np.zeros(3), np.zeros(3))
        found = Sampler(buffer).statistics()["observation.scan"]
    assert {name: values.tolist() for name, values in found.items()} == {
        "mean": [2, 6, 0], "std": [1, 2, 0], "min": [1, 4, 0], "max": [3, 8, 0]
    }  # fmt: skip


def test_statistics_take_in_steps_that_are_labelled_afterwards(make):
    buffer = make()
    sampler = Sampler(buffer, normalize=True, where={"label.success": True})
    for take, first in enumerate((0, 1000, 2000)):
        add_steps(buffer, first, first + 10)
        sampler.statistics()
        buffer.label(take, success=take != 1)
    assert sampler.statistics()["observation.x"]["mean"] == pytest.approx(1004.5)
    assert np.abs(sampler.sample(99)["observation.x"]) == pytest.approx(1, abs=0.01)
