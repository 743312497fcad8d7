"""Bags as they lie on disks. A state's value is 100 times its episode, plus its time."""

import resource
import shutil
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from mcap.writer import CompressionType, IndexType, Writer
from rosbags import rosbag1
from rosbags.typesys import Stores, get_typestore

from replay_buffer_ros import ReplayBuffer

from support.buffers import stored
from support.messages import build, flag, header, ns, number, stream, write_bag

CONFIG = "observation: {s: /s}\naction: /a\n"


def episode(e, start=1, end=4):
    states = stream("/s", 50, start + 0.001, end, lambda t: number(round(100 * e + t, 6)))
    return sorted(
        states + stream("/a", 50, start + 0.005, end, lambda _: number(e)), key=lambda m: m[0]
    )


def assert_episodes(path, lengths):
    rows = stored(ReplayBuffer.open(path))
    assert (rows["s"] // 100 == rows["action"]).all()
    assert (rows["next_s"] // 100 == rows["action"]).all()
    assert np.bincount(rows["action"][:, 0].astype(int)).tolist() == lengths
    assert len(set(zip(rows["stamp_ns"], rows["action"][:, 0], strict=True))) == sum(lengths)
    return rows


def only_file(messages, directory, storage="SQLITE3"):
    write_bag(directory, messages, storage)
    return next(each for each in directory.iterdir() if each.suffix != ".yaml")


def write_ros1(file, messages):
    types, connections = get_typestore(Stores.ROS1_NOETIC), {}
    with rosbag1.Writer(file) as writer:
        for time, topic, message in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=types
                )
            writer.write(connections[topic], ns(time), struct.pack("<d", message.data))
    return file


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP", "ROS 1"])
def test_a_reset_of_the_clock_ends_an_episode_and_topics_written_in_turn_do_not(
    load, tmp_path, path, storage
):
    resetting = [message for e in range(3) for message in episode(e)]
    for name, messages in (("a", resetting), ("b", sorted(episode(3), key=lambda m: m[1]))):
        if storage == "ROS 1":
            load(write_ros1(tmp_path / f"{name}.bag", messages), config=CONFIG)
        else:
            load(write_bag(tmp_path / name, messages, storage, as_given=True), config=CONFIG)
    assert len(set(assert_episodes(path, [28] * 4)["episode"])) == 4


def test_a_folder_of_episodes_is_so_many_bags_and_a_bad_one_is_skipped(load, tmp_path, path):
    (folder := tmp_path / "episodes").mkdir()
    for e in range(4):
        only_file(episode(e), tmp_path / f"e{e}", "MCAP").rename(folder / f"episode_{e}.mcap")
    write_bag(folder / "later" / "run", episode(4))
    (folder / "episode_1.mcap").write_bytes(b"junk" * 99)
    only_file([m for m in episode(2) if m[1] == "/s"], tmp_path / "mute").rename(
        folder / "mute.db3"
    )
    errors = load(folder, config=CONFIG, fails=True).err
    assert "episode_1.mcap" in errors
    assert "mute.db3 has no messages on /a" in errors
    assert "2 of 6 bags were skipped" in errors
    assert_episodes(path, [28, 0, 28, 28, 28])


@pytest.mark.parametrize(("topic", "since"), [("/s", 3.5), ("/s", 3.85), ("/r", 2), ("/r", 3.8)])
def test_episodes_that_are_nearly_alike_are_both_stored(load, tmp_path, path, topic, since):
    same = [
        *episode(0),
        *stream("/r", 10, 1.05, 4, lambda _: number(1)),
        (3.89, "/terminated", flag(True)),
    ]
    other = [(t, on, number(m.data + 0.5) if on == topic and t > since else m) for t, on, m in same]
    load(
        write_bag(tmp_path / "a", same),
        write_bag(tmp_path / "b", other),
        config=CONFIG + "reward: /r",
    )
    assert len(ReplayBuffer.open(path)) == 56


def test_an_end_that_comes_with_a_later_split_is_not_lost(load, tmp_path, path):
    first = episode(0) + stream("/s", 50, 4.001, 4.3, lambda _: number(4))
    load(write_bag(tmp_path / "a", first), config=CONFIG)
    later = [*stream("/s", 50, 4.301, 5, lambda _: number(4)), (4.6, "/terminated", flag(True))]
    assert (
        "added                  1 steps"
        in load(write_bag(tmp_path / "b", first + later), config=CONFIG).out
    )
    assert stored(ReplayBuffer.open(path))["terminated"].sum() == 1


def test_no_step_is_stored_twice_however_a_bag_is_grown_or_split(load, tmp_path, path):
    (run := tmp_path / "run").mkdir()
    for n in range(3):
        only_file(episode(0, 1 + 3 * n, 4 + 3 * n), tmp_path / f"s{n}").rename(run / f"run_{n}.db3")
        load(run, config=CONFIG)
    load(run / "run_1.db3", write_bag(tmp_path / "whole", episode(0, 1, 10), "MCAP"), config=CONFIG)
    assert_episodes(path, [88])


def test_a_bag_fills_the_holes_that_repair_left(cli, load, tmp_path, path):
    load(bag := write_bag(tmp_path / "bag", episode(0)), config=CONFIG)
    with (path / "ring/action/c.0.0").open("r+b") as chunk:
        chunk.seek(80)
        chunk.write(b"damage")
    cli("repair", path.rename(tmp_path / "damaged"), "--out", path)
    assert "added                  2 steps" in load(bag, config=CONFIG).out
    assert_episodes(path, [28])


def test_only_listed_splits_count_and_an_empty_last_one_is_named(load, tmp_path, path):
    messages = episode(0) + stream("/r", 10, 1.05, 4, lambda _: number(1))
    file = only_file(messages, bag := tmp_path / "b", "MCAP")
    shutil.copy(file, bag / "b.orig.mcap")
    assert "does not list b.orig.mcap" in load(bag, config=CONFIG + "reward: /r").err
    assert set(assert_episodes(path, [28])["reward"]) == {1}
    (killed := tmp_path / "k").mkdir()
    only_file(episode(1) + messages[-30:], tmp_path / "c", "MCAP").rename(killed / "k_0.mcap")
    (killed / "k_1.mcap").touch()
    assert "reading the splits before it" in load(killed, config=CONFIG + "reward: /r").err
    assert_episodes(path, [28, 28])


def test_more_splits_than_files_may_be_open(load, tmp_path, path):
    (run := tmp_path / "run").mkdir()
    first = only_file(episode(0, 1, 1.2), tmp_path / "first")
    for n in range(300):
        with closing(sqlite3.connect(shutil.copy(first, run / f"run_{n}.db3"))) as split, split:
            split.execute("PRAGMA synchronous=OFF")
            split.execute("UPDATE messages SET timestamp = timestamp + ?", (ns(n / 5),))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (250, limits[1]))
    try:
        load(run, config=CONFIG)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_episodes(path, [598])


def test_a_database_that_was_not_closed_and_has_a_topic_of_unknown_encoding(load, tmp_path, path):
    file = only_file([*episode(0), (1, "/go/_action/feedback", flag(True))], tmp_path / "bag")
    with closing(sqlite3.connect(file)) as recorder:
        recorder.execute("PRAGMA journal_mode=WAL")
        recorder.execute(
            "UPDATE message_definitions SET encoding='unknown' WHERE topic_type LIKE '%Bool'"
        )
        recorder.execute("DELETE FROM messages WHERE timestamp > 3e9")
        recorder.commit()
        load(shutil.copytree(file.parent, tmp_path / "killed"), config=CONFIG)
    assert_episodes(path, [18])


def write_mcap(file, messages, ros1=False, close=True, lags=None, **options):
    with file.open("wb") as content:
        (writer := Writer(content, **options)).start()
        form, encoding, prefix = (
            ("ros1msg", "ros1", b"") if ros1 else ("ros2msg", "cdr", b"\0\1\0\0")
        )
        schema = writer.register_schema("std_msgs/Float64", form, b"float64 data\n")
        channels = {
            topic: writer.register_channel(topic, encoding, schema) for topic in ("/s", "/a")
        }
        writer.add_message(writer.register_channel("/notes", "json", 0), ns(1), b"{}", ns(1))
        for time, topic, message in messages:
            lag, offset = (lags or {}).get(topic, (0, 0))
            data = prefix + struct.pack("<d", message.data)
            writer.add_message(channels[topic], ns(time + lag), data, ns(time + offset))
        if close:
            writer.finish()
    return file


NO_SUMMARY = dict.fromkeys(("repeat_channels", "repeat_schemas", "use_statistics"), False)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": CompressionType.LZ4, "chunk_size": 500},
        {"use_chunking": False, **NO_SUMMARY},
        {"index_types": IndexType.NONE},
        {"chunk_size": 500, **NO_SUMMARY},
        {"ros1": True},
        {"close": False, "chunk_size": 100},
    ],
)
def test_mcap_as_other_tools_write_it(load, tmp_path, path, options):
    warned = load(write_mcap(tmp_path / "a.mcap", episode(0), **options), config=CONFIG).err
    assert ("was not closed" in warned) == ("close" in options)
    assert_episodes(path, [28])


@pytest.mark.parametrize(
    "lags",
    [{"/s": (0.02, 0), "/a": (0.001, 0)}, {"/s": (0.001, 3), "/a": (0.001, 0)}, {"/s": (0, 1.7e9)}],
    ids=["a slow state", "another host", "another clock"],
)
def test_messages_are_paired_in_the_order_of_their_publication(load, tmp_path, path, lags):
    messages = [
        m
        for k in range(30)
        for m in ((5 + k / 10, "/s", number(k)), (5.005 + k / 10, "/a", number(k)))
    ]
    load(write_mcap(tmp_path / "a.mcap", messages, lags=lags), config=CONFIG + "step: {trigger: s}")
    rows = stored(ReplayBuffer.open(path))
    assert rows["action"][:, 0].tolist() == rows["s"][:, 0].tolist() == list(range(29))


def test_a_silent_part_of_the_action_carries_nothing_over_from_the_bag_before(load, tmp_path, path):
    bags = [
        write_bag(tmp_path / f"e{e}", episode(e) + [(2.05, "/g", number(1))] * (e != 1))
        for e in range(3)
    ]
    load(
        *bags,
        config="observation: {s: /s}\naction: [/a, {topic: /g, when_silent: hold, initial: 0.5}]",
    )
    gripper = stored(ReplayBuffer.open(path))["action"][:, 1].reshape(3, -1)
    assert gripper.tolist() == [[0.5] * 9 + [1] * 19, [0.5] * 28, [0.5] * 9 + [1] * 19]


def test_a_commands_zero_stamp_means_now(load, tmp_path, path):
    joints = lambda t: build("sensor_msgs/JointState", header=header(t), name="a", position=[t])  # noqa: E731
    messages = stream("/s", 10, 100.001, 104, joints)
    messages += stream("/a", 10, 100.005, 104, lambda _: build("geometry_msgs/TwistStamped"))
    load(write_bag(tmp_path / "bag", messages), config=CONFIG + "step: {clock: header}")
    assert len(ReplayBuffer.open(path)) == 38


def test_a_bag_without_definitions_has_humbles_types(load, tmp_path, path):
    humble = get_typestore(Stores.ROS2_HUMBLE)  # whose Range has no variance
    ranger = build("sensor_msgs/Range", humble, max_range=4.0, range=2.0)
    messages = [(t, topic, ranger if topic == "/s" else m) for t, topic, m in episode(0)]
    bag = write_bag(tmp_path / "bag", messages, types=humble)
    with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        database.execute("DROP TABLE message_definitions")
    load(bag, config="observation: {s: {topic: /s, fields: range}}\naction: /a")
    assert set(stored(ReplayBuffer.open(path))["s"][:, 0]) == {2}
