import io
import json

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.lerobot import export_lerobot, writer
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.store.tables import table as store_table

from support.buffers import add_steps, stored

STATES = [10, 11, 12, 20, 21, 30, 31, 32, 33]
TASKS = ["pick"] * 3 + ["place"] * 2 + ["pick"] * 4


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def document(out, name):
    return json.loads((out / f"meta/{name}.json").read_text())


def test_frames_episodes_and_statistics(camera_buffer, export, out, monkeypatch):
    monkeypatch.setattr(store_table, "_BLOCK_BYTES", 2 * camera_buffer.schema.row_bytes)
    export(camera_buffer.path, "--out", out, "--format", "lerobot", "--frames", "lossless")
    frames, info = pq.read_table(out / "data").to_pydict(), document(out, "info")
    assert list(info["features"]) == list(frames)
    assert (info["fps"], info["total_frames"], info["splits"]) == (20, 9, {"train": "0:3"})
    assert frames["index"] == list(range(9))
    assert frames["frame_index"] == [0, 1, 2, 0, 1, 0, 1, 2, 3]
    assert frames["timestamp"] == pytest.approx(np.array(frames["frame_index"]) / 20)
    assert frames["action"] == [state / 4 for state in STATES]
    assert frames["stamp_ns"] == stored(camera_buffer)["stamp_ns"].tolist()
    assert np.flatnonzero(frames["next.done"]).tolist() == [4, 8]
    assert np.flatnonzero(frames["next.truncated"]).tolist() == [2, 8]
    images = [Image.open(io.BytesIO(each["bytes"])) for each in frames["observation.images.cam"]]
    assert [image.getpixel((0, 0)) for image in images] == [(255, state, 0) for state in STATES]
    episodes = pq.read_table(out / "meta/episodes").to_pydict()
    assert episodes["dataset_to_index"] == [3, 5, 9]
    assert episodes["tasks"] == [["pick"], ["place"], ["pick"]]

    statistics = document(out, "stats")
    assert statistics["observation.joints"]["std"] == pytest.approx([np.std(STATES)] * 2)
    assert statistics["observation.joints"]["q50"] == [21, -21]
    colours = statistics["observation.images.cam"]["mean"]
    assert np.array(colours) == pytest.approx(np.c_[[1, np.mean(STATES) / 24 / 255, 0]][:, None])
    assert episodes["stats/action/count"] == [[3], [2], [4]]
    by_episode = np.split(STATES, [3, 5])
    for figure in ("min", "max", "mean", "std"):
        found = np.array(episodes[f"stats/observation.joints/{figure}"])[:, 0]
        assert found == pytest.approx([getattr(each, figure)() for each in by_episode])
    assert episodes["stats/observation.images.cam/max"][1] == [[[1]], [[21 / 255]], [[0]]]
    tasks = pytest.importorskip("pandas").read_parquet(out / "meta/tasks.parquet")
    assert tasks.index[frames["task_index"]].tolist() == TASKS


def test_statistics_leave_out_gaps_and_do_not_grow_with_a_depth_image(path, out):
    scans = [[1, np.inf, np.nan], [np.nan, 4, np.inf], [5, 6, -np.inf], [0, 0, 0]]
    depth = np.arange(4 * 50 * 2).reshape(4, 50, 2)
    observation = {"scan": ("float32", (3,)), "depth": ("uint16", (50, 2))}
    with ReplayBuffer.create(path, observation, ("int8", ())) as buffer:
        buffer.add_episode({"scan": scans, "depth": depth}, [0] * 3, [0] * 3)
        export_lerobot(buffer, out, fps=1)
    statistics = document(out, "stats")
    found = [statistics["observation.scan"][name] for name in ("mean", "std", "max", "q50")]
    assert found == [[3, 5, 0], [2, 1, 0], [5, 6, 0], [3, 5, 0]]
    assert statistics["observation.depth"]["mean"] == [149, 150]
    assert statistics["observation.depth"]["count"] == [3]


def test_each_clip_is_an_episode_that_ends_truncated(make, out):
    buffer = make(capacity=3, rare={"before": 1, "after": 1})
    add_steps(buffer, 0, 20, {5: "collision"})
    export_lerobot(buffer, out, fps=5, task="idle")
    frames = pq.read_table(out / "data").to_pydict()
    assert frames["observation.x"] == [3, 4, 5, 17, 18, 19]
    assert frames["episode_index"] == [0, 0, 0, 1, 1, 1]
    assert frames["next.truncated"] == [False, False, True] * 2
    assert pq.read_table(out / "meta/episodes")["tasks"].to_pylist() == [["idle"]] * 2


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ("..aaaa", [("a", 6)]),
        ("....a.", [("a", 6)]),
        ("abbbbb", [("b", 6)]),  # the last episode's task, for less than a second
        ("aaa.bb", [("a", 4), ("b", 2)]),
        ("aaabba", [("a", 3), ("b", 2), ("a", 1)]),
    ],
)
def test_an_episode_has_one_task(make, out, sent, expected):
    buffer = make()
    buffer.start_episode({"x": 0}, stamp_ns=0)
    for step, task in enumerate(sent, 1):
        buffer.set_provenance(task=task.strip(".") or None)
        buffer.add(0, 0, {"x": step}, stamp_ns=step * 500_000_000)
    export_lerobot(buffer, out)
    episodes = pq.read_table(out / "meta/episodes").to_pylist()
    assert [(*each["tasks"], each["length"]) for each in episodes] == expected
    ends = np.flatnonzero(pq.read_table(out / "data")["next.truncated"]) + 1
    assert ends.tolist() == [each["dataset_to_index"] for each in episodes]


def test_a_task_is_not_moved_back_where_a_run_was_only_cut(make, out):
    buffer = make(provenance={"task": "a"})
    buffer.add_episode({"x": [0, 1]}, [0], [0], stamps_ns=[0, 10])
    buffer.start_episode({"x": 1}, stamp_ns=10)
    buffer.add(0, 0, {"x": 2}, stamp_ns=20)
    buffer.set_provenance(task="b")
    buffer.add(0, 0, {"x": 3}, stamp_ns=30)
    export_lerobot(buffer, out, fps=1)
    assert pq.read_table(out / "meta/episodes")["tasks"].to_pylist() == [["a"], ["a"], ["b"]]


def test_held_out_episodes_are_a_dataset_of_their_own(make, out, monkeypatch):
    monkeypatch.setattr(writer, "_FILE_MB", 0)
    monkeypatch.setattr(writer, "_FILES_PER_CHUNK", 7)
    buffer, selection = make(), Selection(validation=0.5)
    for first in range(0, 300, 10):
        add_steps(buffer, first, first + 2)
    export_lerobot(buffer, out, selection, fps=10)
    held_out = selection.held_out(buffer.id, np.arange(30))
    for root, chosen in ((out, ~held_out), (out / "validation", held_out)):
        info, numbers = document(root, "info"), np.flatnonzero(chosen)
        assert info["total_episodes"] == len(numbers)
        assert pq.read_table(root / "data")["source.episode"].to_pylist()[::2] == numbers.tolist()
        mean = document(root, "stats")["observation.x"]["mean"]
        assert mean == pytest.approx([10 * numbers.mean() + 0.5])
        for episode in pq.read_table(root / "meta/episodes").to_pylist():
            place = {name: episode[f"data/{name}"] for name in ("chunk_index", "file_index")}
            indices = pq.read_table(root / info["data_path"].format(**place))["index"].to_pylist()
            assert indices == [*range(episode["dataset_from_index"], episode["dataset_to_index"])]
    with pytest.raises(InvalidInputError, match="every episode"):
        export_lerobot(buffer, out, Selection(validation=1), fps=10, overwrite=True)


ARM_STATES = [*range(19), *range(20, 39)]


def test_cameras_become_video_and_components_have_names(arm_buffer, export, out):
    export(arm_buffer, "--out", out, "--format", "lerobot")
    info, episodes = document(out, "info"), pq.read_table(out / "meta/episodes").to_pylist()
    features = info["features"]
    assert features["observation.state"]["names"] == ["elbow.position", "wrist.position"]
    assert features["action"]["names"] == ["linear.x", "angular.z", "data"]
    assert features["observation.scan"]["names"] == ["0", "1", "2"]
    assert "observation.environment_state" not in features
    assert [each["tasks"] for each in episodes] == [["pick"], ["place"]]
    greys = [1 + 254 * np.log(n) / np.log(100) if n else 0 for n in ARM_STATES]
    colours = {
        "colour": [(5 * n, 40, 200) for n in ARM_STATES],
        "mono": [(5 * n,) * 3 for n in ARM_STATES],
        "depth": np.c_[greys, greys, greys],
    }
    for name, expected in colours.items():
        key = f"observation.images.{name}"
        assert (features[key]["dtype"], features[key]["shape"]) == ("video", [32, 48, 3])
        file = info["video_path"].format(video_key=key, chunk_index=0, file_index=0)
        with av.open(out / file) as video:
            frames = [(f.time, f.to_ndarray(format="rgb24")[9, 9]) for f in video.decode(video=0)]
        assert np.array([each for _, each in frames]) == pytest.approx(np.array(expected), abs=5)
        assert [time for time, _ in frames] == pytest.approx(np.arange(38) / 10)
        assert episodes[1][f"videos/{key}/from_timestamp"] == 1.9


def test_lossless_frames_and_exact_depth(arm_buffer, out):
    export_lerobot(arm_buffer, out, frames="lossless", depth="exact")
    frames, features = pq.read_table(out / "data").to_pydict(), document(out, "info")["features"]
    assert features["observation.images.depth"]["info"] == {
        "is_depth_map": True,
        "depth_unit": "mm",
    }
    for name, kind, expected in (("depth", "PNG", 3800), ("mono", "PNG", (190,) * 3)):
        image = Image.open(io.BytesIO(frames[f"observation.images.{name}"][-1]["bytes"]))
        assert (image.format, image.getpixel((0, 0))) == (kind, expected)
    assert frames["observation.images.colour"][0]["bytes"].startswith(b"\xff\xd8")
    assert document(out, "stats")["observation.images.depth"]["max"] == [[[3800]]]


def test_resize_gives_all_cameras_one_size(arm_buffer, export, out):
    export(arm_buffer, "--out", out, "--format", "lerobot", "--resize", 15, 21)
    features = document(out, "info")["features"]
    assert [each["shape"] for key, each in features.items() if "images" in key] == [[15, 21, 3]] * 3


def test_without_a_camera_there_is_an_environment_state(path, out):
    observation = {"state": ("float32", (2,)), "scan": ("float32", (3,)), "grid": ("i1", (1, 2))}
    with ReplayBuffer.create(path, observation, ("float32", (2,))) as buffer:
        values = {"state": [[1, 2]] * 2, "scan": [[3, 4, 5]] * 2, "grid": [[[6, 7]]] * 2}
        buffer.add_episode(values, [[0, 0]], [0])
        export_lerobot(buffer, out, fps=1)
    (frame,) = pq.read_table(out / "data").to_pylist()
    assert (frame["observation.state"], frame["observation.environment_state"]) == (
        [1, 2],
        [3, 4, 5, 6, 7],
    )
    names = document(out, "info")["features"]["observation.environment_state"]["names"]
    assert names == ["scan.0", "scan.1", "scan.2", "grid.0", "grid.1"]


@pytest.mark.parametrize("blank_state", [False, True])
def test_cameras_alone_get_a_state_only_if_asked(path, out, blank_state, caplog):
    with ReplayBuffer.create(path, {"eye": ("uint8", (8, 8, 3))}, ("float32", (2,))) as buffer:
        buffer.add_episode({"eye": np.zeros((2, 8, 8, 3))}, [[0, 0]], [0])
        export_lerobot(buffer, out, fps=1, blank_state=blank_state)
    (frame,) = pq.read_table(out / "data").to_pylist()
    assert frame.get("observation.state") == ([0, 0] if blank_state else None)
    assert ("--blank-state" in caplog.text) != blank_state


def test_the_rate_comes_from_the_stamps(make, out):
    buffers = [make("fast"), make("slow")]
    for buffer, period in zip(buffers, (33_400_000, 400_000_000), strict=True):
        buffer.add_episode({"x": [0, 1, 2]}, [0, 0], [0, 0], stamps_ns=np.arange(3) * period)
    with pytest.raises(InvalidInputError, match="2.5 and 30 Hz"):
        export_lerobot(buffers, out)
    export_lerobot(buffers[0], out)
    assert document(out, "info")["fps"] == 30


def test_the_lerobot_package_loads_it(camera_buffer, out, run_in):
    export_lerobot(camera_buffer, out, frames="lossless")
    code = """
import json, sys
from lerobot.datasets.lerobot_dataset import LeRobotDataset
data = LeRobotDataset("local/test", root=sys.argv[1], delta_timestamps={"action": [0, 0.05]})
part = LeRobotDataset("local/test", root=sys.argv[1], episodes=[1])
frames = [{k: v if isinstance(v, str) else v.tolist() for k, v in data[i].items()}
          for i in range(len(data))]
print(json.dumps([frames, data.num_episodes, data.meta.camera_keys, len(part)]))
"""
    frames, *counts = run_in("LEROBOT_PYTHON", code, out)
    assert counts == [3, ["observation.images.cam"], 2]
    found, expected = {k: [each[k] for each in frames] for k in frames[0]}, stored(camera_buffer)
    assert found["task"] == TASKS
    pixels = np.round(np.array(found["observation.images.cam"]) * 255).transpose(0, 2, 3, 1)
    assert pixels.tolist() == expected["cam"].tolist()
    assert pixels[0, 1, 1].tolist() == [255, 0, 0]
    for name in ("joints", "depth", "count"):
        assert found[f"observation.{name}"] == expected[name].tolist()
    assert [state[:2] for state in found["observation.state"]] == expected["joints"].tolist()
    assert found["next.reward"] == STATES
    assert found["action"][0] == [2.5, 2.75]
    assert [pad for _, pad in found["action_is_pad"]] == [at in (2, 4, 8) for at in range(9)]


@pytest.mark.parametrize("depth", ["grey", "exact"])
def test_the_lerobot_package_reads_each_frame_of_the_videos(arm_buffer, out, run_in, depth):
    export_lerobot(arm_buffer, out, depth=depth)
    code = """
import json, sys
from lerobot.datasets.lerobot_dataset import LeRobotDataset
data = LeRobotDataset("local/test", root=sys.argv[1])
print(json.dumps([[data[i][k][0].mean().item() for i in range(38)] for k in data.meta.camera_keys]))
"""
    colour, mono, far = np.array(run_in("LEROBOT_PYTHON", code, out))
    assert np.round(mono * 51).tolist() == ARM_STATES
    assert colour * 51 == pytest.approx(ARM_STATES, abs=1)
    metres = far / 1000 if depth == "exact" else 0.1 * 100 ** ((255 * far - 1) / 254)
    assert metres[1:] == pytest.approx(np.array(ARM_STATES[1:]) / 10, rel=0.06)


def test_the_lerobot_package_splits_it_with_statistics(make, out, run_in):
    one, two = make("one"), make("two")  # so that there are two files
    for buffer, first in ((one, 0), (one, 10), (two, 20)):
        add_steps(buffer, first, first + 2)
    export_lerobot([one, two], out, fps=1)
    code = """
import json, sys
from lerobot.datasets.dataset_tools import merge_datasets, split_dataset
from lerobot.datasets.lerobot_dataset import LeRobotDataset
data = LeRobotDataset("local/test", root=sys.argv[1])
part = split_dataset(data, {"late": [1, 2]}, sys.argv[1] + "-split")["late"]
both = merge_datasets([data, data], "local/both", sys.argv[1] + "-merged")
print(json.dumps([part.meta.stats["observation.x"]["mean"].tolist(), len(both)]))
"""
    assert run_in("LEROBOT_PYTHON", code, out) == [[15.5], 12]
