from itertools import islice

import pytest

pytest.importorskip("torch", reason='needs pip install ".[torch]"')

import torch
from torch.utils.data import DataLoader

from replay_buffer_ros.adapters import ReplayDataset
from replay_buffer_ros.errors import InvalidInputError, NotFoundError, NotReadyError

from support.buffers import add_steps

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),  # on a small machine
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


def loader(dataset, start="fork", **options):
    return DataLoader(
        dataset, batch_size=None, num_workers=2, multiprocessing_context=start, **options
    )


def draws(batches):
    found = []
    for batch in batches:
        assert torch.equal(batch["next_observation.x"], batch["observation.x"] + 1)
        assert torch.equal(batch["action"], 2 * batch["next_observation.x"])
        found.append(tuple(batch["next_observation.x"].tolist()))
    return found


@pytest.fixture
def buffer(make):
    add_steps(buffer := make(), 0, 500)
    return buffer


def test_no_worker_or_pass_repeats_another_and_a_seed_repeats_them_all(buffer):
    def two_passes(start, seed=0, **options):
        batches = loader(ReplayDataset(buffer, 16, batches=5, seed=seed), start, **options)
        assert len(batches) == 5
        return draws(batches) + draws(batches)

    forked = two_passes("fork")
    assert len(forked) == len(set(forked)) == 10
    assert two_passes("spawn", persistent_workers=True) == forked
    assert not set(two_passes("fork", seed=1)) & set(forked)
    assert len(set(two_passes("fork", seed=None))) == 10


def test_small_large_and_collated_values_all_arrive(buffer):
    def collate(batch):
        batch.update(reward=batch["reward"].bfloat16(), label="text")
        return batch

    [batch] = loader(ReplayDataset(buffer, 20_000, batches=1), collate_fn=collate)
    assert type(batch) is dict
    assert draws([batch])
    assert batch["action"].is_shared()
    assert not batch["terminated"].is_shared()
    assert (batch["reward"].dtype, batch["label"]) == (torch.bfloat16, "text")


def test_distributed_ranks_draw_apart(buffer, monkeypatch):
    def first_batch(rank):
        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.distributed, "get_rank", lambda: rank)
        return draws(ReplayDataset(buffer, 16, batches=1, seed=0))

    assert first_batch(0) == first_batch(0) != first_batch(1)


def test_forked_workers_follow_the_parents_writer_and_leave_it_whole(make):
    buffer = make(capacity=50)
    batches = iter(loader(ReplayDataset(buffer, 16, batches=30)))  # they wait: it is empty
    add_steps(buffer, 0, 50)
    assert max(map(max, draws(islice(batches, 4)))) <= 50
    add_steps(buffer, 1000, 1050)
    assert min(map(min, draws(batches)[-2:])) > 1000
    buffer.flush()
    assert buffer.verify() == []


def test_snapshots_several_buffers_and_sampler_options(buffer, make):
    add_steps(other := make("other"), 2000, 2500)
    for each in (buffer, other):
        each.snapshot("v1")
        add_steps(each, 9000, 9500)
    dataset = ReplayDataset([buffer.path, other], 256, snapshot="v1", frame_stack=3)
    states = next(iter(dataset))["next_observation.x"]
    assert states.shape == (256, 3)
    assert set((states[:, -1] // 1000).tolist()) == {0, 2}


def test_mistakes_are_named_before_any_worker_starts(buffer, tmp_path):
    with pytest.raises(NotFoundError):
        ReplayDataset(tmp_path / "nothing", 8)
    with pytest.raises(InvalidInputError, match="did you mean 'n_step'"):
        ReplayDataset(buffer, 8, nstep=3)
    with pytest.raises(InvalidInputError, match="workers cannot share"):
        ReplayDataset(buffer, 8, prioritized=True)


def test_a_finished_buffer_that_is_too_small_is_not_waited_for(buffer):
    buffer.close()
    with pytest.raises(NotReadyError, match="min_size is 501"):
        next(iter(ReplayDataset(buffer.path, 8, min_size=501, timeout=1e6)))
