"""Each export and the report through the command line, on small and large buffers."""

import subprocess
import sys
from functools import partial

import numpy as np

from benchmarks.timing import duration, heading, row, seconds
from benchmarks.workloads import Workload
from replay_buffer_ros import Camera, ReplayBuffer

COMMANDS = {
    "Parquet": ["export"],
    "LeRobot": ["export", "--format=lerobot", "--fps=10"],
    "LeRobot, lossless": ["export", "--format=lerobot", "--fps=10", "--frames=lossless"],
    "MCAP": ["export", "--format=mcap"],
    "diffusion_policy": ["export", "--format=diffusion-policy"],
    "Report of an episode": ["report", "--episodes=0"],
}


def cameras(path):
    """A textured scene that pans, seen by two cameras."""
    coarse = np.random.default_rng(0).integers(256, size=(60, 200, 3), dtype=np.uint8)
    scene, spec = coarse.repeat(8, 0).repeat(8, 1), ("float32", (7,))
    columns = {"state": spec} | dict.fromkeys("ab", Camera((480, 640, 3), "jpeg"))
    with ReplayBuffer.create(path, columns, spec, capacity=1000) as buffer:
        for first in range(0, 500, 100):
            frames = np.array([scene[:, at : at + 640] for at in range(first, first + 101)])
            observation = {"state": np.zeros((101, 7)), "a": frames, "b": frames}
            buffer.add_episode(observation, np.zeros((100, 7)), np.zeros(100))


def run(directory):
    state = {"state": ("float32", (30,))}
    Workload(state, 100, episode_length=50).fill(directory / "0").close()
    Workload(state, 100_000, episode_length=200).fill(directory / "1").close()
    cameras(directory / "2")
    heading("Command", "100 vectors", "100,000 vectors", "500 steps of two VGA JPEG cameras")
    for at, (name, (command, *options)) in enumerate(COMMANDS.items()):
        calls = (
            [command, directory / str(n), *options, "--out", directory / f"out-{at}-{n}"]
            for n in range(3)
        )
        launch = partial(subprocess.run, check=True, capture_output=True)
        program = [sys.executable, "-m", "replay_buffer_ros"]
        row(name, *(duration(seconds(partial(launch, program + each))) for each in calls))
