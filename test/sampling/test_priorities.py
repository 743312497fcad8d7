import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import InvalidInputError

from support.buffers import add_step, add_steps, stored
from support.frequencies import DRAWS, assert_frequencies

STATE = "next_observation.x"


def prioritise(buffer, priorities, **options):
    sampler = Sampler(buffer, seed=0, prioritized=True, **options)
    assert sampler.update_priorities(stored(buffer)["id"], priorities) == 0
    return sampler


def priorities_of(sampler):
    """With alpha and beta 1, a weight is the smallest priority over the row's own."""
    batch = sampler.sample(20_000)
    return dict(zip(batch[STATE].tolist(), (1 / batch["weight"]).tolist(), strict=True))


@pytest.mark.parametrize("capacity", [4, 8])
def test_the_worked_example(make, capacity):
    add_steps(buffer := make(capacity=capacity), 0, 4)
    sampler = prioritise(buffer, [0.1, 0.5, 1, 4])
    assert_frequencies(sampler.sample(DRAWS)[STATE], {1: 0.0597, 2: 0.1568, 3: 0.2376, 4: 0.5459})
    weights = {each[STATE][0]: each["weight"][0] for each in sampler.sample_many(1, 300)}
    assert weights == pytest.approx({1: 1, 2: 0.680, 3: 0.575, 4: 0.413}, abs=5e-4)
    steep = prioritise(buffer, [0.1, 0.5, 1, 4], alpha=1).sample(DRAWS)
    assert (steep[STATE] == 4).mean() == pytest.approx(0.714, abs=0.003)


def test_beta_anneals_to_one(make):
    add_steps(buffer := make(), 0, 2)
    sampler = prioritise(buffer, [1, 4], alpha=1, beta=0, beta_batches=2)
    assert [sampler.sample(99)["weight"].min() for _ in range(4)] == [1, 0.5, 0.25, 0.25]


def test_an_evicted_id_is_stale_and_moves_nothing(make):
    add_steps(buffer := make(capacity=3), 0, 3)
    sampler, evicted = prioritise(buffer, [2, 2, 2], alpha=1, beta=1), stored(buffer)["id"]
    for state in range(4, 300):
        add_step(buffer, state)
        assert sampler.update_priorities(evicted[: state - 3], np.full(3, 50)[: state - 3]) == min(
            state - 3, 3
        )
    assert priorities_of(sampler) == {297: 1, 298: 1, 299: 1}
    assert sampler.update_priorities([-1, 2**62], [1, 1]) == 2


@pytest.mark.parametrize("wrong", [np.nan, np.inf, -1])
def test_a_bad_priority_is_refused_and_none_is_changed(make, wrong):
    add_steps(buffer := make(), 0, 2)
    sampler = prioritise(buffer, [1, 2], alpha=1, beta=1)
    with pytest.raises(InvalidInputError, match=f"priority {float(wrong)}"):
        sampler.update_priorities(stored(buffer)["id"], [9, wrong])
    assert priorities_of(sampler) == {1: 1, 2: 2}


def test_priority_zero_gets_the_floor(make):
    add_steps(buffer := make(), 0, 2)
    assert priorities_of(prioritise(buffer, [0, 2e-6], alpha=1, beta=1)) == {1: 1, 2: 2}


def test_swinging_priorities_never_draw_an_empty_slot(make):
    add_steps(buffer := make(capacity=1000), 0, 3)
    sampler, ids = prioritise(buffer, [1, 1, 1], alpha=1), stored(buffer)["id"]
    for priorities in 10.0 ** np.random.default_rng(0).uniform(-8, 8, (2000, 3)):
        sampler.update_priorities(ids, priorities)
        batch = sampler.sample(64)
        assert np.isin(batch["id"], ids).all()
        assert np.isfinite(batch["weight"]).all()


def test_a_new_row_starts_at_the_largest_live_priority(make):
    add_steps(buffer := make(capacity=3), 0, 3)
    sampler = prioritise(buffer, [1e6, 0.01, 0.005], alpha=1, beta=1)
    add_step(buffer, 4)
    assert priorities_of(sampler) == {2: 2, 3: 1, 4: 2}


def test_a_priority_follows_its_row_into_an_incident_and_out_of_the_ring(make):
    add_steps(buffer := make(capacity=4, rare={"before": 3, "after": 0}), 0, 3)
    sampler = prioritise(buffer, [1, 2, 4], alpha=1, beta=1)
    add_step(buffer, 4, events=["bump"])
    for state in range(5, 21):
        add_step(buffer, state)
        sampler.sample(1)
    buffer.flush()
    # The four rows in the ring stand for sixteen.
    expected = {1: 1, 2: 2, 3: 4, 4: 4} | dict.fromkeys(range(17, 21), 4 * 4)
    assert_frequencies(sampler.sample(DRAWS)[STATE], expected)


def test_many_rows_are_drawn_by_their_priorities_while_the_ring_turns(make):
    buffer = make(capacity=3000, rare=False)
    sampler = Sampler(buffer, seed=0, prioritized=True, alpha=1)
    for start in range(0, 10_000, 500):
        add_steps(buffer, start, start + 400)
        rows = stored(buffer)
        assert sampler.update_priorities(rows["id"], rows["next_x"] % 5 + 1) == 0
    drawn = sampler.sample(DRAWS)[STATE]
    assert set(drawn) == set(rows["next_x"])
    assert_frequencies(drawn % 5, {0: 1, 1: 2, 2: 3, 3: 4, 4: 5})


def test_named_samplers_keep_their_own_priorities_over_a_restart(make, path):
    with make() as buffer:
        add_steps(buffer, 0, 3)
        prioritise(buffer, [1, 2, 4], name="a").close()
        prioritise(buffer, [8, 2, 2], name="b").close()
    with ReplayBuffer.open(path, "a") as buffer:
        add_steps(buffer, 10, 11)
        found = [
            priorities_of(Sampler(buffer, name=n, prioritized=True, alpha=1, beta=1)) for n in "ab"
        ]
    assert found == [
        pytest.approx({1: 1, 2: 2, 3: 4, 11: 4}),
        pytest.approx({1: 4, 2: 1, 3: 1, 11: 4}),
    ]


def test_updates_reach_the_right_buffer(make):
    first, second = make("first"), make("second")
    add_steps(first, 0, 2)
    add_steps(second, 10, 12)
    sampler = Sampler([first, second], prioritized=True, alpha=1, beta=1)
    batch = sampler.sample(99)
    sampler.update_priorities(batch["id"], np.where(batch[STATE] == 12, 8, 1))
    assert priorities_of(sampler) == {1: 1, 2: 1, 11: 1, 12: 8}


def test_a_save_writes_only_what_changed_and_a_torn_one_costs_only_itself(make, path):
    make().add_episode({"x": np.zeros(2001)}, np.zeros(2000), np.zeros(2000))
    buffer, (whole, log) = (
        ReplayBuffer.open(path),
        (path / f"journal/samplers/a.{e}" for e in ("npz", "log")),
    )

    def change(ids, priority):
        with Sampler(buffer, name="a", prioritized=True, alpha=1, beta=1) as sampler:
            sampler.update_priorities(ids, np.full(len(ids), priority))

    def priorities():
        batch = Sampler(buffer, name="a", prioritized=True, alpha=1, beta=1).sample(50_000)
        return dict(zip(batch["id"].tolist(), (1 / batch["weight"]).round().tolist(), strict=True))

    change([1], 2)
    first = whole.read_bytes()
    change([2, 3], 3)
    change([3, 4], 4)
    assert (whole.read_bytes(), log.stat().st_size < 200) == (first, True)
    assert [priorities()[n] for n in range(1, 6)] == [2, 3, 4, 4, 1]
    log.write_bytes(log.read_bytes()[:-3])
    change([5], 5)
    assert [priorities()[n] for n in range(1, 6)] == [2, 3, 3, 1, 5]
    for priority in (6, 7, 8):
        change(range(2, 1500), priority)
    assert log.stat().st_size <= whole.stat().st_size
    assert priorities()[9] == 8
