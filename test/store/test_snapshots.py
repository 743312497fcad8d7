import shutil

import pytest

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import AlreadyExistsError, InvalidInputError, NotFoundError

from support.buffers import add_steps, states


def test_a_snapshot_outlives_the_ring_and_opens_alone_elsewhere(make, path, tmp_path):
    buffer = make(capacity=10, rare={"before": 1, "after": 0}, chunk_rows=4)
    add_steps(buffer, 0, 30, {5: "bump"})
    buffer.flush()
    described = buffer.snapshot("v1")
    add_steps(buffer, 100, 200)
    buffer.close()
    here = ReplayBuffer.open(path, snapshot="v1")
    there = ReplayBuffer.open(shutil.copytree(here.path, tmp_path / "elsewhere"))
    shutil.rmtree(path)
    assert states(there) == [4, 5, *range(21, 31)]
    assert there.snapshot_info == described
    assert there.verify() == []
    first, second = (Sampler(each, seed=7, n_step=2).sample(50) for each in (here, there))
    assert all((first[key] == second[key]).all() for key in first)


def test_finished_chunks_are_shared_not_copied(make, path):
    buffer = make(capacity=99, chunk_rows=4)
    add_steps(buffer, 0, 9)
    buffer.snapshot("v1")
    links = [(path / f"snapshots/v1/ring/action/c.{n}").stat().st_nlink for n in range(3)]
    assert links == [2, 2, 1]


def test_the_hash_follows_the_content_and_not_where_it_lies(make, manual_commits):
    buffer = make(capacity=5, rare={"before": 2, "after": 5}, chunk_rows=4)
    add_steps(buffer, 0, 4, {3: "bump"})
    add_steps(buffer, 10, 40)
    in_ring = buffer.snapshot("a")["hash"]
    buffer.flush()
    assert buffer.snapshot("b")["hash"] == in_ring
    buffer.discard_episode()
    assert buffer.snapshot("c")["hash"] != in_ring


def test_list_compare_and_delete(make, path):
    buffer = make(capacity=10)
    add_steps(buffer, 0, 8)
    buffer.snapshot("old")
    add_steps(buffer, 20, 25)
    buffer.snapshot("new")
    assert [(each["name"], each["transitions"]) for each in buffer.snapshots()] == [
        ("old", 8),
        ("new", 10),
    ]
    old = ReplayBuffer.open(path, snapshot="old")
    assert old.compare(buffer) == {"common": 5, "removed": 3, "added": 5}
    buffer.delete_snapshot("old")
    with pytest.raises(NotFoundError, match="no snapshot 'old'"):
        ReplayBuffer.open(path, snapshot="old")
    assert len(ReplayBuffer.open(path, snapshot="new")) == 10


def test_a_snapshot_cannot_be_replaced_written_or_placed_outside(make, path):
    buffer = make()
    buffer.snapshot("v1")
    with pytest.raises(AlreadyExistsError):
        buffer.snapshot("v1")
    with pytest.raises(InvalidInputError, match="cannot be changed"):
        ReplayBuffer.open(path, "a", snapshot="v1")
    with pytest.raises(InvalidInputError, match="snapshot name"):
        buffer.snapshot("../v2")
    with pytest.raises(NotFoundError):
        buffer.delete_snapshot("..")
