"""Requests to the `sample` and `update_priorities` services, answered in this process."""

import array
import json

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.nodes.interfaces import Sample, UpdatePriorities, read_message
from replay_buffer_ros.nodes.service.served_buffers import ServedBuffers
from replay_buffer_ros.nodes.service.serving import Samplers

OPTIONS = {
    "seed": 1, "where": {"robot": ["a", 3]}, "shares": [1, 3], "rare_fraction": 0.5,
    "rare_events": ["bump"], "prioritized": True, "alpha": 1, "beta": 0.4, "beta_batches": 3,
    "min_size": 2, "updates_per_step": 100, "n_step": 3, "gamma": 0.9, "frame_stack": 2,
    "columns": ["step", "events", "rare", "robot", "event.slip"], "action_chunk": 2,
    "sequence_length": 3, "episodes": True, "padding": "edge", "hindsight": "future",
    "hindsight_ratio": 0.5, "goal": "x", "achieved": "x", "random_shift": 2,
    "random_crop": [4, 6], "images": ["cam"], "normalize": True, "relabel": True,
}  # fmt: skip
COMPANIONS = {
    "rare_events": ["rare_fraction"],
    "beta_batches": ["prioritized"],
    "hindsight": ["relabel", "goal", "achieved"],
}


@pytest.fixture
def samplers(path, monkeypatch):
    monkeypatch.setattr("replay_buffer_ros.files.sync", lambda _: None)
    fields = {"x": ("int64", ()), "cam": ("uint8", (8, 8))}
    settings = {"capacity": 30, "rare": {"before": 2, "after": 1}, "provenance": {"robot": "a"}}
    with ReplayBuffer.create(path, fields, ("int64", ()), chunk_rows=8, **settings) as buffer:
        for x in np.arange(1, 61).reshape(6, 10):
            observations = {"x": x, "cam": np.ones((10, 8, 8))}
            buffer.add_episode(observations, 2 * x[1:], x[1:], events={"bump": x[1:] % 17 == 0})
        buffer.flush()
        buffer.snapshot("v1")
        yield Samplers(
            ServedBuffers(dict.fromkeys(("live", "demos"), buffer.path)).open, pytest.fail
        )


def description(chance):
    keys = chance.sample(sorted(OPTIONS), chance.randrange(6))
    keys += [other for key in keys for other in COMPANIONS.get(key, ())]
    options = {key: OPTIONS[key] for key in keys}
    buffers = chance.sample(["live", "demos", "live@v1"], 2 if "shares" in keys else 1)
    given = {"name": chance.choice("ab"), "buffers": buffers, "options": options}
    for _ in range(chance.randrange(3)):
        given = chance.changed(given)
    content = json.dumps(given).encode()
    return (chance.spliced(content) if chance.random() < 0.1 else content).decode(errors="replace")


def test_requests(fuzz, samplers):
    def answer(handler, kind, **request):
        response = handler(kind.Request(**request), kind.Response())
        assert response.status != Sample.Response.FAILED, f"{response.message} for {request}"
        return response

    def case(chance):
        text = description(chance)
        size, count = chance.choice([(5, 1), (64, 3)] * 9 + [(0, 1), (1, 0), (2**32 - 1, 2**31)])
        response = answer(
            samplers.sample, Sample, sampler=text, batch_size=size, count=count,
            request_id=chance.randrange(3), statistics=chance.random() < 0.1,
        )  # fmt: skip
        batch = read_message(response.batch)
        if "id" in batch:
            assert np.isfinite(batch["weight"]).all(), text
            if "action_mask" not in batch:
                assert np.isin(batch["action"], range(0, 121, 2)).all(), text
        ids = [*batch.get("id", [])[:3], chance.randrange(-(2**63), 2**63), chance.randrange(99)]
        values = [chance.choice([0, 1e-320, 1, 1e30] * 9 + [-1, np.nan, 1e31]) for _ in ids]
        updated = answer(
            samplers.update_priorities, UpdatePriorities, sampler=text,
            ids=array.array("q", ids), priorities=array.array("d", values),
        )  # fmt: skip
        assert updated.stale <= len(ids)
        return response.status == Sample.Response.OK

    fuzz(case, quick=150)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"option": {"n_step": 3}}, "did you mean 'options'"),
        ({"buffers": "live"}, "buffers cannot be 'live'"),
        ({"options": {"gamma": 10**400}}, "gamma must be a number"),
    ],
)
def test_a_wrong_description_is_named(samplers, given, cause):
    request = Sample.Request(sampler=json.dumps(given), batch_size=1)
    response = samplers.sample(request, Sample.Response())
    assert (response.status, cause in response.message) == (Sample.Response.INVALID, True)
