import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.recording.target import TargetBuffer

from support.buffers import fingerprint, stored
from support.messages import DRIVE_CONFIG as CONFIG
from support.messages import build, compressed_image, flag, ns, number, raw_image, vector, write_bag

CUSTOM = get_typestore(Stores.ROS2_JAZZY)
CUSTOM.register(get_types_from_msg("float64 level", "my_robot/msg/Battery"))


def drive(start=100, seconds=3, types=CUSTOM):
    """A 5 Hz lidar whose ranges are the time, and teleop on two key presses."""
    messages = [
        (
            start + n / 5,
            "/scan",
            build("sensor_msgs/LaserScan", types, range_max=999.0, ranges=[start + n / 5] * 4),
        )
        for n in range(5 * seconds + 1)
    ]
    for delay, speed in ((0.01, 0.2), (1.01, 0.4)):
        messages.append(
            (start + delay, "/cmd_vel", build("geometry_msgs/Twist", types, linear={"x": speed}))
        )
    return messages


def assert_drive(path):
    rows = stored(ReplayBuffer.open(path))
    assert rows["scan"][:, 0] == pytest.approx(100 + np.arange(30) // 2 / 5)
    assert rows["action"][:, 0].tolist() == [0.2] * 10 + [0.4] * 20


def sql(bag, statement):
    with closing(sqlite3.connect(next(bag.glob("*.db3")))) as database, database:
        database.execute(statement)
    return bag


def without_definitions(directory):
    battery = (100, "/battery", build("my_robot/Battery", CUSTOM, level=0.5))
    return sql(
        write_bag(directory, [battery, *drive()], types=CUSTOM), "DELETE FROM message_definitions"
    )


def bare(storage):
    def make(directory):
        file = next(
            f for f in write_bag(directory, drive(), storage).iterdir() if f.suffix != ".yaml"
        )
        return file.rename(directory.parent / f"run #1 100%{file.suffix}")

    return make


def with_missing_split(directory):
    metadata = write_bag(directory, drive()) / "metadata.yaml"
    metadata.write_text(
        metadata.read_text().replace(
            "relative_file_paths:\n", "relative_file_paths:\n  - gone.db3\n"
        )
    )
    return directory


def in_two_splits(directory):
    messages = sorted(drive(), key=lambda each: each[0])
    write_bag(directory, messages[:9])
    return add_split(directory, write_bag(directory.parent / "a", messages[9:]))


def add_split(bag, other):
    file = shutil.move(next(other.glob("*.db3")), bag)
    listed = f"  - {bag.name}.db3\n"
    text = (bag / "metadata.yaml").read_text().replace(listed, f"{listed}  - {Path(file).name}\n")
    (bag / "metadata.yaml").write_text(text)
    return bag


def ros1(directory):
    types, file = get_typestore(Stores.ROS1_NOETIC), directory.with_suffix(".bag")
    with rosbag1.Writer(file) as writer:
        connections = {}
        for time, topic, message in sorted(drive(types=types), key=lambda each: each[0]):
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic[1:], message.__msgtype__, typestore=types
                )
            writer.write(
                connections[topic], ns(time), types.serialize_ros1(message, message.__msgtype__)
            )
    return file


LAYOUTS = {
    "sqlite3": lambda directory: write_bag(directory, drive()),
    "mcap": lambda directory: write_bag(directory, drive(), "MCAP"),
    "no definitions and an unknown type": without_definitions,
    "bare mcap": bare("MCAP"),
    "bare db3": bare("SQLITE3"),
    "missing split": with_missing_split,
    "two splits": in_two_splits,
    "zstd by message": lambda directory: write_bag(directory, drive(), compression="MESSAGE"),
    "zstd by file": lambda directory: write_bag(directory, drive(), compression="FILE"),
    "type without /msg/": lambda d: sql(
        without_definitions(d), "UPDATE topics SET type = replace(type, '/msg/', '/')"
    ),
    "ROS 1": ros1,
}


def test_an_odd_first_message_of_a_slow_topic_does_not_decide_the_shape(load, tmp_path, path):
    maps = [(100 + 2 * n, "/scan", vector(*[1] * (4 if n else 2))) for n in range(6)]
    load(write_bag(tmp_path / "bag", maps + drive()[-2:]))
    assert stored(ReplayBuffer.open(path))["scan"].shape[1:] == (4,)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_imports_from_its_drafted_config(cli, load, tmp_path, path, layout):
    bag = LAYOUTS[layout](tmp_path / "bag")
    draft = cli("inspect", bag).out
    assert "when_silent: hold" in draft
    result = load(bag, config=draft)
    assert "30 steps" in result.out
    assert ("lacks gone.db3" in result.err) == (layout == "missing split")
    assert_drive(path)


@pytest.mark.parametrize(
    ("commands", "action"),
    [
        ({"/joint_command": build("sensor_msgs/JointState", name="ab", position=[1, 2])}, [1, 2]),
        ({"/servo_pwm": build("std_msgs/UInt16MultiArray", data=[1363, 1318])}, [1363, 1318]),
        ({"/hip/command": number(1), "/knee/command": number(2)}, [1, 2]),
    ],
)
def test_the_draft_finds_other_actions_and_a_bumper(cli, load, tmp_path, path, commands, action):
    red = compressed_image(np.tile(np.uint8([255, 0, 0]), (90, 90, 1)), "JPEG", "jpg")
    messages = [(100 + n / 10 + 0.01, topic, m) for n in range(20) for topic, m in commands.items()]
    messages += [(100 + n / 10, "/cam/image/compressed", red) for n in range(21)]
    messages.append((100.55, "/bumper", build("std_msgs/Int8MultiArray", data=[0, 1])))
    bag = write_bag(tmp_path / "bag", messages)
    load(bag, config=cli("inspect", bag).out)
    rows = stored(ReplayBuffer.open(path))
    assert rows["action"].tolist() == [action] * 20
    assert np.flatnonzero(rows["bumper"]).tolist() == [5]
    assert np.abs(rows["image_compressed"] - np.array([255, 0, 0])).max() <= 2


def test_the_users_own_types_come_from_msg_paths(load, tmp_path, path):
    bag = without_definitions(tmp_path / "bag")
    config = CONFIG.replace(
        "{scan: /scan}", "{scan: /scan, battery: {topic: /battery, max_age: 9}}"
    )
    assert (
        "my_robot/msg/Battery, which the bag does not define"
        in load(bag, config=config, fails=True).err
    )
    (tmp_path / "my_robot/msg").mkdir(parents=True)
    (tmp_path / "my_robot/msg/Battery.msg").write_text("float64 level  # 0 to 1\n")
    load(bag, config=config + "msg_paths: [my_robot]")
    assert stored(ReplayBuffer.open(path))["battery"].tolist() == [[0.5]] * 30


def test_importing_again_adds_nothing_even_under_another_name(load, tmp_path, path):
    load(bag := write_bag(tmp_path / "bag", drive()), bag)
    before = fingerprint(path)
    assert "already stored  30 steps" in load(shutil.copytree(bag, tmp_path / "copy")).out
    assert fingerprint(path) == before
    assert_drive(path)
    load(write_bag(tmp_path / "later", drive(200)))
    sources = [
        (values["source_bag"], n)
        for values, n in ReplayBuffer.open(path).view().provenance_counts()
    ]
    assert sources == [("bag", 30), ("later", 30)]


def test_an_interrupted_import_goes_on_where_it_stopped(load, tmp_path, path, monkeypatch):
    bag, write = write_bag(tmp_path / "bag", drive()), TargetBuffer.write

    def interrupt(target, *arguments):
        if target.buffer is not None and len(target.buffer) == 13:
            raise KeyboardInterrupt
        return write(target, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(TargetBuffer, "write", interrupt)
        assert "interrupted" in load(bag, fails=True).err
    assert len(ReplayBuffer.open(path)) == 13
    assert "17 steps" in load(bag).out
    assert_drive(path)


def test_a_dry_run_writes_nothing(load, tmp_path, path):
    assert "30 steps" in load(write_bag(tmp_path / "bag", drive()), options=["--dry-run"]).out
    assert not path.exists()


def test_an_overflow_is_announced_before_anything_is_evicted(load, tmp_path, path):
    config = CONFIG + "buffer: {capacity: 40}"
    load(write_bag(tmp_path / "first", drive()), config=config)
    second, before = write_bag(tmp_path / "second", drive(200)), fingerprint(path)
    assert (
        "30 new steps and 30 stored ones do not fit in a ring of 40"
        in load(second, config=config, fails=True).err
    )
    assert fingerprint(path) == before
    load(second, config=config, options=["--allow-eviction"])
    assert len(ReplayBuffer.open(path)) == 40


def test_an_odd_first_scan_does_not_decide_the_shape(load, tmp_path, path):
    odd = (99.8, "/scan", build("sensor_msgs/LaserScan", range_max=9.0, ranges=[1]))
    load(write_bag(tmp_path / "bag", [odd, *drive()]))
    assert_drive(path)


def test_a_topic_with_two_types_is_not_read_as_one(load, tmp_path):
    bag = write_bag(tmp_path / "bag", drive())
    later = write_bag(tmp_path / "later", [(104, "/cmd_vel", build("geometry_msgs/TwistStamped"))])
    add_split(bag, later)
    assert (
        "both geometry_msgs/msg/Twist and geometry_msgs/msg/TwistStamped"
        in load(bag, fails=True).err
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("/cmd_vel", "/cmdvel", "no messages on /cmdvel for the action; did you mean '/cmd_vel'"),
        ("linear.x", "linaer.x", "gives no steps: action: /cmd_vel: Twist has no field 'linaer'"),
    ],
)
def test_an_import_that_yields_nothing_says_why(load, tmp_path, path, old, new, cause):
    bag = write_bag(tmp_path / "bag", drive())
    assert cause in load(bag, config=CONFIG.replace(old, new), fails=True).err
    assert not path.exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.db3", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("a.db3", b"junk" * 999, "cannot read"),
        ("a.mcap", b"", "cannot read"),
        ("a.txt", b"", "is not a bag"),
    ],
)
def test_what_is_no_bag_is_named(load, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in load(tmp_path / name, fails=True).err


def test_the_draft_gives_late_topics_their_delay_and_the_summary_gives_the_line(
    cli, load, tmp_path, path
):
    messages = []
    for state in range(60):
        time, late = 100 + state / 10, 0.05 + state % 4 / 100
        messages += [(time, "/state", vector(state)), (time + 0.004, "/action", vector(state))]
        messages += [
            (time + late, "/reward", number(state)),
            (time + late, "/collision", flag(state % 7 == 0)),
        ]
    bag = write_bag(tmp_path / "bag", messages)
    assert "write `reward: {topic: reward, delay: 0.09}`" in load(bag, config="", fails=True).err
    load(bag, config=cli("inspect", bag).out)
    rows = stored(ReplayBuffer.open(path))
    assert rows["reward"].tolist() == list(range(1, 60))
    assert rows["collision"].tolist() == [state % 7 == 0 for state in range(1, 60)]
    assert "reward delay 0.09" in ReplayBuffer.open(path).provenance["pairing"]


@pytest.mark.parametrize(
    ("said", "flagged"),
    [
        ({100.55: True, 107.05: False}, range(5, 70)),
        ({100: False, 102.55: True, 105.55: True}, [25, 55]),
    ],
    ids=["a long first press", "single events after one no"],
)
def test_the_draft_gives_a_bumper_the_hold_that_it_needs(cli, load, tmp_path, path, said, flagged):
    bumps = [(time, "/bumper", flag(value)) for time, value in said.items()]
    bag = write_bag(tmp_path / "bag", drive(seconds=8) + bumps)
    load(bag, config=cli("inspect", bag).out)
    assert np.flatnonzero(stored(ReplayBuffer.open(path))["bumper"]).tolist() == list(flagged)


def filmed(path, height=480):
    frame = raw_image(np.zeros((height, 640, 3), np.uint8), "rgb8")
    messages = [(100 + n / 10, f"/cam{k}", frame) for n in range(5) for k in range(3)]
    return write_bag(path, messages + [(100.01 + n / 10, "/a", number(1)) for n in range(5)])


def test_a_dry_run_meets_every_refusal_of_the_import(cli, tmp_path, path, monkeypatch):
    bag, smaller = filmed(tmp_path / "bag"), filmed(tmp_path / "smaller", 240)
    cameras = "observation: {a: /cam0, b: /cam1, c: /cam2}\naction: /a\n"

    def both(text, *bags, cause=None):
        (config := tmp_path / "config.yaml").write_text(cameras + text)
        for more in (["--dry-run"], []):
            printed = cli(
                "import", *bags, "--config", config, "--path", path, *more, fails=bool(cause)
            )
            assert not cause or cause in printed.err

    both("buffer: {capacity: 1000000}", bag, cause="can be mapped")
    both("buffer: {max_bytes: 1000}", bag, cause="this buffer's chunks need")
    both("buffer: {capacity: 2}", bag, cause="do not fit in a ring of 2")
    both(f"buffer: {{min_free_bytes: {1 << 60}, capacity: 99}}", bag, cause="has room for 0")
    assert not path.exists()
    both("", bag, smaller, cause="smaller gives no steps")  # the first fits the default capacity
    assert len(ReplayBuffer.open(path)) == 4
    both("", smaller, cause="smaller gives no steps")
    with ReplayBuffer.open(path, "a"):
        both("", bag, cause="already open for writing")
