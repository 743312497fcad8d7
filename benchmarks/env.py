"""What `RobotEnv.step` adds to its period, and how steady that is, with the recorder running."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import duration, heading, row
from replay_buffer_ros import RobotEnv

STEPS, RATE = 1500, 50
CONFIG = {
    "step": {"by": "env", "rate": RATE},
    "observation": {"state": {"topic": "state", "max_age": 1}},
    "action": {"topic": "cmd", "fields": ["linear.x", "angular.z"], "bounds": [-1, 1]},
    "reward": {"expression": "next.state[2]"},
}
ROBOT = """if True:
    import sys
    from support.robot import running
    with running("/", hz=100):
        sys.stdin.read()"""


def run(directory):
    (config := directory / "env.yaml").write_text(json.dumps(CONFIG))
    record = [sys.executable, "-m", "replay_buffer_ros", "record", "--config", config]
    tests = Path(__file__).parents[1] / "test"
    with (
        subprocess.Popen(
            [*record, "--path", directory / "buffer"], stderr=subprocess.DEVNULL
        ) as node,
        subprocess.Popen([sys.executable, "-c", ROBOT], stdin=subprocess.PIPE, cwd=tests),
    ):
        try:
            with RobotEnv(config) as env:
                env.reset()
                times = []
                for _ in range(STEPS + 250):  # the recorder is still starting at first
                    before, due = time.thread_time(), env._due
                    env.step([0.5, 0])
                    times.append((time.time_ns(), due, 1e9 * (time.thread_time() - before)))
        finally:
            node.terminate()
    returned, due, working = np.array(times[-STEPS:]).T / 1e9
    heading(f"`step` at {RATE} Hz", "Median", "99th percentile")
    for what, values in (
        ("Its return, after the period's end", returned - due),
        ("Its processor time, in all", working),
        ("Error of the period", abs(np.diff(returned) - 1 / RATE)),
    ):
        row(what, *map(duration, np.quantile(values, (0.5, 0.99))))
