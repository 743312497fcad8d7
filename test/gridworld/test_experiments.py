import math
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.gridworld.experiments import forgetting, replay, retention, tables
from replay_buffer_ros.gridworld.experiments.estimates import mean_of, share_of
from replay_buffer_ros.gridworld.experiments.recording import play_episode, scratch_buffer
from replay_buffer_ros.gridworld.world import load_world

from support.buffers import stored
from support.worlds import assert_obeys_the_cliff

CLIFF = load_world("cliff")


def test_intervals_agree_with_scipy():
    values = [3, 1, 4, 1, 5, 9]
    expected = stats.norm.interval(0.95, np.mean(values), stats.sem(values))
    assert mean_of(values) == pytest.approx((np.mean(values), *expected))
    for hits in (0, 7, 20):
        wilson = stats.binomtest(hits, 20).proportion_ci(method="wilson")
        assert share_of(hits, 20) == pytest.approx((hits / 20, *wilson))
    assert math.isnan(mean_of([2]).low)


def test_played_steps_are_stored_and_the_buffer_is_removed():
    chance = random.Random(0)
    with scratch_buffer() as buffer:
        played = list(play_episode(CLIFF, lambda cell: chance.randrange(4), chance, buffer))
        rows = stored(buffer)
    assert len(played) == len(rows["state"])
    assert rows["collision"].any()
    assert_obeys_the_cliff(
        rows["state"],
        rows["action"][:, None],
        *(rows[name] for name in ("reward", "next_state", "terminated", "collision")),
    )
    assert not buffer.path.exists()


def test_the_replay_table_counts_only_the_seeds_that_have_a_figure():
    steps = np.array([10, 30, 60, 100])
    histories = ([0, 1, 0, 1], [1, 1, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0])
    runs = [replay.ReplayRun(np.array(good, bool), steps) for good in histories]
    _, some, none = tables.replay_table(
        {replay.ReplayArm(50, 8): runs, replay.ReplayArm(5, 1): runs[3:]}, 4
    )
    assert some == ("50, 8", "3/4", "2.0 (0.9 to 3.1)", "2", "33", "267", "2.5", "2/4")
    assert none == ("5, 1", "0/1", "-", "-", "-", "-", "-", "0/1")


def test_a_ring_of_one_is_learning_without_replay():
    direct, ring = (
        replay.run(CLIFF, replay.ReplayArm(capacity, 8), 3, 20) for capacity in (None, 1)
    )
    assert direct.good.any()
    np.testing.assert_equal(tuple(ring), tuple(direct))


@pytest.mark.parametrize(
    ("arm", "episodes", "published"),
    [(replay.ReplayArm(None, 1), 40, (10.6, 13.2)), (replay.ReplayArm(5000, 8), 12, (3.2, 4.3))],
)
def test_the_cliff_matches_the_published_interval(arm, episodes, published):
    found = replay.summarise(arm, [replay.run(CLIFF, arm, seed, episodes) for seed in range(50)])
    assert found.reached == 50
    assert published[0] < found.first_good.value < published[1]


@pytest.mark.parametrize(
    ("memory", "holds_one", "early_kept"),
    [("FIFO", 1 - 0.99**50, 0), ("reservoir", 1 - 0.99**50, 0.1), ("protected", 1 - 0.99**500, 1)],
)
def test_measured_retention_follows_the_formulas(memory, holds_one, early_kept):
    arm, history = retention.RetentionArm(memory, 50), (500, 0.01)
    runs = [retention.run(arm, seed, *history) for seed in range(30)]
    found = retention.summarise(arm, runs, *history)
    assert found.holds_one_formula == pytest.approx(holds_one)
    assert found.early_kept_formula == pytest.approx(early_kept)
    assert stats.binomtest(round(30 * found.holds_one.value), 30, holds_one).pvalue > 0.001
    assert found.early_kept.value == pytest.approx(early_kept, abs=0.8 * min(early_kept, 0.1))
    assert found.drawn_share.value == pytest.approx(0.01, rel=0.6)


def test_the_network_learns_the_cliff_when_everything_is_kept():
    run = forgetting.run(CLIFF, forgetting.ARMS[-1], seed=0, steps=12_000, capacity=1)
    assert run.stairwell_error[0] > 50
    assert run.stairwell_error[-1] < 5
    assert run.good[-10:].mean() > 0.5
    assert run.collisions[:20].sum() > 10 * run.collisions[50:].sum()


def test_every_memory_gives_the_network_other_batches():
    errors = [forgetting.run(CLIFF, arm, 0, 400, 20).stairwell_error[-1] for arm in forgetting.ARMS]
    assert len(set(errors)) == len(errors)


def test_scores_cover_the_second_half_and_pair_the_seeds():
    def run(late_error):
        errors = np.repeat([1000, late_error], 50)
        return forgetting.ForgettingRun(np.arange(100), errors < 1000, errors, np.ones(100))

    baseline, better = [run(10), run(50)], [run(7), run(47)]
    assert [each.value for each in forgetting.score(baseline)] == [30, 100, 50]
    assert forgetting.score(better, baseline).stairwell_error == (-3, -3, -3)


def test_a_world_that_cannot_be_scored():
    with pytest.raises(InvalidInputError, match="sets no `good`"):
        replay.run(replace(CLIFF, good=None), replay.ARMS[0], 0, 1)
    with pytest.raises(InvalidInputError, match="no stairwell"):
        forgetting.run(replace(CLIFF, map=("S.G",)), forgetting.ARMS[0], 0, 100, 5)
