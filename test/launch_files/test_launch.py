"""Both launch files under the real `ros2 launch`. They need a colcon workspace, sourced."""

import importlib.util
import json
import os
import re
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
    [
        ("sim", "world:=moon"),
        ("sim", "config:=missing.yaml"),
        ("record", "config:=missing.yaml"),
        ("record", "params_file:=missing.yaml"),
        ("record", "use_sim_time:=maybe"),
    ],
)
def test_a_failing_node_fails_the_launch(path, file, argument):
    result = launch(f"{file}.launch.py", f"path:={path}", argument)
    assert result.returncode != 0
    assert argument.partition(":=")[2] in result.stdout + result.stderr


def test_record_runs_until_ctrl_c(path):
    from support.ros import Rig

    rig = Rig(path.parent)
    (config := path.parent / "robot.yaml").write_text("step: {rate: null}")
    given = {"config": str(config), "path": str(path.parent / "overridden")}
    (params := path.parent / "params.yaml").write_text(
        json.dumps({"/**": {"ros__parameters": given}})
    )
    arguments = [f"path:={path}", f"params_file:={params}", f"namespace:={rig.namespace}"]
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


BRINGUP = """<launch>
  <set_parameter name="use_sim_time" value="true"/>
  <push_ros_namespace namespace="{namespace}"/>
  <include file="$(find-pkg-share replay_buffer_ros)/launch/record.launch.py">
    <arg name="path" value="{directory}/buffer"/>
    <arg name="respawn" value="{respawn}"/>
  </include>
  <arg name="log_level" default="the robot's own"/>
  <log message="level: $(var log_level)"/>
  <executable cmd="sh {directory}/robot.sh" output="screen"/>
</launch>"""


@pytest.mark.parametrize("respawn", [False, True])
def test_a_bringup_passes_on_sim_time_and_outlives_the_recorder(tmp_path, respawn):
    from support.ros import Rig

    rig, log = Rig(tmp_path), tmp_path / "log"
    (tmp_path / "robot.sh").write_text(
        f"until [ -e {tmp_path}/ask ]; do sleep 0.1; done; echo driving"
    )
    text = BRINGUP.format(namespace=rig.namespace, directory=tmp_path, respawn=respawn)
    (bringup := tmp_path / "bringup.launch.xml").write_text(text)
    with (
        log.open("w") as output,
        subprocess.Popen(
            ["ros2", "launch", bringup], stdout=output, stderr=output, start_new_session=True,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
        ) as process,
    ):  # fmt: skip
        try:
            wait_for(lambda: "/clock" in "".join(rig.status()["waiting_for"]), "simulated time")
            started = re.search(
                r"replay_buffer-\d\]: process started with pid \[(\d+)", log.read_text()
            )
            os.kill(int(started[1]), signal.SIGKILL)
            wait_for(lambda: "has died" in log.read_text(), "the recorder's end")
            wait_for(lambda: log.read_text().count("recording to") == 1 + respawn, "the respawn")
            (tmp_path / "ask").touch()
            wait_for(lambda: "] driving" in log.read_text(), log.read_text)
        finally:
            os.killpg(process.pid, signal.SIGINT)
            rig.close()
    assert "level: the robot's own" in log.read_text()
