"""A long run with frames, labels, a mirror and kills, which accounts for every step not stored.

python test/support/accounted_soak.py 1e6
"""

import io
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))

from sensor_msgs.msg import CompressedImage

from replay_buffer_ros import ReplayBuffer

from support.processes import COMMAND, resources, wait_for
from support.ros import DEFAULT_TOPICS, Rig, prepare_for_cameras

EPISODE, RING, AHEAD = 500, 100_000, 1500
CONFIG = {
    "step": {"rate": None, "trigger": "state", "outcome": "before_state"},
    "observation": {"state": "state", "camera": "camera"},
    "action": "action",
    "reward": "reward",
    "events": {"collision": "collision"},
    "episode": {"terminated": "terminated"},
    "buffer": {"capacity": RING},
}
Image.new("RGB", (32, 32), "red").save(_file := io.BytesIO(), "JPEG")


def frame(number):
    """A JPEG whose comment is the number."""
    return _file.getvalue()[:2] + b"\xff\xfe\0\x0b%09d" % number + _file.getvalue()[2:]


def collides(number):
    return number % 9973 == 0


def episode(rig, first):
    """Steps `first` + 1 on, each with its number in every message."""
    for number in range(first, first + EPISODE + 1):
        if number > first:
            for topic in ("action", "reward"):
                rig.publish(topic, number)
            rig.publish("collision", collides(number))
            rig.publish("terminated", number == first + EPISODE)
        rig.publish("camera", CompressedImage(format="jpeg", data=frame(number)))
        rig.publish("state", number)


def checked_numbers(path):
    view, found = ReplayBuffer.open(path).view(), []
    for rows in view.transitions(view.kept, 50_000):
        numbers = view.read("reward", rows).astype(np.int64)
        assert (view.read("action", rows)[:, 0] == numbers).all()
        assert ((view.events(rows) != 0) == collides(numbers)).all()
        for back in (0, 1):
            assert (view.read("observation/state", rows - back)[:, 0] == numbers - back).all()
            frames = view.frames("observation/camera", rows - back)
            assert list(map(bytes, frames)) == list(map(frame, numbers - back))
        found.append(numbers)
    return np.concatenate(found)


def soak(rig, steps, chance):
    rig.start(CONFIG).advertise(DEFAULT_TOPICS | {"camera": CompressedImage})
    command = [*COMMAND, "mirror", "--server", f"{rig.namespace}/replay_buffer", "--capacity"]
    command += [str(steps), "--path", mirror := rig.directory / "mirror"]
    follower = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    kills, labelled, sent, mirror_kills, dropped = [], {}, 0, 0, Counter()
    try:
        for first in range(0, steps, EPISODE):
            episode(rig, first)
            sent += EPISODE
            deadline = time.monotonic() + 30
            while sent - (now := rig.status())["steps"] - sum(now["dropped"].values()) > AHEAD:
                assert time.monotonic() < deadline, now
                time.sleep(0.02)
            if first % 10_000 == 5000:
                with ReplayBuffer.open(rig.path) as buffer:
                    buffer.label(take := buffer.view().episodes - 1, seen=first)
                    labelled[take] = first
            if first % 100_000 == 50_000:
                print(f"{first:,}:", resources(rig.process.pid), now["dropped"], flush=True)
            if 0 < first < 0.6 * steps and chance.random() < 0.005:
                done = now["steps"] + sum(now["dropped"].values())
                dropped += now["dropped"]
                rig.process.kill()
                rig.process.wait()
                rig.start(CONFIG).wait_until_heard()
                kills.append((done - sent + first + EPISODE, first + EPISODE))
                sent = 0
            if chance.random() < 0.01:
                follower.kill()
                follower.wait()
                follower = subprocess.Popen(command, stdout=subprocess.DEVNULL)
                mirror_kills += 1
        wait_for(lambda: not rig.status()["steps_per_second"], "the last step")
        dropped += rig.status()["dropped"]
    finally:
        follower.terminate()
        follower.wait()
    subprocess.run([*command, "--once"], check=True)
    rig.stop()

    source, copy = ReplayBuffer.open(rig.path), ReplayBuffer.open(mirror)
    stored, kept = checked_numbers(mirror), checked_numbers(rig.path)
    assert (np.diff(stored) > 0).all()
    assert len(stored) == source.info()["recorded_transitions"]
    assert np.isin(stored[collides(stored)], kept).all()
    assert source.verify() == copy.verify() == []
    assert {take: each["seen"] for take, each in copy.view().takes.labels.items()} == labelled
    missing = np.setdiff1d(np.arange(1, steps + 1), stored)
    in_flight = sum(((missing > low) & (missing <= high)).sum() for low, high in kills)
    print(f"{len(stored):,} of {steps:,} steps are stored and right; {len(labelled)} labels")
    print(
        f"{in_flight:,} were in flight at {len(kills)} kills; dropped and counted: {dict(dropped)}"
    )
    print(f"the mirror was killed {mirror_kills} times; not accounted for:", end=" ")
    print(unexplained := max(len(missing) - in_flight - sum(dropped.values()), 0))
    assert not unexplained, missing


if __name__ == "__main__":
    prepare_for_cameras()
    with tempfile.TemporaryDirectory() as scratch, closing(Rig(Path(scratch))) as rig:
        soak(rig, int(float(sys.argv[1])), random.Random(1))
