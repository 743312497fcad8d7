"""Running means and deviations of observations and actions, and normalisation by them."""

from collections.abc import Sequence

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
        schema = sources[0].schema
        images = {
            *image_names(schema, options),
            *decoded_names([s.buffer for s in sources], schema),
        }
        names = [f"observation/{name}" for name in schema.observation if name not in images]
        self._moments = {name: Moments(schema.columns[name].shape) for name in (*names, "action")}
        self._row_bytes = 8 * sum(schema.columns[name].nbytes for name in self._moments)
        self._has_rows = False
        self._arrays: Batch = {}

    def arrays(self) -> Batch:
        """Return `statistics.<mean|std|min|max>.<column>` for each column."""
        for number, source in enumerate(self._sources):
            if source.view.end > self._seen_end[number]:
                self._add(source, self._seen_end[number])
                self._seen_end[number], self._arrays = source.view.end, {}
        self._arrays = self._arrays or {
            f"{PREFIX}{measure}.{name.replace('/', '.')}": value
            for name, moments in self._moments.items()
            if self._has_rows
            for measure, value in moments.summary().items()
        }
        return self._arrays

    def _add(self, source: SampledBuffer, start: int) -> None:
        view, population = source.view, source.transitions
        scale = sum(population.represented) / max(population.size, 1)
        # Cheaper than the whole population, and enough for the steps since the last batch.
        new = (view.retained & Runs.span(start)) - population.strata.excluded
        for rows in view.transitions(
            new if start else population.runs, block_rows(self._row_bytes)
        ):
            view.check(rows)
            self._has_rows = True
            weights = None if start else scale * population.inclusion_weights(rows)
            for name, moments in self._moments.items():
                moments.add(view.read(name, rows - (name != "action")), weights)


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
