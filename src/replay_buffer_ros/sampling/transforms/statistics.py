"""Running means and deviations of observations and actions, and normalisation by them."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from replay_buffer_ros.moments import Moments
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.schemas import decoded_names, image_names
from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.store import Runs, block_rows

PREFIX = "statistics."
_SMALLEST_DEVIATION = 1e-6


class RunningStatistics:
    """Starts from the kept transitions, weighted as recorded, then adds each new one."""

    def __init__(self, sources: Sequence[SampledBuffer], options: Options) -> None:
        self._sources = sources
        self._seen_end = [0] * len(sources)
        self._excluded = [source.transitions.strata.excluded for source in sources]
        schema = sources[0].schema
        images = {
            *image_names(schema, options),
            *decoded_names([s.buffer for s in sources], schema),
        }
        names = [f"observation/{name}" for name in schema.observation if name not in images]
        # One row of moments holds all columns, side by side.
        self._shapes = {name: schema.columns[name].shape for name in (*names, "action")}
        self._edges = np.cumsum([0, *map(math.prod, self._shapes.values())]).tolist()
        self._moments = Moments((self._edges[-1],))
        self._block_rows = block_rows(8 * self._edges[-1])
        self._has_rows = False
        self._arrays: Batch = {}

    def arrays(self) -> Batch:
        """Return `statistics.<mean|std|min|max>.<column>` for each column."""
        for number, source in enumerate(self._sources):
            view, seen, excluded = (
                source.view,
                self._seen_end[number],
                source.transitions.strata.excluded,
            )
            if excluded is not self._excluded[number]:  # a label may have let earlier steps in
                admitted = (self._excluded[number] - excluded) & Runs.span(0, seen)
                self._add(source, admitted & view.kept, weighted=True)
            if view.end > seen:
                self._add(source, self._since(source, seen), weighted=not seen)
            self._seen_end[number], self._excluded[number] = view.end, excluded
        if self._has_rows and not self._arrays:
            self._arrays = {
                f"{PREFIX}{measure}.{name.replace('/', '.')}": values[low:high].reshape(shape)
                for measure, values in self._moments.summary().items()
                for (name, shape), (low, high) in zip(
                    self._shapes.items(), pairwise(self._edges), strict=True
                )
            }
        return self._arrays

    @staticmethod
    def _since(source: SampledBuffer, start: int) -> Runs:
        view, excluded = source.view, source.transitions.strata.excluded
        if not start:
            return source.transitions.runs
        new = Runs.span(start, view.end)
        is_plain = start > view.first and view.reservoir is None and not excluded
        return new if is_plain else (view.retained & new) - excluded

    def _add(self, source: SampledBuffer, runs: Runs, weighted: bool) -> None:
        view, population = source.view, source.transitions
        scale = sum(population.represented) / max(population.size, 1)
        for rows in view.transitions(runs, self._block_rows):
            view.check(rows)
            self._has_rows, self._arrays = True, {}
            columns = [
                view.read(name, rows - (name != "action")).reshape(len(rows), -1)
                for name in self._shapes
            ]
            weights = scale * population.inclusion_weights(rows) if weighted else None
            self._moments.add(np.hstack(columns, dtype=np.float64), weights)


def by_column(arrays: Batch) -> dict[str, Batch]:
    """Take the statistics out of `arrays`, as column -> measure -> values."""
    columns: dict[str, Batch] = {}
    for key in [key for key in arrays if key.startswith(PREFIX)]:
        _, measure, column = key.split(".", 2)
        columns.setdefault(column, {})[measure] = arrays.pop(key).copy()
    return columns


def normalize(batch: Batch, statistics: dict[str, Batch], options: Options) -> None:
    """Give each observation mean 0 and deviation 1, as float32. Padding stays 0."""
    for name, measures in statistics.items():
        if name == "action":
            continue
        # A constant is only centred: dividing by its deviation would blow up its first change.
        deviation = np.where(measures["std"] < _SMALLEST_DEVIATION, 1, measures["std"])
        for prefix in ("", "next_"):
            values = ((batch[prefix + name] - measures["mean"]) / deviation).astype(np.float32)
            if "mask" in batch:
                values[~batch["mask"]] = 0
            if options.frame_stack and options.padding == "zero":
                values[~batch[f"{prefix}observation_mask"]] = 0
            batch[prefix + name] = values
