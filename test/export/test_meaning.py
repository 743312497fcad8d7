"""What the recorder notes of its columns reaches the exports, and keeps unlike buffers apart."""

import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from mcap.reader import make_reader
from PIL import Image

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.lerobot import export_lerobot
from replay_buffer_ros.export.mcap import export_mcap
from replay_buffer_ros.export.parquet import export_parquet
from replay_buffer_ros.export.selection import Selection

from support.buffers import add_steps
from support.messages import TYPES, Bench, build, raw_image, stream

PLANE = np.ones((8, 8))
SENT = {
    "q": build("sensor_msgs/JointState", name=["b", "a"], position=[2, 1]),
    "scan": build("sensor_msgs/LaserScan", ranges=[1, 2], range_max=9.0),
    "mono": raw_image((PLANE * 0x2A00).astype("u2"), "mono16", header={"frame_id": "eye"}),
    "mm": raw_image((PLANE * 1000).astype("u2"), "16UC1"),
    "m": raw_image(PLANE.astype("f4"), "32FC1"),
}


def record(path, **observation):
    config = {"observation": observation, "action": {"next": next(iter(observation))}}
    bench = Bench(path, config)
    topics = set(bench.recorder.topics)
    bench.play(
        [m for t in topics & {*SENT} for m in stream(t, 50, 100, 101, lambda _, t=t: SENT[t])]
    )
    assert bench.rows()
    bench.recorder.destination.close()
    return path


@pytest.mark.parametrize("keys", [{}, {"store": "lossless"}])
def test_cameras_are_what_their_messages_said(path, tmp_path, keys):
    cameras = {name: {"topic": name, **keys} for name in ("mono", "mm", "m")}
    wide = {"topic": "mm", "dtype": "float32", **keys}
    record(path, q="q", both=["q", "scan"], wide=wide, **cameras)
    export_lerobot(path, out := tmp_path / "set", frames="lossless")
    row = pq.read_table(out / "data").to_pylist()[0]
    files = {name: row[f"observation.images.{name}"]["bytes"] for name in (*cameras, "wide")}
    greys = {name: Image.open(io.BytesIO(file)).getpixel((0, 0))[0] for name, file in files.items()}
    assert greys == {"mono": 0x2A, "mm": 128, "m": 128, "wide": 128}
    features = json.loads((out / "meta/info.json").read_text())["features"]
    assert features["action"]["names"] == ["a.position", "b.position"]
    assert features["observation.both"]["names"] == ["a.position", "b.position", "2", "3"]

    export_mcap(path, tmp_path / "out.mcap")
    with (tmp_path / "out.mcap").open("rb") as file:
        last = {
            channel.topic.rpartition("/")[2]: TYPES.deserialize_cdr(message.data, schema.name)
            for schema, channel, message in make_reader(file).iter_messages()
        }
    assert [last[name].encoding for name in cameras] == ["mono16", "16UC1", "32FC1"]
    assert last["mono"].header.frame_id == "eye"
    assert last["action"].name == last["part0"].name == ["a", "b"]


def test_joints_in_another_order_are_never_mixed(tmp_path):
    paths = [
        record(tmp_path / order, q={"topic": "q", "joints": list(order)}) for order in ("ab", "ba")
    ]
    paths.insert(0, tmp_path / "plain")
    with ReplayBuffer.create(paths[0], {"q": ("f8", (2,))}, ("f8", (2,)), reward=False) as unnamed:
        unnamed.add_episode({"q": np.zeros((2, 2))}, np.zeros((1, 2)), None)
    with pytest.raises(InvalidInputError, match="list `joints` or `fields` alike"):
        export_parquet(paths, tmp_path / "out")
    with pytest.raises(InvalidInputError, match="list `joints` or `fields` alike"):
        Sampler([ReplayBuffer.open(each) for each in paths])


def test_appending_by_label_is_refused(make, tmp_path):
    add_steps(buffer := make(), 0, 3)
    buffer.label(0, success=True)
    with pytest.raises(InvalidInputError, match="get the label 'success' later"):
        export_parquet(buffer, tmp_path / "out", Selection(where={"success": True}), append=True)
