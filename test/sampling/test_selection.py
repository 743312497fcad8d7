import random
import threading

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import InvalidInputError, NotReadyError, RateLimitedError
from replay_buffer_ros.gridworld.world import load_world

from support.buffers import add_step, add_steps
from support.frequencies import DRAWS, assert_frequencies

STATE = "next_observation.x"


@pytest.fixture
def wrapped(make):
    """100 steps: collision 9-11 and success 29-31 have left a ring that holds 81-100."""
    buffer = make(capacity=20, rare={"before": 1, "after": 1}, chunk_rows=8)
    add_steps(buffer, 0, 100, {10: "collision", 30: "success", 90: "collision"})
    buffer.flush()
    return buffer


COLLISIONS, SUCCESSES = [9, 10, 11, 89, 90, 91], [29, 30, 31]
ORDINARY = [*range(81, 89), *range(92, 101)]
AS_RECORDED = dict.fromkeys(COLLISIONS + SUCCESSES, 1) | dict.fromkeys(ORDINARY, 91 / 17)


def test_before_the_ring_wraps_draws_are_uniform(make):
    buffer = make(rare={"before": 1, "after": 1})
    for start, length in ((0, 1), (10, 2), (20, 12), (40, 1)):
        add_steps(buffer, start, start + length, {25: "bump"})
    batch = Sampler(buffer, seed=0).sample(DRAWS)
    assert_frequencies(batch[STATE], dict.fromkeys([1, 11, 12, *range(21, 33), 41], 1))


def test_incidents_are_drawn_at_the_rate_at_which_they_were_recorded(wrapped):
    batch = Sampler(wrapped, seed=0).sample(DRAWS)
    assert_frequencies(batch[STATE], AS_RECORDED)
    assert (batch["weight"] == 1).all()


@pytest.mark.parametrize(
    ("classes", "boosted"), [(None, COLLISIONS + SUCCESSES), (["success"], SUCCESSES)]
)
@pytest.mark.parametrize("prioritized", [False, True])
def test_a_rare_share_is_exact_and_its_weights_undo_it(wrapped, classes, boosted, prioritized):
    sampler = Sampler(
        wrapped, seed=0, rare_fraction=0.25, rare_events=classes, prioritized=prioritized
    )
    assert np.isin(sampler.sample(8)[STATE], boosted).sum() == 2
    batch = sampler.sample(DRAWS)
    rest = {s: 0.75 * mass / (100 - len(boosted)) for s, mass in AS_RECORDED.items()}
    assert_frequencies(batch[STATE], rest | dict.fromkeys(boosted, 0.25 / len(boosted)))
    for state, mass in AS_RECORDED.items():
        assert batch["weight"][batch[STATE] == state].sum() / DRAWS == pytest.approx(
            mass / 100, rel=0.06
        )


def walk_the_ward(path, seed):
    world, chance = load_world("ward"), random.Random(seed)
    with ReplayBuffer.create(path, {"cell": ("int64", ())}, ("int64", ()), capacity=5000) as buffer:
        cell, steps = world.start, 0
        for _ in range(200_000):
            if not steps:
                buffer.start_episode({"cell": cell[0] * 7 + cell[1]})
            cell, reward, ends, hit = world.step(cell, action := chance.randrange(4), chance)
            steps = 0 if ends or steps == 199 else steps + 1
            buffer.add(action, reward, {"cell": cell[0] * 7 + cell[1]}, ends, events=["hit"] * hit)
            cell = cell if steps else world.start
    return ReplayBuffer.open(path)


def fitted_value_of_start(batch):
    pair, q = batch["observation.cell"] * 4 + batch["action"], np.zeros((35, 4))
    totals = np.bincount(pair, batch["weight"], q.size).clip(1e-9)
    for _ in range(100):
        targets = batch["reward"] + batch["discount"] * q.max(1)[batch["next_observation.cell"]]
        q = (np.bincount(pair, batch["weight"] * targets, q.size) / totals).reshape(q.shape)
    return q[28].max()


@pytest.mark.long
def test_protection_does_not_bias_fitted_q_on_the_ward(tmp_path):
    # One ring of 5,000 random steps reaches the goal so seldom that its estimate is noisy.
    walks = [walk_the_ward(tmp_path / str(seed), seed) for seed in range(3)]
    for options in ({}, {"rare_fraction": 0.5}):
        batches = [Sampler(walk, seed=0, gamma=0.95, **options).sample(300_000) for walk in walks]
        values = [fitted_value_of_start(batch) for batch in batches]
        assert np.mean(values) == pytest.approx(3.31, abs=0.7)
        assert min(values) > 0


def test_provenance_filters_and_bad_episodes(make):
    buffer = make(provenance={"policy_version": 1})
    add_steps(buffer, 0, 3)
    buffer.set_provenance(policy_version=2)
    add_step(buffer, 4)
    add_steps(buffer, 10, 13, {12: "bump"})
    buffer.discard_episode()
    add_steps(buffer, 20, 22)
    assert_frequencies(
        Sampler(buffer, seed=0).sample(DRAWS)[STATE], dict.fromkeys([1, 2, 3, 4, 21, 22], 1)
    )
    batch = Sampler(buffer, where={"policy_version": 2}, columns=["policy_version"]).sample(99)
    assert (set(batch[STATE]), set(batch["policy_version"])) == ({4, 21, 22}, {2})
    with pytest.raises(InvalidInputError, match="did you mean 'policy_version'"):
        Sampler(buffer, where={"policy_verison": 2}).sample(1)


def test_rewards_of_two_definitions_are_never_mixed_silently(make):
    buffer = make(capacity=6, provenance={"reward_version": "a"})
    add_steps(buffer, 0, 3)
    sampler = Sampler(buffer)
    buffer.set_provenance(reward_version="b")
    add_steps(buffer, 10, 13)
    with pytest.raises(InvalidInputError, match="rewards of 2 definitions.*'a'.*'b'"):
        sampler.sample(1)
    assert set(Sampler(buffer, where={"reward_version": "a"}).sample(99)[STATE]) == {1, 2, 3}
    relabelled = Sampler(buffer, reward_fn=lambda steps: -steps["action"]).sample(99)
    assert (relabelled["reward"] == -2 * relabelled[STATE]).all()
    add_steps(buffer, 20, 23)
    assert (sampler.sample(99)["reward"] > 10).all()  # the old ones have left, and none was changed


def test_buffers_are_mixed_in_fixed_shares(make):
    demos, online = make("demos"), make("online")
    add_steps(demos, 0, 2)
    sampler = Sampler([demos, online], shares=[1, 3], seed=0)
    with pytest.raises(NotReadyError, match="online has a share"):
        sampler.sample(8)
    add_steps(online, 100, 104)
    batch = sampler.sample(80)
    assert (batch[STATE] < 100).sum() == 20
    assert len(set(batch["id"])) == len(set(batch[STATE])) == 6
    singles = np.concatenate([each[STATE] for each in sampler.sample_many(1, 20_000)])
    assert_frequencies(singles, {1: 2, 2: 2, 101: 3, 102: 3, 103: 3, 104: 3})
    by_size = Sampler([demos, online], seed=0).sample(DRAWS)
    assert_frequencies(by_size[STATE], dict.fromkeys([1, 2, 101, 102, 103, 104], 1))


def test_eight_updates_for_each_of_ten_steps(make):
    buffer = make()
    sampler = Sampler(buffer, updates_per_step=8, min_size=5)
    add_steps(buffer, 0, 4)
    with pytest.raises(NotReadyError, match="holds 4 transitions, and min_size is 5"):
        sampler.sample(4)
    for state in range(5, 11):
        add_step(buffer, state)
    assert len(sampler.sample_many(4, 100)) == 80
    with pytest.raises(RateLimitedError, match="rate limited"):
        sampler.sample(4)
    recorder = threading.Thread(target=add_step, args=(buffer, 11))
    recorder.start()
    assert len(sampler.sample(4, timeout=60)["id"]) == 4
    recorder.join()


def test_the_iterator_prefetches_waits_and_stops_its_thread(make, path):
    buffer = make()
    sampler = Sampler(buffer, seed=3)
    batches = sampler.batches(5, prefetch=3)
    recorder = threading.Thread(
        target=buffer.add_episode, args=({"x": range(9)}, range(8), range(8))
    )
    recorder.start()
    fetched = [next(batches)["id"].tolist() for _ in range(10)]
    batches.close()
    recorder.join()
    plain = Sampler(buffer, seed=3)
    assert fetched == [plain.sample(5)["id"].tolist() for _ in range(10)]
    assert "replay-prefetch" not in [thread.name for thread in threading.enumerate()]
    buffer.close()
    with pytest.raises(NotReadyError):  # no writer, so waiting would be for ever
        next(Sampler(ReplayBuffer.open(path), min_size=99).batches(5))


def test_a_batch_is_the_callers_own(wrapped):
    sampler = Sampler(wrapped)
    batch = sampler.sample(32)
    copy = {key: column.copy() for key, column in batch.items()}
    for column in sampler.sample(32).values():
        column[...] = 0
    wrapped.close()
    assert all((batch[key] == copy[key]).all() for key in copy)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"n_steps": 3}, "did you mean 'n_step'"),
        ({"gamma": 1.5}, "gamma must be a number from 0 to 1"),
        ({"episodes": True, "sequence_length": 4}, "choose one"),
        ({"hindsight": "final"}, "needs reward_fn"),
        ({"rare_events": ["collision"]}, "rare_fraction"),
        ({"random_shift": 4}, "need an observation of shape"),
        ({"shares": [1, 1]}, "2 shares for 1 buffers"),
        ({"columns": ["episod"]}, "did you mean 'episode'"),
        ({"sequence_length": 100_000, "frame_stack": 100_000}, "over the limit"),
    ],
)
def test_meaningless_options_are_refused_with_the_reason(wrapped, options, reason):
    with pytest.raises(InvalidInputError, match=reason):
        Sampler(wrapped, **options).sample(1)


def test_a_reservoir_is_drawn_uniformly_and_has_no_next_steps(make):
    buffer = make(capacity=10, retention="reservoir")
    add_steps(buffer, 0, 200)
    buffer.flush()
    drawn = Sampler(buffer, seed=0).sample(DRAWS)[STATE]
    assert len(set(drawn)) == 10
    assert_frequencies(drawn, dict.fromkeys(set(drawn), 1))
    with pytest.raises(InvalidInputError, match="n_step needs consecutive steps"):
        Sampler(buffer, n_step=3)


@pytest.mark.parametrize("discard", [False, True])
def test_no_draw_joins_episodes_when_few_ordinary_steps_lie_between_them(make, discard):
    buffer = make()
    add_steps(buffer, 0, 1)
    for start in range(10, 6000, 10):
        add_steps(buffer, start, start + 2, None if discard else {start + 2: "bump"})
        if discard:
            buffer.discard_episode()
    batch = Sampler(buffer, seed=0, rare_fraction=0.25).sample(2000)
    assert (batch[STATE] == batch["observation.x"] + 1).all()


def test_the_user_is_told_of_a_filter_or_a_class_that_misleads(make, caplog):
    buffer = make(capacity=5, provenance={"version": 2**60 + 1})
    add_steps(buffer, 0, 99, {50: "collision"})
    buffer.set_provenance(version=None)
    add_steps(buffer, 100, 110)
    sampler = Sampler(buffer, where={"version": 2**60 + 1}, columns=["version"])
    assert sampler.sample(1)["version"].tolist() == [str(2**60 + 1)]
    assert "only incidents are left" in caplog.text
    Sampler(buffer, rare_fraction=0.5, rare_events=["colision"])
    assert "did you mean 'collision'" in caplog.text


@pytest.mark.parametrize("wanted", [True, "True", "true"])
def test_a_boolean_label_matches_as_people_spell_it(make, wanted):
    add_steps(buffer := make(provenance={"teleop": True}), 0, 1)
    buffer.set_provenance(teleop=False)
    add_steps(buffer, 10, 11)
    assert set(Sampler(buffer, where={"teleop": wanted}).sample(50)["reward"]) == {1}


@pytest.mark.parametrize("seed", range(3))
def test_whole_episodes_follow_the_ring_step_by_step(make, seed):
    chance = np.random.default_rng(seed)
    buffer = make(capacity=14, rare={"before": 2, "after": 1})
    add_steps(buffer, 0, 1)
    buffer.end_episode()
    following = Sampler(buffer, episodes=True)

    for _ in range(25):
        buffer.start_episode({"x": 0})
        for step in range(length := chance.integers(1, 8)):
            ends = step == length - 1 and chance.random() < 0.5
            buffer.add(0, 0, {"x": step}, ends, events=["hit"] * (chance.random() < 0.06))
            fresh = Sampler(buffer, episodes=True)
            ours, theirs = (each._engine for each in (following, fresh))
            ours.refresh()
            assert [runs.edges.tolist() for runs in ours.sources[0].population.stratum_rows] == [
                runs.edges.tolist() for runs in theirs.sources[0].population.stratum_rows
            ]
            assert (
                ours.sources[0].population.represented == theirs.sources[0].population.represented
            )
