import numpy as np
import pytest
import zarr

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.diffusion_policy import export_diffusion_policy
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.store.tables import table as store_table

from support.buffers import add_steps, stored


def assert_rules_hold(buffer, data, ends, dtype):
    assert (ends, dtype) == ([3, 5, 9], "int64")
    assert {len(values) for values in data.values()} == {9}
    expected = stored(buffer)
    for name in ("joints", "cam", "depth", "count", "action", "reward", "stamp_ns"):
        assert data[name] == expected[name].tolist()
    assert data["cam"][0][1][1] == [255, 0, 0]
    assert np.flatnonzero(data["terminated"]).tolist() == [4, 8]
    assert np.flatnonzero(data["truncated"]).tolist() == [2, 8]


def test_the_rules_hold(camera_buffer, export, tmp_path, monkeypatch):
    monkeypatch.setattr(store_table, "_BLOCK_BYTES", 5 * camera_buffer.schema.row_bytes)
    export(camera_buffer.path, "--out", tmp_path / "out", "--format", "diffusion-policy")
    root = zarr.open_group(tmp_path / "out", mode="r", zarr_format=2)
    data = {name: array[:].tolist() for name, array in root["data"].arrays()}
    ends = root["meta/episode_ends"][:]
    assert_rules_hold(camera_buffer, data, ends.tolist(), ends.dtype.name)


def test_zarr_2_opens_it(camera_buffer, tmp_path, run_in):
    export_diffusion_policy(camera_buffer, tmp_path / "out")
    code = """
import json, sys, zarr
assert zarr.__version__.startswith("2."), zarr.__version__
store = zarr.MemoryStore()
zarr.copy_store(zarr.open(sys.argv[1], "r").store, store)
root = zarr.group(store)
ends = root["meta"]["episode_ends"][:]
data = {name: array[:].tolist() for name, array in root["data"].items()}
print(json.dumps([data, ends.tolist(), ends.dtype.name]))
"""
    assert_rules_hold(camera_buffer, *run_in("ZARR2_PYTHON", code, tmp_path / "out"))


def test_no_episode_spans_a_gap_or_two_buffers(make, tmp_path):
    one, two = make("one", capacity=2, rare={"before": 1, "after": 1}), make("two")
    add_steps(one, 0, 20, {5: "collision"})
    add_steps(two, 20, 24)
    export_diffusion_policy([one, two], tmp_path / "out", Selection(validation=1))
    root = zarr.open_group(tmp_path / "out", mode="r")
    assert root["data/x"][:].tolist() == [3, 4, 5, 18, 19, 20, 21, 22, 23]
    assert root["meta/episode_ends"][:].tolist() == [3, 5, 9]
    assert root["meta/validation"][:].tolist() == [True] * 3


def test_an_observation_cannot_hide_another_array(path, tmp_path):
    with ReplayBuffer.create(path, {"action": ("int8", ())}, ("int8", ())) as buffer:
        buffer.add_episode({"action": [0, 1]}, [5], [0])
        with pytest.raises(InvalidInputError, match="observation 'action'"):
            export_diffusion_policy(buffer, tmp_path / "out")
