"""Kill a writer at random instants and check what it leaves.

The full count: python test/support/kills.py 1000
"""

import mmap
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.store import committer

from support.buffers import add_step, create, seen, states, stored

CAPACITY, BEFORE, AFTER, EVENT_EVERY = 40, 4, 2, 97
KILLS_PER_BUFFER = 20


def write_until_killed(path, acknowledged, first):
    committer.PERIOD_S = 0.002  # so that most kills land in a commit, a copy or a deletion
    committer.CHECKPOINT_S = 0.02
    buffer = ReplayBuffer.open(path, "a")
    buffer.start_episode(seen(buffer, first))
    for state in range(first + 1, first + 100_000):
        add_step(buffer, state, events=["bump"] * (state % EVENT_EVERY == 0))
        acknowledged[0] = state
        if state == first + 20:
            threading.Thread(target=buffer.snapshot, args=[f"at-{state}"]).start()
        if state % 7 == 0:
            buffer.label(buffer.view().episodes - 1, state=state)
            acknowledged[1] = state
        time.sleep(0)


def kill_once(path, first, chance):
    """Return the last states whose `add` and whose `label` returned."""
    acknowledged = np.frombuffer(mmap.mmap(-1, 16), np.int64)
    if (child := os.fork()) == 0:
        try:
            write_until_killed(path, acknowledged, first)
        finally:
            os._exit(1)
    while chance.random() < 0.999 and not acknowledged[0]:  # sometimes during start-up
        time.sleep(0.0001)
    time.sleep(chance.uniform(0, 0.08))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL, "the writer failed by itself"
    return acknowledged.tolist()


def check(path, runs, labelled):
    """`runs` lists each run's states. Its last one is added here, once we see that it survived."""
    buffer = ReplayBuffer.open(path)
    kept, latest = states(buffer), runs[-1]
    if latest.stop in kept:  # written, but killed before `add` returned
        runs[-1] = range(latest.start, latest.stop + 1)
    history = [state for run in runs for state in run]
    expected = set(history[-CAPACITY:])
    for run in runs:
        for event in (state for state in run if state % EVENT_EVERY == 0):
            expected |= {s for s in range(event - BEFORE, event + AFTER + 1) if s in run}
    assert kept == sorted(expected)
    assert stored(buffer)["truncated"].tolist() == [
        any(run and s == run[-1] for run in runs) for s in kept
    ]
    if labelled:
        assert buffer.episodes()[-1]["labels"]["state"] in (labelled, labelled + 7)
    assert buffer.verify() == []
    for snapshot in buffer.snapshots():
        assert states(ReplayBuffer.open(path, snapshot=snapshot["name"]))[-1] >= int(
            snapshot["name"][3:]
        )
        buffer.delete_snapshot(snapshot["name"])


def run(kills, seed=0):
    chance, steps = random.Random(seed), 0
    for done in range(0, kills, KILLS_PER_BUFFER):
        path, runs = Path(tempfile.mkdtemp()), []
        create(
            path,
            cameras=done % (2 * KILLS_PER_BUFFER) == 0,
            capacity=CAPACITY,
            rare={"before": BEFORE, "after": AFTER},
            chunk_rows=64,
        ).close()
        for number in range(min(KILLS_PER_BUFFER, kills - done)):
            first = (number + 1) * 200_000
            added, labelled = kill_once(path, first, chance)
            runs.append(range(first + 1, max(added, first) + 1))
            check(path, runs, labelled)
        steps += sum(map(len, runs))
        shutil.rmtree(path)
    print(f"{kills} kills, {steps} steps, none lost")


if __name__ == "__main__":
    run(int(sys.argv[1]))
