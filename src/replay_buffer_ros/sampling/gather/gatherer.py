"""Turn a selection into arrays: transitions, sequences or episodes, with goals for hindsight."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from replay_buffer_ros.checks import check_choice
from replay_buffer_ros.cores import on_all_cores
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.sampling.allocation import SHARE_BYTES, allocator, shares_of
from replay_buffer_ros.sampling.frames.lookup import FrameLookup
from replay_buffer_ros.sampling.gather.annotations import Annotations, split_columns
from replay_buffer_ros.sampling.gather.kernel import NO_LIMITS, NO_MOVES, gather
from replay_buffer_ros.sampling.gather.paging import Paging
from replay_buffer_ros.sampling.gather.plan import BatchLayout
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.schemas import decoded_names
from replay_buffer_ros.sampling.select.selection import Draw
from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.sampling.transforms.windows import extents
from replay_buffer_ros.store import BUFFER_SHIFT, ROW_MASK, Array, Rows, Schema

type Batch = dict[str, Array]
type _Share = tuple[SampledBuffer, Rows, Rows, Rows, int]  # ids, limits, moves and first sample

MAX_BATCH_BYTES = 2_000_000_000  # NumPy's records end at 2 GiB
_NO_HORIZON = 1 << 40
_STEP_SCRATCH = 128  # bytes of ids, places, limits and moves while a step is gathered


class Gatherer:
    """With `relabel`, the n steps stay apart on an axis of their own, for `relabel` to fold."""

    def __init__(self, sources: Sequence[SampledBuffer], options: Options, packing: bool) -> None:
        self._sources = sources
        self._options = options
        self._schema = schema = sources[0].schema
        stored, others = split_columns(schema, options)
        self._annotations = Annotations(sources, others) if others else None
        decoded = decoded_names([each.buffer for each in sources], schema)
        self._frames = FrameLookup(sources, decoded, options, packing) if decoded else None
        self._plan = BatchLayout(schema, options, stored, decoded)
        self._n_step = 1 if options.relabel else options.n_step
        self._horizon = max(self._n_step, options.action_chunk or 1)
        self._stack = options.frame_stack or 1
        self._step_scratch = _STEP_SCRATCH + 8 * max(self._stack, options.action_chunk or 1)
        self._needs_limits = self._horizon > 1 or self._stack > 1
        self._moves_images = bool(options.random_shift or options.random_crop)
        self._has_axes = bool(options.sequence_length or options.episodes or options.relabel)
        self._gamma = options.gamma
        self._needs_random = bool(options.hindsight) or self._moves_images
        self._repeat_edges = options.padding == "edge"
        self._paging = Paging(sources)
        if options.hindsight:
            _check_goals(schema, options)

    @property
    def sample_bytes(self) -> int:
        """The size of one sample, or of one step of an episode."""
        options = self._options
        steps = (options.sequence_length or 1) * (options.n_step if options.relabel else 1)
        return (
            self._plan.sample_bytes + (self._frames.sample_bytes if self._frames else 0)
        ) * steps

    def gather(self, selection: Draw, max_bytes: int = MAX_BATCH_BYTES) -> Batch:
        ids, options = selection.ids, self._options
        batch: Batch = {"id": ids}
        moves = NO_MOVES
        if self._needs_random:
            random = np.random.default_rng(selection.seed)
            moves = random.integers(1 << 40, size=(len(ids), 2, 2))
        if self._has_axes:
            low, high = self._extents(ids, _NO_HORIZON)
            self._check(ids, high, 1)  # damage there could pass for an episode's end
            if options.hindsight:
                batch |= self._goals(ids, low, high, random)
            ids = self._unroll(ids, high, max_bytes)
            batch["mask"] = ids >= 0
            moves = moves.repeat(ids[0].size, axis=0) if self._moves_images else NO_MOVES
        leading = ids.shape
        flat = ids.ravel() if self._has_axes else ids
        nbytes, tasks, outcome_offsets, record, names = self._plan.layout(leading)
        limits = NO_LIMITS
        if self._needs_limits:
            limits = self._extents(flat, self._horizon)
            if len(flat) * (self._step_scratch + 4 * self._n_step) > 2 * max_bytes:
                longest = (limits[1] - (flat & ROW_MASK))[flat >= 0].max() + 1
                self._check_scratch(len(flat), min(self._n_step, int(longest)), max_bytes)
        out = allocator.get()(nbytes)
        self._paging.start_batch()
        if nbytes < 2 * SHARE_BYTES and len(self._sources) == 1:
            self._fill(tasks, outcome_offsets, out, (self._sources[0], flat, limits, moves, 0))
        else:
            shares = self._shares(flat, limits, moves, nbytes)
            fill = partial(self._fill, tasks, outcome_offsets, out)
            on_all_cores(fill, shares, alone=nbytes < 2 * SHARE_BYTES)
        self._paging.end_batch()
        arrays = np.ndarray((), record, out)
        for name in names:
            batch[name] = arrays[name]
        if self._frames:
            self._frames.complete(batch, flat, moves)
        if self._annotations:
            lasts = flat & ROW_MASK
            if self._n_step > 1:
                lasts = np.minimum(lasts + self._n_step - 1, limits[1])
            columns = self._annotations.columns(flat, lasts, max_bytes)
            for key, column in columns.items():
                batch[key] = column.reshape(leading)
        batch["weight"] = selection.weights
        return batch

    def _shares(self, ids: Rows, limits: Rows, moves: Rows, nbytes: int) -> list[_Share]:
        return [
            (source, ids[part], limits[:, part].copy(), moves[part], part.start)
            for source, part in self._parts(ids, shares_of(len(ids), nbytes))
        ]

    def _fill(self, tasks: Rows, outcome_offsets: Rows, out: Array, share: _Share) -> None:
        source, ids, limits, moves, first = share
        if (view := source.view).unchecked.rows:
            view.check(ids[ids >= 0] & ROW_MASK, self._stack, self._horizon)
        gather(
            source.addresses, view.end, view.growing, tasks, outcome_offsets, self._n_step,
            self._gamma, self._schema.has_reward, self._repeat_edges, self._paging.from_disk,
            ids, limits, moves, first, out,
        )  # fmt: skip

    def _check(self, ids: Rows, rows: Rows, after: int) -> None:
        if any(source.view.unchecked.rows for source in self._sources):
            for source, part in self._parts(ids):
                source.view.check(rows[part], 0, after)

    def _check_scratch(self, steps: int, rewards: int, max_bytes: int) -> None:
        if (needed := steps * (self._step_scratch + 4 * rewards)) > 2 * max_bytes:
            raise InvalidInputError(
                f"the request needs {needed:,} bytes of working memory, over the limit of "
                f"{2 * max_bytes:,}; ask for fewer samples or shorter windows"
            )

    def _parts(self, ids: Rows, within: Sequence[slice] = ()) -> list[tuple[SampledBuffer, slice]]:
        """Split into stretches of one buffer each. Padding goes with what it follows."""
        if len(self._sources) == 1:
            return [(self._sources[0], each) for each in within or [slice(0, len(ids))]]
        known = np.maximum.accumulate(np.where(ids >= 0, np.arange(len(ids)), 0))
        owners = ids[known] >> BUFFER_SHIFT
        changes = np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()
        cuts = sorted({*changes, *(each.start for each in within)})
        return [(self._sources[owners[low]], slice(low, high)) for low, high in pairwise(cuts)]

    def _extents(self, ids: Rows, horizon: int) -> Rows:
        if len(self._sources) == 1:
            return extents(self._sources[0], ids, horizon)
        return np.hstack([extents(source, ids[part], horizon) for source, part in self._parts(ids)])

    def _unroll(self, ids: Rows, high: Rows, max_bytes: int) -> Rows:
        """Return the ids on a time axis and an axis of n steps, as asked; -1 past an end."""
        options = self._options
        remaining = high - (ids & ROW_MASK)
        length = int(remaining.max()) + 1 if options.episodes else options.sequence_length
        if (
            options.episodes
            and (nbytes := len(ids) * (length or 1) * self.sample_bytes) > max_bytes
        ):
            raise too_large(nbytes, max_bytes)
        self._check_scratch(
            len(ids) * (length or 1) * (options.n_step if options.relabel else 1), 1, max_bytes
        )
        ahead = np.zeros((), np.int64)
        for size in (length, options.n_step if options.relabel else None):
            if size:
                ahead = np.add.outer(ahead, np.arange(size))
        return np.where(np.greater_equal.outer(remaining, ahead), np.add.outer(ids, ahead), -1)

    def _goals(self, ids: Rows, low: Rows, high: Rows, random: np.random.Generator) -> Batch:
        options = self._options
        earliest = {"future": ids & ROW_MASK, "final": high, "episode": low + 1}
        rows = random.integers(earliest[options.hindsight or ""], high, endpoint=True)
        column = f"observation/{options.achieved}"
        self._check(ids, rows, 0)
        goals = [source.read(column, rows[part]) for source, part in self._parts(ids)]
        return {
            "hindsight_goal": np.concatenate(goals),
            "relabelled": random.random(len(ids)) < options.hindsight_ratio,
        }


def too_large(nbytes: int, limit: int) -> InvalidInputError:
    return InvalidInputError(f"the request is for {nbytes:,} bytes, over the limit of {limit:,}")


def _check_goals(schema: Schema, options: Options) -> None:
    check_choice("goal observation", options.goal, schema.observation)
    check_choice("achieved observation", options.achieved, schema.observation)
    goal, achieved = schema.observation[options.goal], schema.observation[options.achieved]
    if goal != achieved:
        raise InvalidInputError(f"the goal is {goal}, but what is achieved is {achieved}")
