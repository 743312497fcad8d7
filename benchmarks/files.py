"""Parquet export and bag import, against the libraries that do their bulk work."""

import shutil
from functools import partial

import numpy as np
import pyarrow.parquet as pq
from rosbags import rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from benchmarks.timing import compare, heading
from benchmarks.workloads import PIXELS, VECTOR, Workload
from replay_buffer_ros.bags.importer import import_bags
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.export.parquet import export_parquet

TYPES = get_typestore(Stores.ROS2_JAZZY)


def run(directory):
    heading("Operation", "Ours", "Others (their time ÷ ours)")
    parquet("Parquet, 300,000 vectors", Workload(VECTOR.observation, 300_000), directory / "vector")
    parquet("Parquet, 3,000 images", Workload(PIXELS.observation, 3000), directory / "pixels")
    robot = {"/joints": 500, "/scan": 10, "/cmd": 20}
    bag("Import, 2 minutes of joints at 500 Hz and a scan", robot, 120, directory / "arm")
    bag(
        "Import, 20 minutes of the same at 10 Hz",
        dict.fromkeys(robot, 10),
        1200,
        directory / "slow",
    )
    bag(
        "Import, 20 s of 640×480 at 30 Hz, resized", {"/cam": 30, "/cmd": 20}, 20, directory / "cam"
    )
    many_bags("Import, 20 bags of a minute at 500 Hz", robot, 60, directory / "many")


def parquet(label, workload, directory):
    with workload.fill(directory / "buffer") as buffer:
        ours = partial(export_parquet, buffer, directory / "ours.parquet", overwrite=True)
        ours()
        table = pq.read_table(directory / "ours.parquet")
        bare = partial(pq.write_table, table, directory / "bare.parquet", compression="zstd")
        compare(label, {"ours": ours, "pyarrow from memory": bare}, rounds=3)


def messages():
    def make(name, *values):
        return TYPES.types[name.replace("/", "/msg/")](*values)

    header = make("std_msgs/Header", make("builtin_interfaces/Time", 0, 0), "base")
    random, still = np.random.default_rng(0), make("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    ranges, pixels = random.random(360, np.float32), random.integers(256, size=921_600, dtype="u1")
    return {
        "/joints": make("sensor_msgs/JointState", header, list("abcdefg"), *random.random((3, 7))),
        "/scan": make("sensor_msgs/LaserScan", header, *[0.1] * 6, 3.5, ranges, ranges),
        "/cam": make("sensor_msgs/Image", header, 480, 640, "rgb8", 0, 1920, pixels),
        "/cmd": make("geometry_msgs/Twist", still, still),
    }


def write_bag(path, rates, seconds, start=1):
    """Return its config."""
    by_topic = messages()
    with rosbag2.Writer(path, version=8) as writer:
        for topic, rate in rates.items():
            kind = by_topic[topic].__msgtype__
            connection = writer.add_connection(topic, kind, typestore=TYPES)
            data = TYPES.serialize_cdr(by_topic[topic], kind)
            for number in range(seconds * rate):
                writer.write(
                    connection, start * 10**9 + number * 10**9 // rate + (topic == "/cmd"), data
                )
    observation = {topic[1:]: {"topic": topic} for topic in rates if topic != "/cmd"}
    observation.get("cam", {})["resize"] = [84, 84]
    return Config.model_validate({"observation": observation, "action": "/cmd"})


def bag(label, rates, seconds, directory):
    directory.mkdir()
    config = write_bag(path := directory / "bag", rates, seconds)

    def ours():
        shutil.rmtree(directory / "buffer", ignore_errors=True)
        [result] = import_bags([path], config, directory / "buffer", warn=print)
        assert result.steps >= 10 * seconds - 2

    def bare():
        with AnyReader([path]) as reader:
            for connection, _, data in reader.messages():
                reader.deserialize(data, connection.msgtype)

    compare(label, {"ours": ours, "rosbags loop": bare}, rounds=3)


def many_bags(label, rates, seconds, directory):
    directory.mkdir()
    paths = [directory / f"bag{n}" for n in range(20)]
    for n, path in enumerate(paths):
        config = write_bag(path, rates, seconds, 1 + 2 * seconds * n)

    def imported(groups):
        shutil.rmtree(directory / "buffer", ignore_errors=True)
        for group in groups:
            assert all(
                r.steps for r in import_bags(group, config, directory / "buffer", warn=print)
            )

    ways = {"ours": [paths], "one by one": [[path] for path in paths]}
    compare(label, {name: partial(imported, groups) for name, groups in ways.items()}, rounds=3)
