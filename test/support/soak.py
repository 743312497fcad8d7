"""Run the three nodes for long, killing the buffer node and the learner at random.

The kills stop part of the way, because only a process that lives long can show a leak.

python test/support/soak.py 1000000
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.nodes.demo.supervisor import local_environment
from replay_buffer_ros.nodes.graph import simulation

from support.buffers import stored
from support.processes import COMMAND, resources, server_of
from support.worlds import assert_obeys_the_cliff

MEAN_SECONDS_BETWEEN_KILLS = 15
SHARE_WITH_KILLS = 0.6
ALLOWED_GROWTH = {"MB": 5, "descriptors": 1, "threads": 0}
COLUMNS = ("state", "action", "reward", "next_state", "terminated", "collision")


def checked_rows(buffer):
    rows = stored(buffer)
    assert_obeys_the_cliff(*(rows[name] for name in COLUMNS))
    return rows


def assert_flat(name, samples):
    """Compare the last fifth of the calm with its second, by when a new process has warmed up."""
    fifth = len(samples) // 5
    early, late = (
        {key: statistics.median(each[key] for each in part) for key in ALLOWED_GROWTH}
        for part in (samples[fifth : 2 * fifth], samples[-fifth:])
    )
    print(f"{name}: {early} -> {late}")
    assert all(late[key] - early[key] <= most for key, most in ALLOWED_GROWTH.items()), name


def soak(steps, directory, chance):
    path, namespace = directory / "buffer", f"__ns:=/soak_{uuid.uuid4().hex[:8]}"
    specs = {spec.name: spec for spec in simulation("cliff", steps, 0, "", str(path))}
    log = (directory / "log").open("w")

    def start(name):
        command = [*COMMAND, *specs[name].arguments, "--ros-args", "-r", namespace]
        return subprocess.Popen(command, env=local_environment(), stdout=log, stderr=log)

    nodes = {name: start(name) for name in specs}
    usage = {name: [] for name in (*specs, "server")}
    kills, collisions = dict.fromkeys(specs, 0), set()
    try:
        while nodes["gridworld"].poll() is None:
            time.sleep(1)
            assert nodes["learner"].poll() is nodes["replay_buffer"].poll() is None, "a node died"
            if not (path / "zarr.json").exists():
                continue
            with ReplayBuffer.open(path) as buffer:
                if buffer.recorded_at_open > SHARE_WITH_KILLS * steps:
                    for name, node in nodes.items():
                        usage[name] += filter(None, [resources(node.pid)])
                    usage["server"] += filter(
                        None, [resources(server_of(nodes["replay_buffer"].pid))]
                    )
                    continue
                if chance.random() > 1 / MEAN_SECONDS_BETWEEN_KILLS:
                    continue
                rows = checked_rows(buffer)
                collisions |= set(rows["id"][rows["collision"]].tolist())
                nodes[name := chance.choice(["learner", "replay_buffer"])].kill()
                nodes[name].wait()
                nodes[name] = start(name)
                kills[name] += 1
    finally:
        for node in nodes.values():
            node.terminate()
            node.wait()
    assert nodes["gridworld"].returncode == 0
    rows = checked_rows(buffer := ReplayBuffer.open(path))
    assert collisions <= set(rows["id"].tolist())
    assert buffer.verify() == []
    info = buffer.info()
    print(
        f"{info['recorded_transitions']} of {steps} steps recorded, {info['incidents']} incidents"
    )
    print(f"kills: {kills}; dropped: {info['dropped_steps']}")
    for name, samples in usage.items():
        assert_flat(name, samples)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            soak(int(float(sys.argv[1])), Path(scratch), random.Random(0))
        except AssertionError:
            print(*Path(scratch, "log").read_text().splitlines()[-60:], sep="\n")
            raise
