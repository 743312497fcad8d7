"""Both launch files under the real `ros2 launch`. They need a colcon workspace, sourced."""

import importlib.util
import os
import shutil
import signal
import subprocess

import pytest

from replay_buffer_ros import ReplayBuffer

from support.buffers import stored
from support.processes import wait_for
from support.worlds import assert_obeys_the_cliff

# With REQUIRE_ROS2_LAUNCH set, a missing `ros2` fails instead.
pytestmark = pytest.mark.skipif(
    not (
        os.environ.get("REQUIRE_ROS2_LAUNCH")
        or (importlib.util.find_spec("launch_ros") and shutil.which("ros2"))
    ),
    reason="ros2 launch is not installed, and PyPI does not have it",
)
LAUNCH = ["ros2", "launch", "replay_buffer_ros"]


def launch(*arguments):
    return subprocess.run([*LAUNCH, *arguments], capture_output=True, text=True, timeout=200)


def test_the_sim_ends_by_itself_with_every_step_stored(tmp_path):
    path = tmp_path / "my $(robot): données"
    result = launch("sim.launch.py", f"path:={path}", "steps:=500", "rate:=0")
    assert result.returncode == 0, result.stdout
    rows = stored(ReplayBuffer.open(path))
    assert len(rows["id"]) == 500
    assert_obeys_the_cliff(
        *(rows[n] for n in ("state", "action", "reward", "next_state", "terminated", "collision"))
    )


@pytest.mark.parametrize(
    ("file", "argument"),
    [("sim", "world:=moon"), ("sim", "config:=missing.yaml"), ("record", "config:=missing.yaml")],
)
def test_a_failing_node_fails_the_launch(path, file, argument):
    result = launch(f"{file}.launch.py", f"path:={path}", argument)
    assert result.returncode != 0
    assert argument.partition(":=")[2] in result.stdout


def test_record_runs_until_ctrl_c(path):
    from support.ros import Rig

    rig = Rig(path.parent)
    (config := path.parent / "robot.yaml").write_text("step: {rate: null}")
    arguments = [f"path:={path}", f"config:={config}", f"namespace:={rig.namespace}"]
    with subprocess.Popen(
        [*LAUNCH, "record.launch.py", *arguments], start_new_session=True
    ) as process:
        try:
            rig.advertise().steps(0, 20)
            wait_for(lambda: rig.status()["steps"], "a step")
        finally:
            os.killpg(process.pid, signal.SIGINT)
            rig.close()
        assert process.wait(60) == 0
    assert rig.rows()["reward"] == list(range(1, 21))
