"""Bytes written to the disk by a small robot at 10 Hz, and by saving priorities."""

import os
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import heading, row
from replay_buffer_ros import ReplayBuffer, Sampler

SECONDS = 125  # two checkpoints


def written(directory):
    """By this process, and to the whole device, which includes the file system's journal."""
    own = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    device = os.stat(directory).st_dev
    sectors = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text()
    return np.array([int(own["write_bytes"]), 512 * int(sectors.split()[6])])


def robot(directory, floats):
    spec, random = {"state": ("float32", (floats,))}, np.random.default_rng(0)
    with ReplayBuffer.create(directory / f"robot{floats}", spec, ("float32", (2,))) as buffer:
        states = random.random((10 * SECONDS + 20, floats), np.float32)
        for number, state in enumerate(states):
            if number == 20:
                os.sync()
                before = written(directory)
            if number % 200 == 0:
                buffer.start_episode({"state": state})
            buffer.add(state[:2], 1.0, {"state": state})
            time.sleep(0.1)
        own, device = (written(directory) - before) / SECONDS * 86_400 / 1e9
    row(f"{floats} floats at 10 Hz, GB a day", f"{own:.2f}", f"{device:.2f} on the device")


def priorities(directory):
    count, spec = 1_000_000, ("float32", ())
    with ReplayBuffer.create(directory / "priorities", {"x": spec}, spec) as buffer:
        buffer.add_episode({"x": np.zeros(count + 1)}, np.zeros(count), np.zeros(count))
    sampler = Sampler(ReplayBuffer.open(buffer.path), name="learner", prioritized=True)
    for changed in (1, 100, 10_000):  # the first save writes them all
        sampler.update_priorities(sampler.sample(changed)["id"], np.full(changed, 2.0))
        before, start = written(directory), time.perf_counter()
        sampler.close()
        seconds, own = time.perf_counter() - start, (written(directory) - before)[0]
        what = f"{changed:,} changed priorities of" if changed > 1 else "all of"
        row(f"Saving {what} a million", f"{own / 1e3:,.0f} kB", f"{1e3 * seconds:.0f} ms")


def run(directory):
    heading("Writes", "By the process", "")
    priorities(directory)
    for floats in (16, 362):
        robot(directory, floats)
