"""Learners are independent of the recording and of each other."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from sensor_msgs.msg import Image

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import InvalidInputError, NotReadyError, RateLimitedError
from replay_buffer_ros.nodes.interfaces import Named, Sample
from replay_buffer_ros.nodes.service import serving
from replay_buffer_ros.nodes.service.served_buffers import ServedBuffers

from support.buffers import add_steps, create
from support.disks import on_a_small_disk
from support.processes import wait_for
from support.ros import DEFAULT_TOPICS, Rig

LOCKSTEP = {"step": {"rate": None}}
STEPS = 1700


def test_a_seed_gives_a_samplers_batches_and_unnamed_clients_share_nothing(rig):
    rig.start(LOCKSTEP | {"serve": {"demos": "demos"}}).advertise().steps(0, 50)
    rig.wait_for_steps(50)
    assert rig.call("snapshot", Named, name="v1").success
    sampler = Sampler(ReplayBuffer.open(rig.path, snapshot="v1"), seed=0)
    clients = [rig.client(snapshot="v1", seed=0, name=name) for name in (None, None, "a", "a")]
    for _ in range(3):
        expected = sampler.sample(6)["id"].tolist()
        assert [client.sample(6)["id"].tolist() for client in clients] == [expected] * 4
    for _ in range(2):
        client = rig.client(prioritized=True, updates_per_step=0.02)
        batch = client.sample(200)
        assert (batch["weight"] == 1).all()
        client.update_priorities(batch["id"], batch["reward"])
        with pytest.raises(RateLimitedError):
            client.sample(1, timeout=0)
    for client in rig.clients:
        client.close()
    wait_for(lambda: [each["name"] for each in rig.status()["samplers"]] == ["a"], "the closing")
    assert not (rig.path / "journal/samplers").exists()

    late = rig.client(buffers=["demos"])
    assert "serve.demos: there is no buffer" in rig.log
    with pytest.raises(NotReadyError, match="there is no replay buffer"):
        late.sample(1, timeout=0)
    with create(rig.directory / "demos") as demos:
        add_steps(demos, 70, 71)
    assert late.sample(1)["reward"] == [71]


@pytest.mark.long
def test_recording_goes_on_while_the_server_is_stuck_or_dead(rig, monkeypatch):
    rig.start(LOCKSTEP).advertise().steps(0, 5)
    client = rig.client(seed=0)
    client.sample(1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: 0)
        with pytest.raises(InvalidInputError, match="make a client in each worker"):
            client.sample(1)
    os.kill(first := rig.server_pid, signal.SIGSTOP)
    rig.steps(5, 10, reset=False)
    rig.wait_for_steps(10)
    os.kill(first, signal.SIGKILL)
    wait_for(lambda: "restarting it" in rig.log, "the restart")
    assert set(client.sample(500)["reward"]) == set(range(1, 11))
    state = Path(f"/proc/{rig.server_pid}/stat")
    rig.process.kill()
    wait_for(lambda: _has_ended(state), "the server to follow its recorder")


def _has_ended(state):
    try:
        return state.read_text().split()[2] == "Z"
    except OSError:
        return True


def test_a_retry_gets_the_reply_without_the_work(make, path, monkeypatch):
    add_steps(make(), 0, 50)
    samplers = serving.Samplers(ServedBuffers({"live": path}).open, pytest.fail)
    built, fill = [], serving.fill_message
    monkeypatch.setattr(serving, "fill_message", lambda *both: built.append(fill(*both)))

    def ask(number, name="a"):
        request = Sample.Request(
            sampler=json.dumps({"name": name}), batch_size=9, request_id=number
        )
        return samplers.sample(request, Sample.Response()).batch

    first, _, again = ask(1), ask(2, "b"), ask(1)
    assert (again, len(built)) == (first, 2)
    assert ask(3) != first
    assert ask(1) == first  # after another client of that name
    assert [each["batches"] for each in samplers.status()] == [1, 2]


def record_a_camera(disk, directory):
    rig = Rig(Path(directory))
    rig.path = disk / "buffer"
    try:
        rig.start(LOCKSTEP).advertise(DEFAULT_TOPICS | {"state": Image})
        frame = lambda n: Image(  # noqa: E731
            height=96, width=128, step=384, encoding="rgb8", data=bytes([n % 256]) * 36864
        )
        rig.publish("state", frame(0))
        heard = lambda: rig.status()["topics"][f"{rig.namespace}/state"]["messages"]  # noqa: E731
        for step in range(1, STEPS + 1):
            for topic, value in (("action", step), ("reward", step), ("collision", step == 150)):
                rig.publish(topic, value)
            rig.publish("state", frame(step))
            if step % 5 == 0:  # more would overflow the middleware's shared memory
                wait_for(lambda sent=step: heard() > sent, "the frames")
        rig.wait_for_steps(STEPS - 1)
        assert not rig.status()["dropped"]
        rig.stop()
    finally:
        rig.close()
    rows, capacity = rig.rows(), ReplayBuffer.open(rig.path).settings.capacity
    assert 100 < capacity < STEPS / 10
    assert rows["reward"] == [*range(130, 161), *range(STEPS - capacity + 1, STEPS + 1)]
    assert (np.array(rows["next_state"])[:, 5, 5, 0] == np.array(rows["reward"]) % 256).all()
    assert rig.log.count("gets a capacity of") == 1


@pytest.mark.long
def test_a_camera_runs_through_ten_wraps_of_a_small_disk_with_no_capacity(tmp_path):
    on_a_small_disk(record_a_camera, tmp_path, "20m", tmp_path)
