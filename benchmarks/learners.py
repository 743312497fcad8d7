"""Vectors of shapes drawn at random, sampled as a learner does: beside a writing process."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import cpprb
import numpy as np
import tianshou.data

from benchmarks import peers
from benchmarks.timing import duration, heading, medians, row
from benchmarks.workloads import Workload
from replay_buffer_ros import ReplayBuffer, Sampler

SHAPES = 5
WRITER = """if True:
    import logging, select, sys
    import numpy as np
    from replay_buffer_ros import ReplayBuffer
    logging.disable()
    with ReplayBuffer.open(sys.argv[1], "a") as buffer:
        state = {"state": np.zeros(buffer.schema.observation["state"].shape)}
        buffer.start_episode(state)
        print(flush=True)
        while not select.select([sys.stdin], [], [], 0.1)[0]:
            buffer.add(np.zeros(buffer.schema.action.shape), 0, state)"""


@contextmanager
def beside_a_writer(path):
    """Yield the buffer, opened for reading, while another process adds ten steps a second."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes) as writer:
        writer.stdout.readline()
        with ReplayBuffer.open(path) as buffer:
            yield buffer


def run(directory):
    seed = int(os.environ.get("SEED") or np.random.default_rng().integers(1000))
    print(f"SEED={seed}\n")
    random = np.random.default_rng(seed)
    heading("Floats, actions, rows", "Uniform, 256", "Uniform, 32", "Prioritised", "3-step")
    for number in range(SHAPES):
        width, actions, thousands = np.exp(random.uniform(*np.log([(8, 2, 50), (200, 20, 1000)])))
        state = {"state": ("float32", (int(width),))}
        workload = Workload(state, 1000 * int(thousands), int(actions))
        workload.fill(path := directory / str(number)).close()
        with beside_a_writer(path) as buffer:
            cells = map(against_the_fastest, contenders(workload, buffer))
            row(f"{int(width)}, {int(actions)}, {workload.capacity:,}", *cells)


def contenders(workload, buffer):
    stores = {
        "ours": Sampler(buffer),
        "cpprb": peers.cpprb_buffer(workload),
        "Tianshou": peers.tianshou_buffer(workload),
    }
    for size in (256, 32):
        yield {name: partial(store.sample, size) for name, store in stores.items()}

    errors, ours = np.random.default_rng(0).random(256), Sampler(buffer, prioritized=True)
    by_cpprb = peers.cpprb_buffer(workload, cpprb.PrioritizedReplayBuffer, alpha=0.6)
    by_tianshou = peers.tianshou_buffer(
        workload, tianshou.data.PrioritizedReplayBuffer, alpha=0.6, beta=0.4
    )
    yield {
        "ours": lambda: ours.update_priorities(ours.sample(256)["id"], errors),
        "cpprb": lambda: by_cpprb.update_priorities(by_cpprb.sample(256, 0.4)["indexes"], errors),
        "Tianshou": lambda: by_tianshou.update_weight(by_tianshou.sample(256)[1], errors),
    }

    folded = {"size": 3, "gamma": 0.99, "rew": "rew", "next": "next_state"}
    stores = {
        "ours": Sampler(buffer, n_step=3),
        "cpprb": peers.cpprb_buffer(workload, Nstep=folded),
    }
    yield {name: partial(store.sample, 256) for name, store in stores.items()}


def against_the_fastest(calls):
    times = medians(calls, 5)
    ours, peer = times.pop("ours"), min(times, key=times.get)
    return f"{duration(ours)} ({times[peer] / ours:.1f}× {peer})"
