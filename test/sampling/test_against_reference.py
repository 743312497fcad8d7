"""Every combination of windows against a slow version that walks a list of steps."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_buffer_ros import Sampler

from support.buffers import add_steps, create, stored

GAMMA = 0.5
episodes = st.lists(
    st.tuples(st.integers(1, 12), st.booleans(), st.none() | st.integers(1, 12), st.booleans()),
    min_size=1,
    max_size=5,
)
window = st.none() | st.integers(1, 4)
options = st.fixed_dictionaries(
    {
        "n_step": st.integers(1, 4),
        "frame_stack": window,
        "action_chunk": window,
        "sequence_length": window,
        "padding": st.sampled_from(["zero", "edge"]),
        "prioritized": st.booleans(),
        "rare_fraction": st.none() | st.just(0.5),
    }
)


def padded(values, wanted, padding):
    """Each wanted value if it exists, else padding; and the mask."""
    nearest = [min(max(each, min(values)), max(values)) for each in wanted]
    mask = [a == b for a, b in zip(wanted, nearest, strict=True)]
    return [
        n if real or padding == "edge" else 0 for n, real in zip(nearest, mask, strict=True)
    ], mask


def slow_sample(steps, state, options, scale):
    """`steps` maps each kept next state to its row. States count up only within an episode."""
    first = last = state
    while first - 1 in steps:
        first -= 1
    while last + 1 in steps:
        last += 1
    taken = range(state, min(state + options["n_step"] - 1, last) + 1)
    end = steps[taken[-1]]
    sample = {
        "reward": sum(GAMMA**k * scale * each for k, each in enumerate(taken)),
        "discount": 0 if end["terminated"] else GAMMA ** len(taken),
        "terminated": end["terminated"],
        "truncated": end["truncated"],
        "event.bump": any(steps[each].get("bump") for each in taken),
        "step": steps[state]["step"],
        "observation.x": state - 1,
        "next_observation.x": taken[-1],
        "action": 2 * state,
    }
    if size := options["frame_stack"]:
        for name in ("observation", "next_observation"):
            wanted = range(sample[f"{name}.x"] - size + 1, sample[f"{name}.x"] + 1)
            sample[f"{name}.x"], sample[f"{name}_mask"] = padded(
                (first - 1, last), wanted, options["padding"]
            )
    if size := options["action_chunk"]:
        chunk, sample["action_mask"] = padded(
            (first, last), range(state, state + size), options["padding"]
        )
        sample["action"] = [2 * each for each in chunk]
    return sample, last


@pytest.mark.usefixtures("manual_commits")
@given(st.lists(episodes, min_size=1, max_size=2), st.integers(1, 30), options, st.booleans())
def test_windows_match_the_slow_version(histories, capacity, options, relabel):
    with tempfile.TemporaryDirectory() as directory:
        buffers, steps, states_by_id = [], {}, {}
        for number, history in enumerate(histories):
            rare = {"before": 2, "after": 2}
            buffers.append(
                buffer := create(
                    Path(directory, str(number)), capacity=capacity, rare=rare, chunk_rows=8
                )
            )
            for index, (length, terminated, event_at, flush) in enumerate(history):
                start = 1000 * number + 100 * index + 1
                events = {start + event_at: "bump"} if event_at else None
                add_steps(buffer, start, start + length, events, terminated=terminated)
                if flush:
                    buffer.flush()
            rows = stored(buffer)
            for i, state in enumerate(rows["next_x"].tolist()):
                steps[state] = {name: column[i] for name, column in rows.items()}
                states_by_id[rows["id"][i] | number << 56] = state
        triple = (lambda each: 3 * each["next_observation.x"]) if relabel else None
        sampler = Sampler(
            buffers,
            seed=0,
            gamma=GAMMA,
            columns=["event.bump", "step"],
            reward_fn=triple,
            **options,
        )
        batch = sampler.sample(24)
        for buffer in buffers:
            buffer.close()
    length = options["sequence_length"]
    for i, drawn in enumerate(batch.pop("id")):
        state = states_by_id[drawn]
        for offset in range(length or 1):
            found = {
                key: c[i][offset] if length else c[i] for key, c in batch.items() if key != "weight"
            }
            if state + offset > slow_sample(steps, state, options, 1)[1]:
                assert not any(np.any(value) for value in found.values())
                continue
            expected, _ = slow_sample(steps, state + offset, options, 3 if relabel else 1)
            assert {key: value.tolist() for key, value in found.items()} == expected | (
                {"mask": True} if length else {}
            )
