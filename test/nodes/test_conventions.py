"""The buffer node as ROS users expect a node to be: parameters, params files and remapping."""

import json
import os
import signal

import pytest
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.nodes.interfaces import Sample

from support.processes import run_cli


def test_a_shared_params_file_gives_the_config_and_the_path(rig, tmp_path):
    (config := tmp_path / "robot.yaml").write_text("step: {rate: null}\nprovenance: {robot: a}")
    ours = {"config": str(config), "path": str(rig.path), "pth": "x", "max_speed": 2.0}
    nodes = {"/**": {"ros__parameters": ours}, "other": {"ros__parameters": {"path": "wrong"}}}
    (params := tmp_path / "params.yaml").write_text(json.dumps(nodes))
    rig.launch("--ros-args", "--params-file", params).advertise().steps(0, 5)
    rig.wait_for_steps(5)
    assert ReplayBuffer.open(rig.path).provenance["robot"] == "a"
    assert "the parameter 'pth' is not used; did you mean 'path'?" in rig.log
    assert "'max_speed' is not used" in rig.log
    changes = [Parameter("path", value="x"), Parameter("use_sim_time", value=True)]
    reply = rig.call(
        "set_parameters", SetParameters, parameters=[p.to_parameter_msg() for p in changes]
    )
    assert [each.successful for each in reply.results] == [False, False]


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("config:=missing.yaml", "there is no config file"),
        ("path:=12", "the parameter path must be text, not 12"),
        ("use_sim_time:=maybe", "use_sim_time must be true or false, not 'maybe'"),
    ],
)
def test_a_wrong_parameter_is_refused(tmp_path, parameter, message):
    result = run_cli("record", "--ros-args", "-p", parameter, cwd=tmp_path)
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
    assert not any(tmp_path.iterdir())


def test_topics_and_services_are_remapped_once(rig):
    swaps = ["state:=action", "action:=state", "~/sample:=~/draw", "~/draw:=~/wrong"]
    rig.start({"step": {"rate": None}}, *(word for each in swaps for word in ("-r", each)))
    publishers = rig.advertise().publishers
    publishers["state"], publishers["action"] = publishers["action"], publishers["state"]
    rig.steps(0, 5)
    rig.wait_for_steps(5)
    assert rig.rows()["next_state"] == [1, 2, 3, 4, 5]
    assert rig.call("draw", Sample, batch_size=1).status == Sample.Response.OK


def test_a_reply_of_success_is_in_the_commit(rig):
    rig.start({"step": {"rate": None}}).advertise().steps(0, 5)
    rig.wait_for_steps(4)
    assert rig.call("discard_episode").success
    os.kill(rig.process.pid, signal.SIGSTOP)
    end = json.loads((rig.path / "zarr.json").read_text())["attributes"]["journal"]["end"]
    assert b'"kind": "discard"' in (rig.path / "journal/c.0").read_bytes()[:end]
