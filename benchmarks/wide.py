"""Every sampling feature on inputs other than the two that were tuned."""

from functools import partial

import numpy as np

from benchmarks.timing import duration, heading, medians, row, seconds
from benchmarks.workloads import Workload
from replay_buffer_ros import ReplayBuffer, Sampler

GOAL = ("float32", (3,))
STATE = {"state": ("float32", (25,)), "achieved_goal": GOAL, "desired_goal": GOAL}


def reach(steps):
    gap = steps["next_observation.achieved_goal"] - steps["next_observation.desired_goal"]
    return -np.abs(gap).sum(1), ~gap.any(1)


FEATURES = {
    "uniform": {},
    "prioritised, with update": {"prioritized": True},
    "rare share": {"rare_fraction": 0.25},
    "5-step": {"n_step": 5},
    "stack of 4": {"frame_stack": 4},
    "chunk of 16": {"action_chunk": 16},
    "sequence of 16": {"sequence_length": 16},
    "whole episodes": {"episodes": True},
    "hindsight": {"hindsight": "future", "reward_fn": reach},
    "normalised": {"normalize": True},
    "events and provenance": {"columns": ["events", "robot"]},
    "filtered": {"where": {"robot": "a"}},
}


def drawing(buffer, size, **options):
    sampler = Sampler(buffer, **options)
    if not options.get("prioritized"):
        return partial(sampler.sample, size)
    priorities = np.random.default_rng(0).random(size)
    return lambda: sampler.update_priorities(sampler.sample(size)["id"], priorities)


def adding(buffer):
    """Return a function that adds a step; every 50th is a collision and ends the episode."""
    observation = {
        name: np.zeros(f.shape, f.dtype) for name, f in buffer.schema.observation.items()
    }
    action, steps = np.zeros(buffer.schema.action.shape, np.float32), 0

    def add():
        nonlocal steps
        if steps % 50 == 0:
            buffer.start_episode(observation)
        ends = (steps := steps + 1) % 50 == 0
        buffer.add(action, 0.0, observation, ends, events=["collision"] * (steps % 5000 == 0))

    return add


def run(directory):
    features(directory)
    print()
    shapes(directory)


def features(directory):
    heading("Feature", "Batch 1", "Batch 256", "Batch 4,096", "Add a step, then batch 256")
    collisions = {"collision": np.arange(50) == 49}
    workload = Workload(STATE, 500_000, action_size=4, episode_length=50)
    settings = {"capacity": 200_000, "provenance": {"robot": "a"}, "rare": {"before": 5}}
    with workload.fill(directory / "features", collisions, **settings) as buffer:
        add = adding(buffer)
        for name, options in FEATURES.items():
            draws = {size: drawing(buffer, size, **options) for size in (1, 256, 4096)}
            times = medians(draws, 3) | medians({"add": lambda d=draws: (add(), d[256]())}, 3)
            row(name, *map(duration, times.values()))


def shapes(directory):
    heading("Data", "Fill, per step", "Open", "Batch 256", "Prioritised round", "Add one")
    state = {"state": ("float32", (16,))}
    workloads = {
        "100 steps": (Workload(state, 100, episode_length=10), {}),
        "episodes of 2 steps": (Workload(state, 20_000, episode_length=2), {}),
        "100 scalar columns": (
            Workload({f"c{n}": ("float64", ()) for n in range(100)}, 100_000),
            {},
        ),
        "float16 [7, 5]": (Workload({"state": ("float16", (7, 5))}, 1_000_000), {}),
        "480×640 RGB": (
            Workload({"image": ("uint8", (480, 640, 3))}, 1000, episode_length=100),
            {},
        ),
        "reservoir of 100,000": (
            Workload(state, 1_000_000),
            {"capacity": 100_000, "retention": "reservoir"},
        ),
    }
    for number, (name, (workload, settings)) in enumerate(workloads.items()):
        path = directory / str(number)
        filling = seconds(lambda p=path, w=workload, s=settings: w.fill(p, **s).close())
        opening = seconds(lambda p=path: len(ReplayBuffer.open(p)))
        with ReplayBuffer.open(path, "a") as buffer:
            draws = {each: drawing(buffer, 256, prioritized=each) for each in (False, True)}
            times = [*medians(draws, 3).values(), *medians({"add": adding(buffer)}, 1).values()]
        row(name, *map(duration, (filling / workload.capacity, opening, *times)))
