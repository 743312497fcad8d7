"""Recompute rewards with the caller's function, after hindsight has changed the goals.

This runs in the learner's process, because a function never travels over the service.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.transforms.windows import n_step_returns
from replay_buffer_ros.store import REWARD, Array, Field

#: Takes single steps. Returns their rewards, or (rewards, whether each reached the goal).
type RewardFunction = Callable[[Batch], ArrayLike | tuple[ArrayLike, ArrayLike]]

_PER_SAMPLE = ("id", "weight", "hindsight_goal", "relabelled")


def relabel(batch: Batch, options: Options, function: RewardFunction) -> Batch:
    """Take a batch whose last leading axis holds n single steps, and fold that axis away."""
    mask = batch.pop("mask")
    steps = {key: column for key, column in batch.items() if key not in _PER_SAMPLE}
    terminated, truncated = steps["terminated"], steps["truncated"]
    rewards, reached = _evaluate(function, steps, mask, options)
    if options.hindsight:
        originally_reached = reached
        _replace_goals(steps, batch.pop("hindsight_goal"), batch["relabelled"], mask, options)
        rewards, reached = _evaluate(function, steps, mask, options)
        if reached is not None and originally_reached is not None:
            other_end = terminated & (~originally_reached | _has_other_event(steps, options))
            relabelled = _spread(batch["relabelled"], mask.ndim)
            ended = terminated
            terminated = np.where(relabelled, reached | other_end, terminated)
            truncated = truncated | (ended & ~terminated)
    mask = mask & (np.cumsum(terminated, -1) - terminated == 0)
    if mask.ndim == 3:  # a sequence stops where its goal is reached
        ends = terminated[..., 0]
        mask &= (np.cumsum(ends, -1) - ends == 0)[..., None]
    steps |= {"terminated": terminated, "truncated": truncated}
    folded = _fold(steps, rewards, mask, options)
    return {key: batch[key] for key in _PER_SAMPLE if key in batch} | folded


def _has_other_event(steps: Batch, options: Options) -> Array:
    """A crash on the old goal would have ended the episode under any goal."""
    of_the_goal = {f"event.{name}" for name in options.goal_events}
    others = (steps[key] for key in steps.keys() - of_the_goal if key.startswith("event."))
    return sum(others, np.zeros_like(steps["terminated"]))


def _spread(per_sample: Array, axes: int) -> Array:
    """Insert axes after the first, up to `axes` leading ones."""
    return per_sample[(slice(None),) + (None,) * (axes - 1)]


def _evaluate(
    function: RewardFunction, steps: Batch, mask: Array, options: Options
) -> tuple[Array, Array | None]:
    """Call the function on the real steps alone, each with one frame and one action."""
    flat, real = {}, mask.ravel().nonzero()[0]

    def of_real_steps(column: Array) -> Array:
        return column.reshape(mask.size, *column.shape[mask.ndim :]).take(real, 0)

    for key, column in steps.items():
        if "observation." in key and options.frame_stack:
            flat[key] = of_real_steps(column[(slice(None),) * mask.ndim + (-1,)])
        elif key == "action" and options.action_chunk:
            flat[key] = of_real_steps(column[(slice(None),) * mask.ndim + (0,)])
        elif not key.endswith("_mask") or "." in key:
            flat[key] = of_real_steps(column)
    result, count = function(flat), len(real)
    given, flags = result if isinstance(result, tuple) else (result, None)
    rewards = np.zeros(mask.shape, np.float32)
    rewards[mask] = REWARD.coerce("the result of reward_fn", given, count)
    if not np.isfinite(rewards).all():
        raise InvalidInputError("reward_fn returned a reward that is not finite")
    if flags is None:
        return rewards, None
    reached = np.zeros(mask.shape, bool)
    reached[mask] = Field(reached.dtype).coerce("the second result of reward_fn", flags, count)
    return rewards, reached


def _replace_goals(
    steps: Batch, goals: Array, relabelled: Array, mask: Array, options: Options
) -> None:
    for prefix in ("observation", "next_observation"):
        real = mask
        if options.frame_stack:
            real = mask[..., None] & (steps[f"{prefix}_mask"] | (options.padding == "edge"))
        chosen = real & _spread(relabelled, real.ndim)
        steps[f"{prefix}.{options.goal}"][chosen] = goals[chosen.nonzero()[0]]


def _fold(steps: Batch, rewards: Array, mask: Array, options: Options) -> Batch:
    leading, counts = mask.shape[:-1], mask.sum(-1).ravel()
    first = np.arange(0, mask.size, mask.shape[-1])
    last, padding = first + np.maximum(counts - 1, 0), (counts == 0).nonzero()[0]
    folded = {}
    for key, column in steps.items():
        flat = column.reshape(mask.size, *column.shape[mask.ndim :])
        if key.startswith("event."):
            if key not in options.columns and "events" not in options.columns:
                continue
            values = (column & mask).any(-1).ravel()
        else:
            at_end = key.startswith("next_observation") or key in ("terminated", "truncated")
            values = flat if len(flat) == len(first) else flat.take(last if at_end else first, 0)
            if len(padding):
                values[padding] = b"" if values.dtype == object else np.zeros((), values.dtype)
        folded[key] = values.reshape(*leading, *values.shape[1:])
    folded["reward"], folded["discount"] = np.empty((2, *leading), np.float32)
    n_step_returns(
        rewards.reshape(len(counts), -1), counts, folded["terminated"].ravel().view(np.uint8),
        options.gamma, folded["reward"].reshape(-1), folded["discount"].reshape(-1),
    )  # fmt: skip
    return folded | ({"mask": mask[..., 0]} if len(leading) > 1 else {})
