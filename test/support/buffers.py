"""Buffers whose state counts up, so that any row can be checked on its own."""

import hashlib
import io
from functools import cache

import numpy as np
from PIL import Image

from replay_buffer_ros import Camera, ReplayBuffer
from replay_buffer_ros.store.format.schema import TERMINATED, TRUNCATED

CAMERAS = {"photo": Camera((16, 24, 3), "jpeg"), "depth": Camera((8, 12), "lossless", "uint16")}


def create(path, cameras=False, **settings):
    observation = {"x": ("int64", ())} | (CAMERAS if cameras else {})
    return ReplayBuffer.create(path, observation, ("int64", ()), **settings)


@cache
def _photo(number):
    pixels = np.random.default_rng(number).integers(number + 1, size=(16, 24, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue(), np.asarray(Image.open(file))


def photo(state):
    """A JPEG's bytes, and its pixels as Pillow decodes them. Two states in a row share one."""
    return _photo(int(state) // 2 % 251)


def depth(state):
    return (np.arange(96).reshape(8, 12) ** (state % 4) + state).astype(np.uint16)


def seen(buffer, state):
    if "photo" not in buffer.schema.observation:
        return {"x": state}
    return {"x": state, "photo": photo(state)[0], "depth": depth(state)}


def assert_frames(columns, prefix=""):
    for state, *frames in zip(*(columns[prefix + n] for n in ("x", *CAMERAS)), strict=True):
        assert (frames[0] == photo(state)[1]).all()
        assert (frames[1] == depth(state)).all()


def add_step(buffer, state, **more):
    """Step from `state - 1` to `state`, with action `2 * state` and reward `state`."""
    buffer.add(2 * state, float(state), seen(buffer, state), **more)


def add_steps(buffer, first, last, events=None, **at_end):
    """One episode through states `first` to `last`. `events` maps a state to its event."""
    buffer.start_episode(seen(buffer, first))
    for state in range(first + 1, last + 1):
        named = [events[state]] if events and state in events else []
        add_step(buffer, state, events=named, **(at_end if state == last else {}))


def stored(buffer):
    """Return every kept transition as columns, read without the sampler."""
    view = buffer.view()
    rows = np.concatenate([np.empty(0, np.int64), *view.transitions(view.kept)])
    columns = {name: view.read(name, rows) for name in ("episode", "step", "stamp_ns")}
    for name in view.schema.values:
        if name.startswith("observation/"):
            columns[name.partition("/")[2]] = view.read(name, rows - 1)
            columns["next_" + name.partition("/")[2]] = view.read(name, rows)
        else:
            columns[name.removeprefix("extra/")] = view.read(name, rows)
    for bit, name in enumerate(view.facts.events):
        columns[name] = view.events(rows) >> bit & 1 != 0
    flags = view.flags(rows)
    return columns | {
        "id": view.facts.ids(rows),
        "terminated": flags & TERMINATED != 0,
        "truncated": flags & TRUNCATED != 0,
        "rare": view.protected.contains(rows),
    }


def states(buffer):
    """Return the kept next states, after checking that each row is whole."""
    rows = stored(buffer)
    assert (rows["next_x"] == rows["x"] + 1).all()
    assert (rows["action"] == 2 * rows["next_x"]).all()
    assert (rows["reward"] == rows["next_x"].astype(np.float32)).all()
    assert len(rows["x"]) == len(buffer)
    for prefix in ("", "next_") * ("photo" in rows):
        assert_frames(rows, prefix)
    return rows["next_x"].tolist()


def protected_states(buffer):
    rows = stored(buffer)
    return rows["next_x"][rows["rare"]].tolist()


def fingerprint(path):
    """Every file's name and content, to show that nothing on disk changed."""
    files = sorted(each for each in path.rglob("*") if each.is_file())
    return {str(each): hashlib.sha256(each.read_bytes()).hexdigest() for each in files}
