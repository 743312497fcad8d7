"""Poses from TF, against SciPy's matrices on generated trees."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from replay_buffer_ros.config.signals import Reading
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.tf import Tree

from support.messages import Bench, build, header, number, stream


def link(parent, child, place=(0, 0, 0), turn=(0, 0, 0, 1), time=0):
    transform = {
        "translation": dict(zip("xyz", map(float, place), strict=True)),
        "rotation": dict(zip("xyzw", map(float, turn), strict=True)),
    }
    stamped = {"header": header(time) | {"frame_id": parent}, "child_frame_id": child}
    return build("tf2_msgs/TFMessage", transforms=[stamped | {"transform": transform}])


@given(st.integers(0, 10**9), st.integers(2, 12))
def test_any_two_frames_of_any_tree(seed, size):
    chance = np.random.default_rng(seed)
    parents = {child: chance.integers(child) for child in range(1, size)}
    frames = chance.choice(size, 2, replace=False)
    spec = Reading(tf=[f"f{each}" for each in frames])
    tree, matrices, newest = Tree(spec.tf, "/tf_static", None, 10**8), {}, None
    for child in chance.permutation([*parents, *parents, *parents]):
        place, turn = chance.normal(size=3), Rotation.from_quat(chance.normal(size=4))
        matrices[child] = np.vstack((np.column_stack((turn.as_matrix(), place)), [0, 0, 0, 1]))
        sent = link(
            f"/f{parents[child]}", f"f{child}", place, turn.as_quat() * chance.choice([-1, 1])
        )
        newest = tree.take(Message("/tf_static" if child % 3 else "/tf", 0, sent)) or newest

    def in_world(frame):
        return in_world(parents[frame]) @ matrices[frame] if frame else np.eye(4)

    expected = np.linalg.inv(in_world(frames[0])) @ in_world(frames[1])
    pose = Extractor("it", spec)([newest])
    assert pose[:3] == pytest.approx(expected[:3, 3])
    assert Rotation.from_quat(pose[3:]).as_matrix() == pytest.approx(expected[:3, :3], abs=1e-9)
    assert pose[6] >= 0


@pytest.mark.parametrize("clock", ["source", "header"])
def test_a_step_has_each_links_newest_transform_and_none_that_is_stale(path, clock):
    messages = [(99, "/tf_static", link("base", "tool", (0, 0, 1)), True)]
    messages += stream("/tf", 27, 100.001, 106, lambda t: link("odom", "base", (t, 0, 0), time=t))
    messages += stream("/tf", 1, 100.002, 103, lambda t: link("map", "odom", (0, t, 0), time=t))
    messages += stream("/tf", 19, 100.003, 106, lambda t: link("map", "person", (9, 9, 9), time=t))
    messages += stream("/a", 50, 100.004, 106, lambda _: number(1))
    config = {"observation": {"tool": {"tf": ["map", "tool"], "max_age": 1.5}}, "action": "/a"}
    bench = Bench(path, config | {"step": {"clock": clock}})
    rows = bench.play(messages).rows()
    definitions = bench.recorder.buffer.schema.definitions
    bench.recorder.destination.close()
    (x, y, z, *_), end = np.transpose(rows["next_tool"]), np.array(rows["stamp_ns"]) / 1e9
    assert end[-1] == pytest.approx(103.5)
    assert ((end - 1 / 27 < x) & (x <= end)).all()
    assert y == pytest.approx(np.minimum(np.floor(end - 0.002), 102) + 0.002)
    assert set(z) == {1}
    described = definitions["found"]["observation/tool"][0]
    assert (described["names"][3], described["unit"], described["frame"]) == ("qx", "m", "map")


def test_a_misspelt_frame_and_a_whole_tf_topic_are_named(tmp_path):
    messages = stream("/tf", 30, 100, 101, lambda _: link("odom", "base_link"))
    messages += stream("/a", 30, 100, 101, lambda _: number(1))
    for name, (spec, cause) in enumerate(
        [
            ({"tf": ["odom", "base_lnk"]}, "did you mean 'base_link'"),
            ("/tf", "name two frames with `tf`"),
        ]
    ):
        bench = Bench(tmp_path / str(name), {"observation": {"pose": spec}, "action": "/a"})
        assert not bench.play(messages).rows()
        assert cause in str(bench.recorder.tally.problems.values()).replace("\\", "")


def test_an_outage_does_not_make_a_link_seem_slow(path):
    times = [*np.arange(100, 102, 0.02), 105]
    messages = [(t, "/tf", link("odom", "base", (t, 0, 0))) for t in times]
    messages += stream("/a", 50, 100.004, 110, lambda _: number(1))
    bench = Bench(path, {"observation": {"pose": {"tf": ["odom", "base"]}}, "action": "/a"})
    rows = bench.play(messages).rows()
    bench.recorder.destination.close()
    assert max(np.array(rows["stamp_ns"]) / 1e9 - np.array(rows["next_pose"])[:, 0]) < 0.26
