"""A sampler's batches depend on the kept rows, and not on forks, column order or a long past."""

import multiprocessing

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store import filters

from support.buffers import add_step, add_steps


def draws_in_two_workers(sampler):
    fork = multiprocessing.get_context("fork")
    results, found = fork.SimpleQueue(), []
    for _ in range(2):
        worker = fork.Process(target=lambda: results.put(sampler.sample(8)["noise"].tolist()))
        worker.start()
        found.append(results.get())
        worker.join()
    return [*found, sampler.sample(8)["noise"].tolist()]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "noise", [lambda batch, _: batch["id"], lambda _, random: random.random(8)]
)
def test_forked_workers_draw_different_batches_and_a_seed_repeats_them(make, path, noise):
    with make() as buffer:
        add_steps(buffer, 0, 1000)
    augment = lambda batch, random: batch | {"noise": noise(batch, random)}  # noqa: E731
    unseeded, seeded, again = (
        draws_in_two_workers(Sampler(ReplayBuffer.open(path), seed=seed, augment=augment))
        for seed in (None, 0, 0)
    )
    assert len({tuple(each) for each in (*unseeded, *seeded)}) == 6
    assert seeded == again


def test_buffers_whose_observations_are_in_another_order_are_mixed(tmp_path):
    spec, buffers = {"a": ("int8", (3,)), "b": ("float64", ())}, []
    for value, names in enumerate(("ab", "ba"), 1):
        with ReplayBuffer.create(
            tmp_path / names, {n: spec[n] for n in names}, ("int8", ())
        ) as new:
            new.add_episode({"a": np.full((3, 3), value), "b": [-value] * 3}, [value] * 2, [0, 0])
        buffers.append(ReplayBuffer.open(tmp_path / names))
    batch = Sampler(buffers).sample(50)
    assert set(batch["action"]) == {1, 2}
    assert (batch["action"] == batch["observation.a"].T).all()
    assert (batch["next_observation.b"] == -batch["action"]).all()


def test_a_long_journal_is_read_once_and_gives_the_right_columns(make, monkeypatch):
    buffer = make(capacity=40, rare={"before": 0, "after": 0})
    buffer.start_episode({"x": 0})

    def record(states):
        for state in states:
            buffer.set_provenance(version=state, robot="ab"[state // 7 % 2])
            add_step(buffer, state)
            for event in ("slip", "odd")[: 2 * (state % 10 == 0)]:
                buffer.mark(event)

    record(range(1, 500))
    sampler = Sampler(
        buffer, where={"robot": "a"}, columns=["version", "events"], n_step=2, gamma=1
    )
    read, matches = [], filters._matches
    monkeypatch.setattr(filters, "_matches", lambda *both: read.append(1) or matches(*both))
    for newest in range(500, 530):
        record([newest])
        batch = sampler.sample(200)
        first, last = batch["observation.x"] + 1, batch["next_observation.x"]
        assert (batch["version"] == first).all()
        assert not (first // 7 % 2).any()
        marked = (first % 10 == 0) | (last % 10 == 0)
        assert (batch["event.slip"] == marked).all()
        assert (batch["event.odd"] == marked).all()
    assert len(read) == 30


def test_working_memory_is_limited_by_the_windows_that_really_occur(make):
    short, long = make("short"), make("long")
    add_steps(short, 0, 10)
    long.add_episode({"x": np.zeros(100_001)}, np.zeros(100_000), np.zeros(100_000))
    assert len(Sampler(short, n_step=100_000).sample(20_000)["id"]) == 20_000
    for options in ({"n_step": 100_000}, {"sequence_length": 2000}):
        with pytest.raises(InvalidInputError, match="bytes of working memory, over the limit"):
            Sampler(long, **options).sample(20_000)
