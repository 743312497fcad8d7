"""Decide which transitions a batch holds, and with what weights. It never reads their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from replay_buffer_ros.errors import InvalidInputError, NotReadyError, RateLimitedError
from replay_buffer_ros.sampling.native import kernel, random_fraction, random_state
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.select.prioritized import PrioritizedSelector
from replay_buffer_ros.sampling.select.saved_priorities import MAX_PRIORITY, MIN_PRIORITY
from replay_buffer_ros.sampling.select.uniform import UniformSelector
from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.store import BUFFER_SHIFT, Array, Rows, check_known, filter_keys

_ID, _WEIGHT = np.dtype(np.int64), np.dtype(np.float32)


@dataclass(slots=True)
class Draw:
    ids: Rows
    weights: Array
    seed: int  # for the transforms, so that any process gathers the same batch


class Selector:
    def __init__(
        self, sources: Sequence[SampledBuffer], options: Options, name: str | None
    ) -> None:
        self.batches = 0
        self.stale_updates = 0
        self._sources = sources
        self._options = options
        self._state = random_state(options.seed)
        paths = [None if source.is_absent else source.buffer.path for source in sources]
        repeats = [paths[:at].count(path) for at, path in enumerate(paths)]
        self._distinct = [
            source
            for source, n in zip(sources, repeats, strict=True)
            if not (n or source.is_absent)
        ]
        self._prioritized = [
            PrioritizedSelector(
                source,
                options.alpha,
                None if source.is_absent else name and name + f"@{n}" * bool(n),
            )
            for source, n in zip(sources, repeats, strict=True)
            if options.prioritized
        ]
        # Buffers without a share of their own join the one before.
        self._pools: list[tuple[float, list[SampledBuffer]]] = []
        for source, share in zip(sources, options.shares or repeat(None), strict=False):
            if share is not None or not self._pools:
                self._pools.append((1 if share is None else share, []))
            self._pools[-1][1].append(source)
        self._selectors: Sequence[PrioritizedSelector | UniformSelector] = self._prioritized or [
            UniformSelector(source) for source in sources
        ]
        self._rare_fraction = -1.0 if options.rare_fraction is None else options.rare_fraction

    def go_on_from(self, earlier: "Selector") -> None:
        self.batches, self.stale_updates = earlier.batches, earlier.stale_updates
        self.random_state = earlier.random_state
        for ours, theirs in zip(self._prioritized, earlier._prioritized, strict=True):
            ours.inherit(theirs)

    @property
    def new_steps(self) -> int:
        """Transitions recorded since the buffers were opened."""
        return sum(max(s.view.recorded - s.buffer.recorded_at_open, 0) for s in self._distinct)

    @property
    def random_state(self) -> int:
        """Set it back to draw the same batches again."""
        return int(self._state.item(0))

    @random_state.setter
    def random_state(self, state: int) -> None:
        self._state[0] = state

    def allowed(self, wanted: int) -> int:
        """Return how many of the `wanted` batches may be drawn now, or raise why none may."""
        options, size = self._options, 0
        for source in self._sources:
            size += source.population.size
        if size < options.min_size or (options.shares and not self._can_share()):
            raise self._not_ready(size)
        if options.updates_per_step is None:
            return wanted
        budget = int(options.updates_per_step * self.new_steps + 1e-9) - self.batches
        if budget < 1:
            raise RateLimitedError(
                f"rate limited: {self.batches} batches were drawn for {self.new_steps} new steps "
                f"at updates_per_step={options.updates_per_step:g}"
            )
        return min(wanted, budget)

    def _can_share(self) -> bool:
        has_any = any(
            share and each.population.size for share, pool in self._pools for each in pool
        )
        return has_any and not self._starved()

    def _starved(self) -> list[SampledBuffer]:
        return [
            pool[0]
            for share, pool in self._pools
            if share
            and not any(each.population.size for each in pool)
            and not all(each.is_absent for each in pool)
        ]

    def _not_ready(self, size: int) -> NotReadyError:
        options = self._options
        views = [source.view for source in self._sources]
        if any(view.end for view in views):
            keys = [key for source in self._sources for key in source.where]
            check_known(keys, set().union(*map(filter_keys, views)))
        starved = self._starved() if options.shares else []
        what = "whole episodes" if options.episodes else "transitions"
        if where := (starved or self._sources)[0].where:
            what += f" where {dict(where)}"
        if starved:
            return NotReadyError(f"{starved[0].buffer.path} has a share, but no {what} yet")
        return NotReadyError(f"the buffer holds {size} {what}, and min_size is {options.min_size}")

    def select(self, batch_size: int, batches: int) -> Draw:
        """Draw `batches` batches, one after the other, after `allowed` has agreed."""
        ids = np.empty(batch_size * batches, _ID)
        weights = np.empty(batch_size * batches, _WEIGHT)
        if batches == 1 and len(self._selectors) == 1:
            self._fill(self._selectors[0], ids, weights)
            self.batches += 1
        else:
            for start in range(0, len(ids), batch_size):
                cuts = start + self._split(batch_size)
                for selector, low, high in zip(self._selectors, cuts, cuts[1:], strict=False):
                    if low < high:
                        self._fill(selector, ids[low:high], weights[low:high])
                self.batches += 1
        return Draw(ids, weights, self._state.item(0))

    def _split(self, batch_size: int) -> Rows:
        """Give each buffer its share, rounding at random so that no share is lost."""
        if len(self._sources) == 1:
            return np.array([0, batch_size])
        parts: list[float] = []
        for share, pool in self._pools:
            sizes = [each.population.size for each in pool]
            parts += [share * (size / max(sum(sizes), 1)) for size in sizes]
        shares = np.cumsum(parts)
        cuts = shares / shares[-1] * batch_size + _fraction(self._state)
        return np.concatenate(([0], np.minimum(cuts.astype(np.int64), batch_size)))

    def _fill(
        self, selector: PrioritizedSelector | UniformSelector, ids: Rows, weights: Array
    ) -> None:
        beta = self._options.beta
        if self._options.beta_batches:
            beta += (1 - beta) * min(1, self.batches / self._options.beta_batches)
        selector.draw(self._state, self._rare_fraction, beta, ids, weights)

    def update_priorities(self, ids: Rows, priorities: Array) -> int:
        """Take what `checked_priorities` returned, and return how many ids were stale."""
        if not self._prioritized:
            return 0
        masses = np.maximum(priorities, MIN_PRIORITY) ** self._options.alpha
        if len(self._prioritized) == 1:
            live = self._prioritized[0].update(ids, masses)
        else:
            owners = ids >> BUFFER_SHIFT
            live = sum(
                selector.update(ids[owners == number], masses[owners == number])
                for number, selector in enumerate(self._prioritized)
            )
        self.stale_updates += len(ids) - live
        return len(ids) - live

    def save(self) -> None:
        for selector in self._prioritized:
            selector.save()


def _on_host(values: Any) -> Any:
    """A PyTorch tensor may be on a GPU, need gradients, or have a type that NumPy lacks."""
    if not hasattr(values, "detach"):
        return values
    host = values.detach().cpu()
    return host.double() if host.is_floating_point() else host


def checked_priorities(ids: ArrayLike, priorities: ArrayLike) -> tuple[Rows, Array]:
    try:
        keys, values = (
            np.asarray(_on_host(ids)).ravel(),
            np.asarray(_on_host(priorities), np.float64).ravel(),
        )
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"ids and priorities must be arrays of numbers: {error}") from None
    if len(keys) != len(values):
        raise InvalidInputError(f"there are {len(keys)} ids but {len(values)} priorities")
    if keys.dtype != np.int64:
        if len(keys) and keys.dtype.kind not in "iu":
            raise InvalidInputError(f"ids must be the batch's int64 ids, not {keys.dtype} values")
        keys = keys.astype(np.int64)
    # These find a NaN too, and are several times quicker than `min` and `max`.
    for at in (values.argmin(), values.argmax()) if len(values) else ():
        if not 0 <= (value := values.item(at)) <= MAX_PRIORITY:
            raise InvalidInputError(
                f"priority {value} is not a number from 0 to {MAX_PRIORITY:g}; none was changed"
            )
    return keys, values


@kernel
def _fraction(state: Array) -> float:
    return random_fraction(state)
