import io
import json
from collections import defaultdict

import numpy as np
import pytest
from mcap.reader import make_reader
from PIL import Image
from rclpy.serialization import deserialize_message

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.export.mcap import export_mcap
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.nodes.recorder.listener import message_type

from support.buffers import add_steps


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.mcap"


def read(path):
    """By topic, the times and the messages as ROS itself decodes them."""
    times, messages, last = defaultdict(list), defaultdict(list), 0
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages(log_time_order=False):
            assert last <= (last := message.log_time)
            name = channel.topic.removeprefix("/replay/")
            assert name != channel.topic
            times[name].append(message.log_time / 1e9)
            messages[name].append(deserialize_message(message.data, message_type(schema.name)))
    return times, messages


def test_an_episode_becomes_ordinary_messages(arm_buffer, export, out):
    export(arm_buffer, "--out", out, "--format", "mcap", "--episodes", 1)
    (times, messages), states = read(out), range(20, 40)
    joints = messages["observation/state"]
    assert [(each.name, list(each.position)) for each in joints] == [
        (["elbow", "wrist"], [n, -n]) for n in states
    ]
    assert times["observation/state"] == pytest.approx(220 + np.arange(20) / 10)
    assert times["action/part0"] == times["observation/state"][:-1]
    assert [list(each.data) for each in messages["action/part0"]] == [
        [n / 4, 1] for n in states[:-1]
    ]
    assert messages["action/part0"][0].layout.dim[0].label == "linear.x,angular.z"
    assert [each.data for each in messages["action/part1"]] == [n % 2 for n in states[:-1]]
    assert [each.data[0] for each in messages["observation/scan"]] == list(states)
    depth, colour = messages["observation/depth"][3], messages["observation/colour/compressed"][3]
    assert (depth.encoding, depth.height, depth.step) == ("16UC1", 32, 96)
    assert set(np.frombuffer(depth.data, "<u2")) == {2300}
    assert Image.open(io.BytesIO(colour.data)).getpixel((0, 0)) == pytest.approx(
        (115, 40, 200), abs=3
    )
    assert [each.data for each in messages["truncated"]] == [False] * 18 + [True]
    assert json.loads(messages["episode"][0].data)["episode"] == 1


def test_incidents_follow_one_another_however_far_apart_they_were(make, out):
    buffer = make(rare={"before": 1, "after": 0})
    hits = np.arange(1, 101) % 50 == 0
    for start in (5000, 10):  # the clock is set back
        stamps = (start + np.arange(101) * 2) * 10**9
        buffer.add_episode(
            {"x": range(101)}, [0] * 100, range(100), events={"hit-1": hits}, stamps_ns=stamps
        )
    export_mcap(buffer, out, Selection(events=["hit-1"]))
    times, messages = read(out)
    assert [each.data for each in messages["observation/x"]] == [48, 49, 50, 98, 99, 100] * 2
    assert np.diff(times["observation/x"]).tolist() == [2, 2, 1] * 3 + [2, 2]
    assert [each.data for each in messages["event/hit_1"]] == [False, True] * 4
    assert [each.data for each in messages["reward"]] == [48, 49, 98, 99] * 2
    assert messages["stamp_ns"][-1].data == 210 * 10**9


def test_poses_and_clouds_keep_their_frames(path, out):
    observation = {"hand": ("float32", (7,)), "3d": ("float32", (2, 3))}
    found = {
        "observation/hand": [{"shape": [7], "kind": "pose", "frame": "base"}],
        "observation/3d": [{"shape": [2, 3], "kind": "cloud", "frame": "lidar"}],
    }
    definitions = {"observation": {name: [{"fields": []}] for name in observation}, "found": found}
    with ReplayBuffer.create(path, observation, ("bool", (2,)), definitions=definitions) as buffer:
        values = {"hand": [[1, 2, 3, 0, 0, 0, 1]] * 2, "3d": np.arange(12).reshape(2, 2, 3)}
        buffer.add_episode(values, [[True, False]], [0])
        export_mcap(buffer, out)
    messages = read(out)[1]
    hand, cloud = messages["observation/hand"][0], messages["observation/n3d"][1]
    assert (hand.header.frame_id, hand.pose.position.z, hand.pose.orientation.w) == ("base", 3, 1)
    assert (cloud.header.frame_id, cloud.width) == ("lidar", 2)
    assert np.frombuffer(cloud.data, "f4").tolist() == [6, 7, 8, 9, 10, 11]
    assert list(messages["action"][0].data) == [1, 0]


def test_a_split_is_refused(make, export, out):
    add_steps(buffer := make(), 0, 3)
    options = ("--out", out, "--format", "mcap", "--validation", 0.5)
    assert "no --validation" in export(buffer.path, *options, fails=True)
