"""The write-ahead tail alone must bring back what was committed since the checkpoint."""

import shutil

import pytest

from replay_buffer_ros import ReplayBuffer

from support.buffers import add_step, add_steps, protected_states, states

pytestmark = pytest.mark.usefixtures("manual_commits")


def test_many_commits_come_back_though_no_column_reached_the_disk(make, path, tmp_path):
    add_steps(buffer := make(capacity=500, rare={"before": 1, "after": 0}, chunk_rows=64), 0, 2)
    buffer.commit()
    survivor = shutil.copytree(path, tmp_path / "survivor")
    for state in range(3, 400):
        add_step(buffer, state, events=["bump"] * (state == 300))
        if state % 7 == 0 and not 100 < state < 250:
            buffer._writer.committer.commit()
    shutil.copy(path / "journal/tail", survivor / "journal/tail")
    assert states(ReplayBuffer.open(survivor)) == [*range(1, 400)]
    with ReplayBuffer.open(survivor, "a") as reopened:
        add_steps(reopened, 1000, 1001)
    assert not (survivor / "journal/tail").exists()
    assert states(ReplayBuffer.open(survivor)) == [*range(1, 400), 1001]
    assert protected_states(ReplayBuffer.open(survivor)) == [299, 300]
