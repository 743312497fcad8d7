"""Compile or load every kernel now, so that a learner's first request is not slow."""

import tempfile

import numpy as np

from replay_buffer_ros.sampling.sampler import Sampler
from replay_buffer_ros.store import Camera, FieldSpec, ReplayBuffer


def warm_up() -> None:
    spec = ("float32", ())
    observation: dict[str, FieldSpec | Camera] = {"x": spec, "y": Camera((1, 1))}
    with (
        tempfile.TemporaryDirectory() as directory,
        ReplayBuffer.create(directory, observation, spec, capacity=4, min_free_bytes=0) as buffer,
    ):
        buffer.add_episode({"x": np.zeros(3), "y": np.zeros((3, 1, 1))}, np.zeros(2), np.zeros(2))
        for prioritized in (False, True):
            sampler = Sampler(
                [buffer, buffer], n_step=2, prioritized=prioritized, columns=["events"]
            )
            sampler.update_priorities(sampler.sample(2)["id"], np.ones(2))
