"""Buffers whose state counts up, so that any row can be checked on its own."""

import hashlib

import numpy as np

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.store.format.schema import TERMINATED, TRUNCATED


def create(path, **settings):
    return ReplayBuffer.create(path, {"x": ("int64", ())}, ("int64", ()), **settings)


def add_step(buffer, state, **more):
    """Step from `state - 1` to `state`, with action `2 * state` and reward `state`."""
    buffer.add(2 * state, float(state), {"x": state}, **more)


def add_steps(buffer, first, last, events=None, **at_end):
    """One episode through states `first` to `last`. `events` maps a state to its event."""
    buffer.start_episode({"x": first})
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
    return rows["next_x"].tolist()


def protected_states(buffer):
    rows = stored(buffer)
    return rows["next_x"][rows["rare"]].tolist()


def fingerprint(path):
    """Every file's name and content, to show that nothing on disk changed."""
    files = sorted(each for each in path.rglob("*") if each.is_file())
    return {str(each): hashlib.sha256(each.read_bytes()).hexdigest() for each in files}
