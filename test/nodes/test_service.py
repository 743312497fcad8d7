"""ReplayClient against a buffer node in another process."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Float32, Float32MultiArray, Int64MultiArray, UInt8MultiArray

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import (
    InvalidInputError,
    NotReadyError,
    RateLimitedError,
    ServiceTimeoutError,
)
from replay_buffer_ros.nodes.interfaces import Label, Named, Sample, SetProvenance, UpdatePriorities
from replay_buffer_ros.nodes.service import caller
from replay_buffer_ros.nodes.service.local_access import LocalAccess, identity

from support.buffers import fingerprint, photo
from support.processes import python_process, wait_for

LOCKSTEP = {"step": {"rate": None}}


@pytest.mark.long
def test_with_a_ring_of_fifty_every_collision_can_be_sampled(rig):
    collisions = [3, 4, 90, 133, 200, 277]
    rig.start(LOCKSTEP | {"buffer": {"capacity": 50}}).advertise()
    for start in range(0, 400, 100):
        rig.steps(start, start + 100, collisions, reset=not start)
        rig.wait_for_steps(start + 100)
    for local in (True, False):
        batch = rig.client(columns=["events"], local=local).sample(20_000)
        assert sorted(set(batch["reward"][batch["event.collision"]])) == collisions
        assert (batch["observation.state"][:, 0] + 1 == batch["reward"]).all()


def test_the_limiter_makes_the_learner_wait_and_a_retry_is_not_charged(rig):
    rig.start(LOCKSTEP).advertise()
    client = rig.client(updates_per_step=8)
    with pytest.raises(NotReadyError, match="no step has been recorded"):
        client.sample(4, timeout=0)
    rig.steps(0, 10)
    rig.wait_for_steps(10)
    assert len(client.sample_many(4, 100)) == 80
    with pytest.raises(RateLimitedError, match="rate limited"):
        client.sample(4, timeout=0)
    rig.steps(10, 11, reset=False)
    assert len(client.sample(4)["id"]) == 4
    wait_for(lambda: rig.status()["samplers"][0]["batches"] == 81, "the count of batches")
    limited = json.dumps({"options": {"updates_per_step": 0.1}})
    first, again, other = (
        rig.call("sample", Sample, sampler=limited, batch_size=50, request_id=n) for n in (7, 7, 8)
    )
    assert (first.status, other.status) == (Sample.Response.OK, Sample.Response.RATE_LIMITED)
    assert again == first


@pytest.mark.long
def test_priorities_survive_a_restart_of_the_node_under_the_same_client(rig):
    rig.start(LOCKSTEP).advertise().steps(0, 4)
    rig.wait_for_steps(4)
    client = rig.client(name="a", prioritized=True, alpha=1, beta=1)
    batch = client.sample(200)
    assert client.update_priorities([*batch["id"], 999], [*batch["reward"], 1]) == 1
    assert (rig.client(name="b", prioritized=True).sample(200)["weight"] == 1).all()
    rig.stop()
    rig.start(LOCKSTEP)
    batch = client.sample(200)
    assert batch["weight"] == pytest.approx(1 / batch["reward"])


def test_integers_are_exact_over_the_service(rig):
    rig.start(LOCKSTEP).advertise(
        {"state": Int64MultiArray, "action": UInt8MultiArray, "reward": Float32}
    )
    state = Int64MultiArray(data=[2**53 + 1])
    for topic, value in (
        ("state", state),
        ("action", UInt8MultiArray(data=[255])),
        ("reward", 1),
        ("state", state),
    ):
        rig.publish(topic, value)
    batch = rig.client(columns=["stamp_ns"]).sample(1)
    assert (batch["observation.state"].tolist(), batch["action"].tolist()) == (
        [[2**53 + 1]],
        [[255]],
    )
    assert batch["stamp_ns"].tolist() == rig.rows()["stamp_ns"]


def test_frames_travel_encoded_and_labels_are_given_by_a_service(rig):
    config = LOCKSTEP | {"observation": {"photo": "photo"}, "action": "action", "reward": "reward"}
    rig.start(config).advertise({"photo": CompressedImage, "action": Float32, "reward": Float32})
    for state in range(20):
        for topic in ("action", "reward") * (state > 0):
            rig.publish(topic, state)
        rig.publish("photo", CompressedImage(format="jpeg", data=photo(state)[0]))
    rig.wait_for_steps(19)
    assert rig.call("label", Label, labels=["success=true"]).success
    assert "no episode 7" in rig.call("label", Label, episodes="7", labels=["a=1"]).message
    for options in (
        {"frame_stack": 2, "random_shift": 2, "resize": {"photo": (8, 8)}},
        {"encoded": True, "where": {"success": True, "episode": range(3)}},
    ):
        sources = [rig.client(seed=3, local=local, **options) for local in (True, False)]
        sources.append(Sampler(ReplayBuffer.open(rig.path), seed=3, **options))
        for size in (4, 300, 300):
            first, *others = (each.sample(size) for each in sources)
            assert all((each[key] == first[key]).all() for each in others for key in first)
    assert first["next_observation.photo"].tolist() == [photo(n)[0] for n in first["reward"]]
    packed, plain = (
        rig.call("sample", Sample, sampler=json.dumps({"packed": each}), batch_size=999).batch.data
        for each in (True, False)
    )
    assert len(packed) < len(plain) / 20


def closeness(steps):
    distance = np.abs(
        steps["next_observation.achieved_goal"] - steps["next_observation.desired_goal"]
    ).sum(1)
    return -distance, distance == 0


FEATURES = [
    {},
    {
        "prioritized": True,
        "n_step": 3,
        "rare_fraction": 0.25,
        "columns": ["events", "robot", "rare"],
    },
    {"frame_stack": 2, "random_shift": 2, "action_chunk": 3, "normalize": True},
    {"episodes": True, "random_crop": (8, 8)},
    {"hindsight": "future", "reward_fn": closeness, "n_step": 2, "sequence_length": 3},
]


def test_each_feature_gives_the_same_batch_here_over_the_wire_and_from_the_files(
    rig, tmp_path, monkeypatch
):
    random_values = np.random.default_rng(0)
    spec = {
        "cam": ("uint8", (32, 32, 3)),
        "achieved_goal": ("float32", (2,)),
        "desired_goal": ("float32", (2,)),
    }
    for name in ("demos", "fleet"):
        with ReplayBuffer.create(
            tmp_path / name, spec, ("int8", ()), capacity=30, provenance={"robot": name}
        ) as b:
            for _ in range(5):
                seen = {
                    key: random_values.integers(3, size=(10, *shape))
                    for key, (_, shape) in spec.items()
                }
                b.add_episode(
                    seen, range(9), range(9), events={"bump": random_values.random(9) < 0.05}
                )
            b.snapshot("v1")
    rig.start({"serve": {"demos": "demos", "fleet": "fleet"}})
    buffers = [
        ReplayBuffer.open(tmp_path / "demos"),
        ReplayBuffer.open(tmp_path / "fleet", snapshot="v1"),
    ]
    gathered, gather = [], LocalAccess.gather
    monkeypatch.setattr(
        LocalAccess, "gather", lambda *a: gathered.append(gather(*a)) or gathered[-1]
    )
    for feature, local in ((feature, local) for feature in FEATURES for local in (False, True)):
        options = {"seed": 5, "shares": [1, 3]} | feature
        sampler = Sampler(buffers, **options)
        client = rig.client(
            name=f"local-{local}", buffers=["demos", "fleet@v1"], local=local, **options
        )
        for _ in range(2):
            expected, found = sampler.sample(32), client.sample(32)
            assert expected.keys() == found.keys()
            assert all(np.array_equal(expected[key], found[key]) for key in expected), feature
            assert all(column.flags.writeable for column in found.values())
        client.close()
    assert len(gathered) == len(FEATURES)
    assert all(gathered)
    assert rig.client(buffers=["demos"]).statistics()["action"]["max"] == 8


def test_a_copy_of_the_buffer_is_not_taken_for_the_buffer(make, path, tmp_path):
    make().close()
    copy = shutil.copytree(path, tmp_path / "copy")
    identities = [identity([ReplayBuffer.open(each)]) for each in (path, path, copy)]
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.long
def test_deadlines_retries_and_dying_clients(rig, monkeypatch):
    with pytest.raises(
        ServiceTimeoutError, match=f"{rig.namespace}/replay_buffer/sample was not found"
    ):
        rig.client(timeout=0.1).sample(1)
    rig.start(LOCKSTEP).advertise().steps(0, 5)
    patient = rig.client(updates_per_step=1)
    patient.sample(1)
    rig.wait_for_steps(5)
    rig.process.send_signal(signal.SIGSTOP)
    with pytest.raises(ServiceTimeoutError, match="did not answer"):
        rig.caller.status(0.2)
    # The call is repeated while the server is frozen, as if its reply were lost.
    monkeypatch.setattr(caller, "_FIRST_RETRY_S", 0.02)
    os.kill(rig.server_pid, signal.SIGSTOP)
    rig.process.send_signal(signal.SIGCONT)
    (thaw := threading.Timer(0.5, os.kill, [rig.server_pid, signal.SIGCONT])).start()
    assert len(patient.sample(1)["id"]) == 1
    thaw.join()
    assert len(patient.sample_many(1, 9)) == 3  # of five, so each call was charged once
    code = """if True:
        import sys, replay_buffer_ros
        client = replay_buffer_ros.ReplayClient(server=sys.argv[1], local=False, timeout=60)
        while True:
            client.sample(200_000)
            print(flush=True)"""
    with python_process(code, f"{rig.namespace}/replay_buffer", stdout=subprocess.PIPE) as dying:
        assert dying.stdout.readline() == "\n"
        dying.kill()
    rig.steps(5, 8, reset=False)
    rig.wait_for_steps(8)
    rig.stop()


@pytest.mark.long
def test_no_request_stops_the_node_or_reaches_other_files(rig, tmp_path):
    rig.start(LOCKSTEP).advertise().steps(0, 5)
    rig.wait_for_steps(5)
    with pytest.raises(InvalidInputError, match="over the limit of 268,435,456"):
        rig.client(frame_stack=100_000).sample(1000)
    chance, statuses = random.Random(0), set()
    values = [
        None,
        -1,
        0,
        2,
        1e99,
        "x",
        "../x",
        [],
        [1, "x"],
        {"a": 1},
        True,
        "live@../..",
        str(tmp_path),
    ]
    keys = [
        "seed",
        "n_step",
        "where",
        "shares",
        "columns",
        "random_crop",
        "hindsight",
        "episodes",
        "relabel",
        "goal",
    ]
    for _ in range(300):
        sampler = {"options": {chance.choice(keys): chance.choice(values) for _ in range(2)}}
        sampler |= chance.choice(
            [{}, {}, {"name": chance.choice(values)}, {"buffers": [chance.choice(values)]}]
        )
        text = json.dumps(sampler)[: chance.choice([None, None, None, 9])]
        size = chance.choice([0, 3, 3, 2**32 - 1])
        statuses.add(rig.call("sample", Sample, sampler=text, batch_size=size).status)
        statuses.add(
            rig.call(
                "update_priorities", UpdatePriorities, sampler=text, ids=[1], priorities=[1.0]
            ).status
        )
    for text in ("", " ", ".", "../x", "a/b", "zarr.json", "a\nb", "é" * 64, "x" * 100_000):
        replies = [rig.call(service, Named, name=text) for service in ("mark", "snapshot")]
        replies.append(rig.call("set_provenance", SetProvenance, key=text, value=text))
        assert [reply.success for reply in replies] == [text in ("", "é" * 64), *["é" in text] * 2]
    assert statuses - {Sample.Response.NOT_READY} == {Sample.Response.OK, Sample.Response.INVALID}
    rig.stop()
    assert {name for name in fingerprint(tmp_path) if "/buffer/" not in name} == {
        str(tmp_path / n) for n in ("log", "config.yaml")
    }


@pytest.mark.long
def test_a_learner_that_has_gone_keeps_no_evicted_chunk_on_the_disk(rig):
    rig.start(LOCKSTEP | {"buffer": {"capacity": 4}, "rare": {"before": 0}}).advertise()
    wide = Float32MultiArray(data=[0.0] * 16_384)  # a chunk for each row

    def publish(steps):
        for step in steps:
            for topic, value in (("action", 0), ("reward", 0), ("state", wide)):
                rig.publish(topic, value)
            if step % 4 == 0:
                rig.wait_for_steps(step)

    publish(range(5))
    for prioritized in (False, True):
        rig.client(prioritized=prioritized, local=False).sample(1)
    publish(range(5, 17))
    wait_for(lambda: not (rig.path / "ring/observation/state/c.8.0").exists(), "the eviction")
    maps = Path(f"/proc/{rig.server_pid}/maps")
    pinned = lambda: re.search(r"/ring/.*\(deleted\)", maps.read_text())  # noqa: E731
    wait_for(lambda: not pinned(), "the node to let go", 20)
