"""Which nodes run together. The launch files and `replay-buffer demo` both start these lists."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from replay_buffer_ros.share import share_directory


class NodeSpec(NamedTuple):
    name: str
    arguments: list[str]
    ends_run: bool = False  # when it exits cleanly, the others are stopped
    program: Sequence[str] = ("-m", "replay_buffer_ros")  # what Python runs


def _options(**values: object) -> list[str]:
    return [f"--{key}={value}" for key, value in values.items() if value not in ("", None)]


def recording(config: str, path: str, meaning: str = "") -> list[NodeSpec]:
    options = _options(config=config, path=path, meaning=meaning)
    return [NodeSpec("replay_buffer", ["record", *options], ends_run=True)]


def default_sim_path(world: str) -> str:
    return f"{Path(world).stem}.zarr"


def simulation(
    world: str, steps: object, rate: object, config: str, path: str, seed: object = None
) -> list[NodeSpec]:
    """In the order in which to stop them, so that the buffer node hears every step."""
    [buffer] = recording(
        config or str(share_directory() / "config" / "sim.yaml"),
        path or default_sim_path(world),
        meaning=f"gridworld {Path(world).stem}",  # every world has the same topics and shapes
    )
    return [
        NodeSpec(
            "gridworld", ["sim", *_options(world=world, steps=steps, rate=rate, seed=seed)], True
        ),
        NodeSpec("learner", ["learn", *_options(world=world, seed=seed)]),
        buffer._replace(ends_run=False),
    ]
