import json
import os
import subprocess

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.cli.main import main

from support.messages import build, compressed_image, number, raw_image, write_bag


@pytest.fixture
def export(capsys):
    """Run the command in this process. A failure must be one line, which is returned."""

    def export(*arguments, fails=False):
        code = main(["export", *map(str, arguments)])
        printed = capsys.readouterr()
        assert bool(code) == fails, printed
        assert not fails or printed.err.count("\n") == 1, printed
        return printed.err if fails else printed.out

    return export


@pytest.fixture(scope="session")
def camera_buffer(tmp_path_factory):
    """Episodes of 3, 2 and 4 steps: one times out, one terminates, one does both at once.

    A frame is pure red, except that its top left pixel's green is the state.
    """
    observation = {
        "joints": ("float32", (2,)),
        "cam": ("uint8", (4, 6, 3)),
        "depth": ("uint16", (4, 6)),
        "count": ("int64", ()),
    }
    path, action = tmp_path_factory.mktemp("shared") / "camera", ("float32", (1,))
    with ReplayBuffer.create(path, observation, action, definitions={"rate": 20.0}) as buffer:
        for first, steps, task, end in (
            (10, 3, "pick", {"truncated": True}),
            (20, 2, "place", {"terminated": True}),
            (30, 4, "pick", {"terminated": True, "truncated": True}),
        ):
            states = first + np.arange(steps + 1)
            frames = np.zeros((steps + 1, 4, 6, 3), np.uint8)
            frames[..., 0], frames[:, 0, 0, 1] = 255, states
            buffer.set_provenance(task=task)
            buffer.add_episode(
                {
                    "joints": np.column_stack((states, -states)),
                    "cam": frames,
                    "depth": 1000 * states[:, None, None] + np.arange(24).reshape(4, 6),
                    "count": 2**53 + 1 + states,
                },
                states[:-1] / 4,
                states[:-1],
                events={"collision": states[1:] == 22},
                stamps_ns=1_700_000_000_000_000_001 + states * 50_000_000,
                **end,
            )
        buffer.snapshot("v1")
    with ReplayBuffer.open(path) as buffer:
        yield buffer


ARM = """
observation:
  state: /joints
  colour: /colour
  mono: /mono
  depth: {topic: /depth, store: lossless}
  scan: /scan
action: [{topic: /move, fields: [linear.x, angular.z]}, /grip]
labels: {task: /task}
step: {trigger: state}
"""


@pytest.fixture(scope="session")
def arm_buffer(tmp_path_factory):
    """Two bags of 20 states, numbered from 0 and from 20. Each names its task 0.3 s late."""
    directory = tmp_path_factory.mktemp("arm")
    for first, task in ((0, "pick"), (20, "place")):
        sent = [(6 * first + 100.3, "/task", build("std_msgs/String", data=task))]
        for n in range(first, first + 20):
            plane, time = np.ones((32, 48), np.uint8), 6 * first + 100 + (n - first) / 10
            colour = np.dstack((plane * 5 * n, plane * 40, plane * 200))
            joints = {"name": ["wrist", "elbow"], "position": [-n, n]}
            twist = {"linear": {"x": n / 4}, "angular": {"z": 1.0}}
            sent += [
                (time - 0.002, "/colour", compressed_image(colour, "JPEG", "jpeg")),
                (time - 0.002, "/mono", raw_image(plane * 5 * n, "mono8")),
                (time - 0.002, "/depth", raw_image(plane.astype("u2") * 100 * n, "16UC1")),
                (
                    time - 0.002,
                    "/scan",
                    build("sensor_msgs/LaserScan", ranges=[n, 1, 2], range_max=99.0),
                ),
                (time, "/joints", build("sensor_msgs/JointState", **joints)),
                (time + 0.05, "/move", build("geometry_msgs/Twist", **twist)),
                (time + 0.05, "/grip", number(n % 2)),
            ]
        write_bag(directory / f"bag{first}", sent)
    (directory / "arm.yaml").write_text(ARM)
    bags = [directory / "bag0", directory / "bag20"]
    arguments = ["import", *bags, "--config", directory / "arm.yaml", "--path", directory / "arm"]
    assert main(list(map(str, arguments))) == 0
    return directory / "arm"


@pytest.fixture
def run_in(tmp_path):
    """Run code in the interpreter that an environment variable names, and return its JSON."""

    def run_in(variable, code, *arguments):
        if not (python := os.environ.get(variable)):
            pytest.skip(f"set {variable} to a Python that has the package")
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache"), "PYTHONPATH": ""}
        done = subprocess.run(
            [python, "-c", code, *map(str, arguments)],
            env=os.environ | offline,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run_in
