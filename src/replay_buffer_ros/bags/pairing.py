"""Pair bags onto tapes, several at once."""

import math
import multiprocessing
import os
import signal
import tempfile
import threading
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from replay_buffer_ros import files
from replay_buffer_ros.bags.playing import play
from replay_buffer_ros.bags.reader import Bag
from replay_buffer_ros.bags.tape import Tape
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.cores import cores
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.recording.columns import Found
from replay_buffer_ros.recording.recorder import Recorder


@dataclass
class BagResult:
    path: Path
    steps: int = 0  # that the bag gives
    already_stored: int = 0
    episodes: int = 0
    repeated_share: float = 0.0
    unused_commands: int = 0
    advice: list[str] = field(default_factory=list)
    routine: set[str] = field(default_factory=set)  # reasons that were only waited on
    dropped: dict[str, int] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    error: str | None = None  # why the bag was skipped
    stamps: list[int] = field(default_factory=list)  # of each step's end


def pair_bag(
    bag: Bag, config: Config, tape: Tape, *, only_first: bool = False, alone: bool = False
) -> BagResult:
    # Nothing is logged, since the summary says it once.
    recorder = Recorder(config, tape, lambda _: None, has_services=False)
    try:
        play(bag, recorder, only_first=only_first, alone=alone)
    except InvalidInputError as error:
        return BagResult(bag.path, error=str(error))
    recorder.note_drops()
    tally = recorder.tally
    result = BagResult(
        bag.path, problems=tally.problems, routine=tally.routine, advice=tally.advice(math.inf),
        stamps=tape.stamps, **tally.to_json(),
    )  # fmt: skip
    if not result.steps:
        causes = sorted(result.problems, key=lambda reason: -result.dropped.get(reason, 0))
        why = "; ".join(
            dict.fromkeys([*result.advice, *map(result.problems.__getitem__, causes[:3])])
        )
        result.error = f"{bag.path} gives no steps: {why or 'it is too short'}"
    return result


_job: tuple[Sequence[Bag], Config, Found, Path]  # of this worker


def _begin_worker(*job: object) -> None:
    global _job
    _job = job  # type: ignore[assignment]
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_follow_the_parent, daemon=True).start()


def _follow_the_parent() -> None:
    """A pool's workers would otherwise wait for ever after it is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _pair_in_worker(number: int, descriptor: str) -> BagResult:
    bags, config, found, directory = _job
    with files.explaining_full_disk(directory), open(descriptor, "wb") as file:
        return pair_bag(bags[number], config, Tape(file, found))


def paired(
    bags: Sequence[Bag], config: Config, found: Found, directory: Path
) -> Iterator[tuple[BagResult, BinaryIO]]:
    """Yield each bag's result and its tape, in order. The tape lasts until the next is taken."""
    if (workers := min(cores(), len(bags))) <= 1:
        for bag in bags:
            with tempfile.TemporaryFile(dir=directory) as file:
                with files.explaining_full_disk(directory):
                    result = pair_bag(bag, config, Tape(file, found), alone=True)
                    file.flush()
                yield result, file
        return
    with ExitStack() as stack:
        # Forked, since a fresh interpreter takes longer to start than a short bag takes to pair.
        context = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(
            workers, context, _begin_worker, (bags, config, found, directory)
        )
        stack.callback(pool.shutdown, cancel_futures=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pool.submit(int)  # starts them all, before any tape exists for them to keep open
        running: deque[tuple[Future[BagResult], BinaryIO]] = deque()
        for number in range(len(bags) + workers):
            if number < len(bags):
                tape = stack.enter_context(tempfile.TemporaryFile(dir=directory))
                running.append(
                    (
                        pool.submit(
                            _pair_in_worker, number, f"/proc/{os.getpid()}/fd/{tape.fileno()}"
                        ),
                        tape,
                    )
                )
            if number >= workers:
                future, done = running.popleft()
                with done:
                    yield future.result(), done
