"""The pages on learning, followed in order against a stand-in robot."""

from contextlib import closing
from functools import partial

import pytest
from geometry_msgs.msg import Twist
from sensor_msgs.msg import CompressedImage, JointState
from std_msgs.msg import Bool
from std_srvs.srv import Trigger

import replay_buffer_ros
from replay_buffer_ros import ReplayClient, RobotEnv

from support.buffers import photo
from support.manual import blocks
from support.robot import running

pytest.importorskip("torch", reason='needs pip install ".[torch]"')
SHORTER = {
    "range(20)": "range(2)",
    '"cuda"': '"cpu"',
    "256": "8",
    "    ...": "    break",
    "update(batch)": 'batch["reward"]',
    "errors.abs())": "errors.abs()); break",
}


def follow(page, number):
    snippet, names = blocks(page, "py")[number], {}
    for old, new in SHORTER.items():
        snippet = snippet.replace(old, new)
    exec(snippet, names)
    return names


def add_the_arm(node):
    """A person is in control, and the mux answers each proposal with their command."""
    kinds = {
        "/joint_states": JointState, "/wrist/image_raw/compressed": CompressedImage,
        "/teleop/active": Bool, "/servo/twist": Twist,
    }  # fmt: skip
    *sensors, servo = (node.create_publisher(kind, name, 10) for name, kind in kinds.items())
    readings = (
        JointState(name=["shoulder", "elbow", "wrist"], position=[1.0, 2.0, 3.0]),
        CompressedImage(format="jpeg", data=photo(1)[0]),
        Bool(data=True),
    )
    (command := Twist()).linear.x = 0.0625
    node.create_timer(0.02, lambda: [*map(lambda p, m: p.publish(m), sensors, readings)])
    node.create_subscription(Twist, "/policy/twist", lambda _: servo.publish(command), 10)
    node.create_service(Trigger, "/arm/reset", lambda *_: Trigger.Response(success=True))


def test_from_demonstrations_to_a_learner_elsewhere(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind, place in (
        (RobotEnv, {"namespace": rig.namespace}),
        (ReplayClient, {"node": rig.node}),
    ):
        monkeypatch.setattr(replay_buffer_ros, kind.__name__, partial(kind, timeout=60, **place))
    (text,) = blocks("docs/learning.md", "yaml")
    (file := tmp_path / "arm.yaml").write_text(text.replace("max_steps: 200", "max_steps: 3"))
    with running(rig.namespace) as robot:
        add_the_arm(robot.node)
        for path, more in (("demos.zarr", ""), ("live.zarr", "serve: {demos: ./demos.zarr}\n")):
            file.write_text(file.read_text() + more)
            if rig.process:
                rig.stop()
            rig.launch("--config", file, "--path", path, "--ros-args")
            follow("docs/learning.md", 0)
    names = follow("docs/learning.md", 1)
    with closing(names["client"]):
        batch = names["batch"]
    assert batch["observation.wrist"].shape == (8, 128, 128, 3)
    assert batch["action"].tolist() == [[0.0625, 0, 0]] * 8
    assert follow("docs/elsewhere.md", 0)["batch"]["observation.joints"].tolist() == [[1, 2, 3]] * 8
