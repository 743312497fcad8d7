"""Mirrors of buffer nodes in other processes."""

import json

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer, ReplayClient, Sampler
from replay_buffer_ros.errors import InvalidInputError, RateLimitedError

from support.buffers import add_steps, create, states
from support.processes import run_cli, wait_for
from support.ros import Rig

LOCKSTEP = {"step": {"rate": None}}


def has(client, steps):
    return lambda: [each["steps"] for each in client.status()["mirrors"]] == steps


def test_a_mirror_gives_the_sources_batches_and_outlives_it(rig, tmp_path):
    with create(tmp_path / "demos", cameras=True, capacity=9000) as demos:
        add_steps(demos, 0, 3000)
    config = LOCKSTEP | {"serve": {"demos": "demos"}}
    rig.start(config).advertise().steps(0, 20, [7])
    rig.wait_for_steps(20)
    options = {"seed": 1, "prioritized": True, "n_step": 3, "columns": ["events"]}
    client = rig.client(mirror=tmp_path / "mirror", updates_per_step=0.5, **options)
    local = Sampler(ReplayBuffer.open(rig.path), **options)
    for _ in range(10):
        ours, theirs = client.sample(32), local.sample(32)
        assert all(np.array_equal(ours[key], theirs[key]) for key in theirs)
        for each in (client, local):
            assert each.update_priorities(ours["id"], ours["reward"]) == 0
    with pytest.raises(RateLimitedError):
        client.sample(1, timeout=0)

    server = f"{rig.namespace}/replay_buffer"
    once = ("mirror", "--server", server, "--buffer", "demos", "--once", "--json", "--path")
    done = run_cli(*once, tmp_path / "copy")
    assert json.loads(done.stdout.splitlines()[-1])["steps"] == 3000
    assert states(ReplayBuffer.open(tmp_path / "copy")) == [*range(1, 3001)]
    for directory, buffer in (("copy", "live"), ("mirror", "demos")):  # free, and in use
        stranger = rig.client(mirror=tmp_path / directory, buffers=[buffer])
        with pytest.raises(InvalidInputError, match="another buffer"):
            wait_for(lambda each=stranger: not each.sample(1), "the refusal")

    rig.process.kill()
    rig.process.wait()
    rig.start(config).wait_until_heard()
    rig.steps(100, 110)
    rig.wait_for_steps(9)  # the new node cannot know that it has heard the first action
    wait_for(lambda: client.status()["mirrors"][0]["steps"] >= 29, client.status)
    rig.stop()
    assert client.sample(500)["next_observation.state"].max() >= 109


@pytest.mark.long
def test_robots_of_a_fleet_come_and_go(rig, tmp_path):
    (tmp_path / "second").mkdir()
    late = Rig(tmp_path / "second")
    servers = [f"{each.namespace}/replay_buffer" for each in (late, rig)]
    options = {
        "mirror": tmp_path / "fleet",
        "shares": [3, 1],
        "prioritized": True,
        "alpha": 1,
        "beta": 1,
    }
    try:
        rig.start(LOCKSTEP).advertise().steps(0, 2)
        with ReplayClient(server=servers, timeout=60, min_size=2, **options) as client:
            first = client.sample(99)
            assert set(first["id"] >> 56) == {1}
            client.update_priorities(first["id"], first["reward"])
            rig.stop()
            late.start(LOCKSTEP).advertise().steps(100, 105)
            wait_for(has(client, [5, 2]), client.status)
            wait_for(lambda: client.sample(8)["reward"].max() > 100, "the second robot")
            batch = client.sample(400)
            assert (batch["reward"] > 100).sum() == 300
            assert set(batch["weight"][batch["reward"] == 2]) == {0.5}
    finally:
        late.close()
    assert len([*(tmp_path / "fleet").glob("test_*.replay_buffer.zarr/zarr.json")]) == 2
