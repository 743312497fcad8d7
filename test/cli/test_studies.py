import re
import sys

import numpy as np
import pytest
from PIL import Image

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.config.loader import load_config
from replay_buffer_ros.gridworld import experiments
from replay_buffer_ros.recording.expected_schema import expect_schema
from replay_buffer_ros.store.retention import sizing

CAMERA = """
observation: {cam: {topic: /camera, resize: [64, 64]}}
action: {topic: /cmd_vel, fields: [linear.x, angular.z], dtype: float32}
"""
SMALL = {
    "replay": ("--episodes", 3),
    "retention": ("--steps", 200, "--event-rate", "1/50"),
    "forgetting": ("--steps", 100, "--capacity", 10),
}


@pytest.fixture
def config(tmp_path):
    def config(text):
        (tmp_path / "config.yaml").write_text(text)
        return tmp_path / "config.yaml"

    return config


@pytest.mark.parametrize(("capacity", "chance"), [(50, 0.0247), (500, 0.2212), (5000, 0.918)])
def test_the_chance_that_a_ring_holds_an_event(cli, capacity, chance):
    printed = cli("plan", "--capacity", capacity, "--event-rate", "1/2000").out
    assert f"chance {chance:.4f}" in printed
    assert "a capacity of 5,990" in printed
    assert 1 - 0.9995**5989 < 0.95 < 1 - 0.9995**5990


@pytest.mark.parametrize(("capacity", "time"), [(5000, "8.3 minutes"), ("1e6", "27.8 hours")])
def test_robot_time(cli, capacity, time):
    assert f"{time} at 10 Hz" in cli("plan", "--capacity", capacity).out


def test_a_million_camera_frames(cli, config):
    printed = cli("plan", "--config", config(CAMERA), "--event-rate", "1e-5").out
    assert "12.3 GB when full" in printed
    assert "24.6 GB if both frames" in printed
    assert "observation 'cam' (/camera) is uint8[64, 64, 3]" in printed
    assert "142 kB a robot-hour" in printed  # 0.36 incidents of 32 rows


def test_planned_bytes_bracket_those_on_disk(cli, path):
    steps, settings = 30_000, {"capacity": 10_000, "rare": False}
    with ReplayBuffer.create(path, {"x": ("f4", (256,))}, ("f4", ()), **settings) as buffer:
        buffer.add_episode({"x": np.ones((steps + 1, 256), "f4")}, np.ones(steps), np.ones(steps))
        buffer.flush()
        size = sizing.footprint(buffer.schema, buffer.settings)
        assert 0 < buffer.info()["bytes"] - size.ring_bytes < size.chunk_slack_bytes
    printed = cli("plan", "--path", path, "--event-rate", 1).out
    assert "10.7 MB when full" in printed
    assert "unknown: give --rate HZ" in printed
    assert "incidents" not in printed
    assert "2.8 hours at 1 Hz" in cli("plan", "--path", path, "--rate", 1).out


def test_a_byte_budget_shrinks_the_plan_as_it_shrinks_the_ring(cli, config, path):
    file = config(CAMERA + "buffer: {max_bytes: 20000000}")
    planned = re.search(r"room for ([\d,]+)", cli("plan", "--config", file).out)[1]
    columns = {"cam": ("uint8", (64, 64, 3))}, ("float32", (2,))
    with ReplayBuffer.create(path, *columns, reward=False, max_bytes=20_000_000) as buffer:
        buffer.start_episode({"cam": (frame := np.zeros((64, 64, 3), np.uint8))})
        for _ in range(1700):
            buffer.add([0, 0], None, {"cam": frame})
        assert len(buffer) == pytest.approx(int(planned.replace(",", "")), abs=2)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("fields: [ranges], shape: 360, dtype: float32", "float32[360]"),
        ("fields: ['ranges[0:180:2]', 'ranges[-1]']", "float64[91]"),
        ("fields: [position, velocity], joints: [a, b, c]", "float64[6]"),
        ("resize: [8, 6], shape: [8, 6], dtype: uint16", "uint16[8, 6]"),
        ("fields: [ranges]", None),
        ("fields: [linear.x, 'ranges[90:]']", None),
        ("fields: ['ranges[-90:360]']", None),
        ("fields: ['poses[0:4].x']", None),
    ],
)
def test_sizes_that_a_config_can_and_cannot_tell(cli, config, keys, expected):
    file = config(CAMERA.replace("resize: [64, 64]", keys))
    printed = cli("plan", "--config", file).out
    assert ("Only a message can tell the size of observation 'cam'" in printed) == (not expected)
    assert ("when full" in printed) == bool(expected)
    if expected:
        assert str(expect_schema(load_config(file)).schema.observation["cam"]) == expected


def test_parts_are_joined_and_a_proposal_is_counted(config):
    text = """
observation: {q: {topic: /q, shape: 1}}
action: [{topic: /arm, joints: [a, b], dtype: float32}, {topic: /grip, shape: 1, dtype: uint8}]
intervention: {control: /teleop, proposal: /policy}
"""
    schema = expect_schema(load_config(config(text))).schema
    assert str(schema.action) == str(schema.extras["proposed_action"]) == "float32[3]"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("plan", "--rate", 0), "the rate must be"),
        (("plan", "--capacity", "1e30"), "over the limit"),
        (("plan", "--path", "missing"), "missing"),
        (("experiment", "replay", "--world", "clif"), "did you mean 'cliff'"),
        (("experiment", "replay", "--plot", "plot.jpg"), "plot format"),
        (("experiment", "replay", "--plot", "missing/plot.png"), "no directory"),
        (("experiment", "forgetting", "--steps", 5), "at least 100"),
    ],
)
def test_bad_input_gets_one_line(cli, monkeypatch, tmp_path, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (line,) = cli(*arguments, fails=True).err.splitlines()
    assert cause in line


@pytest.mark.parametrize("text", ["0", "2", "1/0", "nan", "often"])
def test_a_wrong_event_rate(cli, capsys, text):
    with pytest.raises(SystemExit):
        cli("plan", "--event-rate", text)
    assert "invalid probability" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "last_row"),
    [("replay", "5000, 8"), ("retention", "protected  5,000"), ("forgetting", "  everything")],
)
def test_an_experiment_repeats_exactly_and_plots(cli, caplog, tmp_path, name, last_row):
    command, plot = ("experiment", name, "--seeds", 2, *SMALL[name]), tmp_path / "plot.png"
    printed = cli(*command, "--plot", plot).out
    assert printed.splitlines()[-3].startswith(last_row)
    assert printed == cli(*command).out
    assert "is full" not in caplog.text
    with Image.open(plot) as image:
        red, _, blue = np.asarray(image.convert("RGB")).T
    assert (red != blue).any()  # something besides black axes


def test_a_plot_never_overwrites(cli, tmp_path):
    (plot := tmp_path / "plot.png").write_text("mine")
    printed = cli("experiment", "replay", "--plot", plot, fails=True)
    assert "exists" in printed.err
    assert (printed.out, plot.read_text()) == ("", "mine")


def test_a_plot_without_matplotlib(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    monkeypatch.delitem(sys.modules, f"{experiments.__name__}.plots", raising=False)
    monkeypatch.delattr(experiments, "plots", raising=False)
    printed = cli("experiment", "replay", "--plot", tmp_path / "plot.png", fails=True)
    assert 'pip install ".[plot]"' in printed.err
