"""Append bags' steps to a buffer, each step once."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import BinaryIO

import numpy as np

from replay_buffer_ros import files
from replay_buffer_ros.bags.finding import Warn, find_bags
from replay_buffer_ros.bags.pairing import BagResult, pair_bag, paired
from replay_buffer_ros.bags.playing import check_topics
from replay_buffer_ros.bags.reader import Bag
from replay_buffer_ros.bags.repeats import StoredSteps
from replay_buffer_ros.bags.room import check_room, most_steps
from replay_buffer_ros.bags.tape import Tape, calls_on, rows_on
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import DiskFullError, InvalidInputError, ReplayBufferError
from replay_buffer_ros.recording.columns import describe
from replay_buffer_ros.recording.target import TargetBuffer
from replay_buffer_ros.store import Array, Manifest


def import_bags(
    paths: Sequence[Path],
    config: Config,
    path: Path | None,
    *,
    dry_run: bool = False,
    allow_eviction: bool = False,
    warn: Warn,
) -> Iterator[BagResult]:
    """Yield a result for each bag. One that cannot be used has an `error`, and stores nothing."""
    if config.step.by == "env":
        raise InvalidInputError(
            "with `step: {by: env}` only RobotEnv makes steps; for a bag, use a copy of the config "
            "without `by`, `type` and `reset_service`"
        )
    with closing(TargetBuffer(config, path, dry_run)) as target:
        new: dict[str, Bag] = {}
        imported, copies = _imported(target), []
        for found in (each for given in paths for each in find_bags(given, warn)):
            try:
                check_topics(bag := Bag(found, config.msg_paths), config, warn)
                identity = bag.content_hash()
            except (ReplayBufferError, OSError) as error:
                yield BagResult(found.path, error=str(error))
                continue
            if identity in imported or identity in new:
                copies.append((bag.path, identity))
            else:
                new[identity] = bag
        for result, identity in _Import(config, target, new).run(allow_eviction):
            imported[identity] = result.steps
            yield result
        for copy, identity in copies:
            yield BagResult(copy, imported[identity], imported[identity])


def _imported(target: TargetBuffer) -> dict[str, int]:
    """The steps of each bag whose import finished. They count even after they are evicted."""
    if target.buffer is None:
        return {}
    view = target.buffer.view()
    counts = {each["content"].get("imported"): 0 for each in view.facts.notes}
    for values, count in view.provenance_counts():
        if (identity := values.get("source_hash")) in counts:
            counts[identity] += count
    return counts


class _Import:
    def __init__(self, config: Config, target: TargetBuffer, bags: dict[str, Bag]) -> None:
        self._config, self._target, self._bags = config, target, bags
        self._stored = StoredSteps()

    def run(self, may_evict: bool) -> Iterator[tuple[BagResult, str]]:
        manifest = None
        for identity, bag in list(self._bags.items()):
            tape = Tape(None, self._target.found)
            result = pair_bag(bag, self._config, tape, only_first=True)
            if tape.first is not None:  # its shapes hold for the other bags
                self._target.found = self._target.found or describe(tape.extractors)
                manifest = self._target.plan(tape.first)
                break
            del self._bags[identity]
            yield result, identity
        if manifest is not None:
            self._check_room(manifest, may_evict)
        for identity, result, file, repeated in self._paired():
            if not (result.error or self._target.dry_run):
                self._store(identity, result, file, repeated)
            yield result, identity

    def _paired(self) -> Iterator[tuple[str, BagResult, BinaryIO, Array]]:
        target = self._target
        directory = files.nearest_existing(target.path) if target.has_path else Path(gettempdir())
        tapes = paired(list(self._bags.values()), self._config, target.found, directory)
        for identity, (result, file) in zip(self._bags, tapes, strict=True):
            stamps, repeated = np.array(result.stamps, np.int64), np.zeros(result.steps, bool)
            if target.buffer is not None and not result.error:
                repeated = self._stored.repeats(
                    target.buffer.view(),
                    target.provenance | {"source_bag": result.path.name},
                    stamps,
                    partial(rows_on, file),
                )
            result.already_stored = int(repeated.sum())
            yield identity, result, file, repeated

    def _check_room(self, manifest: Manifest, may_evict: bool) -> None:
        buffer = self._target.buffer
        held = 0 if buffer is None else buffer.view().in_ring
        check = partial(check_room, self._target.path, manifest, held, may_evict=may_evict)
        try:
            check(sum(most_steps(bag, self._config) for bag in self._bags.values()))
        except ReplayBufferError:  # only then is it worth counting
            check(sum(each.steps - each.already_stored for _, each, _, _ in self._paired()))

    def _store(self, identity: str, result: BagResult, file: BinaryIO, repeated: Array) -> None:
        target, is_repeat = self._target, iter(repeated.tolist())
        target.restart_provenance(source_bag=result.path.name, source_hash=identity)
        follows = False  # whether the newest stored step is the one before on the tape
        for name, *arguments in calls_on(file):
            if name != "write":
                if follows or name == "note":
                    getattr(target, name)(*arguments)
            elif next(is_repeat):
                follows = False
            else:
                row, new_episode, new_take = arguments
                try:
                    target.write(row, new_episode or not follows, new_take or not follows)
                except DiskFullError as error:
                    raise DiskFullError(f"{error}. Import again to go on") from None
                except InvalidInputError as error:
                    raise InvalidInputError(f"{result.path}: {error}") from None
                follows = True
        target.end_episode()
        target.note({"imported": identity})
