"""The public face of the store."""

import logging
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from replay_buffer_ros import files
from replay_buffer_ros.checks import check_choice, check_count
from replay_buffer_ros.errors import DiskFullError, InvalidInputError, NotFoundError
from replay_buffer_ros.paths import PathLike, full_path
from replay_buffer_ros.store import snapshots
from replay_buffer_ros.store.creation import check_free, create_buffer, plan_at
from replay_buffer_ros.store.encoding import Encoder
from replay_buffer_ros.store.episode_list import list_episodes
from replay_buffer_ros.store.format.camera import Camera
from replay_buffer_ros.store.format.field import Field, FieldSpec
from replay_buffer_ros.store.format.journal import plain_json
from replay_buffer_ros.store.format.layout import changed_settings
from replay_buffer_ros.store.format.manifest import read_manifest
from replay_buffer_ros.store.format.schema import TERMINATED, TRUNCATED, Schema, differences
from replay_buffer_ros.store.labels.file import append_label
from replay_buffer_ros.store.labels.giving import Episodes, label_record
from replay_buffer_ros.store.lock import WriterLock, has_writer
from replay_buffer_ros.store.log import Log
from replay_buffer_ros.store.retention.fitting import misfit
from replay_buffer_ros.store.retention.settings import RareSpec, Settings
from replay_buffer_ros.store.summary import summarise
from replay_buffer_ros.store.verification import verify
from replay_buffer_ros.store.view import View
from replay_buffer_ros.store.writer import Writer

type Observation = Mapping[str, Any]  # arrays; for a Camera also a JPEG's bytes

_STAMP = Field(np.dtype("int64"))
_WRITER_PROBE_S = 0.1
logger = logging.getLogger(__name__)


class ReplayBuffer:
    """Transitions in a Zarr group on disk. Use `create` or `open`.

    One thread may write while others read. A read-only buffer follows a live writer.
    """

    def __init__(self, log: Log) -> None:
        log.check_on_opening()
        self.path = log.root
        self.schema = log.schema
        self.id = log.manifest.buffer_id
        #: The name, time, size and content hash, if this is a snapshot.
        self.snapshot_info = log.manifest.snapshot
        self.recorded_at_open = log.recorded
        self._log = log
        self._lock = threading.RLock()
        self._encoder = Encoder(self.schema)
        self._writer: Writer | None = None
        self._opening: tuple[list[bytes], int] | None = None
        self._in_episode = self._same_take = False
        self._closed = False
        self._next_probe = 0.0

    @classmethod
    def create(
        cls,
        path: PathLike,
        observation: Mapping[str, FieldSpec | Camera],
        action: FieldSpec,
        *,
        capacity: int | None = None,
        rare: RareSpec = None,
        retention: Literal["fifo", "reservoir"] = "fifo",
        seed: int = 0,
        max_bytes: int | None = None,
        min_free_bytes: int | None = None,
        reward: bool = True,
        extras: Mapping[str, FieldSpec] | None = None,
        definitions: Mapping[str, Any] | None = None,
        provenance: Mapping[str, Any] | None = None,
        chunk_rows: int | None = None,
    ) -> Self:
        """Make a buffer in a new or empty directory and open it for writing.

        Args:
            path: The directory.
            observation: Each observation's name and its (dtype, shape), or a `Camera`.
            action: The action's (dtype, shape).
            capacity: Transitions in the ring or reservoir. Protected ones come on top.
                By default a million, or what half of the free space holds.
            rare: `before`, `after`, `max_length`, `capacity` and `events`, or False.
            retention: Keep the newest transitions, or a uniform sample of all.
            seed: Decides which transitions or incidents a reservoir keeps.
            max_bytes: A budget that shrinks the ring.
            min_free_bytes: Free space at which `add` raises DiskFullError.
            reward: False for data without a reward.
            extras: Further values of each step, by name.
            definitions: What the values mean, as JSON; `open` can check it.
            provenance: Where the first transitions come from, as JSON.
            chunk_rows: Rows in every chunk, a power of two, instead of a size from `capacity`.
        """
        root = full_path(path)
        meaning = plain_json("definitions", definitions or {})
        schema = Schema.parse(observation, action, reward, extras, meaning)
        settings = {
            "retention": retention, "seed": seed, "rare": rare, "max_bytes": max_bytes,
            "min_free_bytes": min_free_bytes,
        } | ({} if capacity is None else {"capacity": capacity})  # fmt: skip
        origin = plain_json("provenance", provenance or {})
        manifest, remark = plan_at(root, schema, settings, chunk_rows)
        lock = create_buffer(root, manifest)
        if remark:
            logger.warning("%s", remark)
        return cls._open_locked(root, lock, origin)

    @classmethod
    def open(
        cls,
        path: PathLike,
        mode: Literal["r", "a"] = "r",
        *,
        snapshot: str | None = None,
        definitions: Mapping[str, Any] | None = None,
        provenance: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Self:
        """Open a buffer or one of its snapshots, with all intact rows past the last commit.

        Args:
            path: The directory.
            mode: "r" to read, or "a" to be the one writer.
            snapshot: The name of a snapshot to read instead.
            definitions: Refuse the buffer unless it has these.
            provenance: Replaces the last run's provenance for new transitions.
            **settings: New `capacity`, `rare`, `max_bytes` or `min_free_bytes`, for a writer.
        """
        check_choice("mode", mode, ("r", "a"))
        root = full_path(path)
        if snapshot is not None:
            root = snapshots.snapshot_path(root, snapshot)
        manifest = read_manifest(root)
        if definitions is not None:
            given = plain_json("definitions", definitions)
            if changed := differences(manifest.schema.definitions, given):
                raise InvalidInputError(
                    f"{root} holds data with another meaning: {'; '.join(changed)}. Use a new path"
                )
        if mode == "r":
            if settings or provenance is not None:
                raise InvalidInputError(f"{next(iter(settings), 'provenance')} needs mode='a'")
            return cls(Log(root))
        check_free(root, manifest)
        wanted = changed_settings(manifest, settings)
        origin = None if provenance is None else plain_json("provenance", provenance)
        buffer = cls._open_locked(root, WriterLock(root), origin)
        if "capacity" in settings and (remark := misfit(root, manifest, wanted)):
            logger.warning("%s", remark)
        buffer.configure(**settings)
        return buffer

    @classmethod
    def _open_locked(
        cls, root: Path, lock: WriterLock, provenance: Mapping[str, Any] | None
    ) -> Self:
        try:
            buffer = cls(Log(root))
        except BaseException:
            lock.release()
            raise
        buffer._writer = writer = Writer(buffer._log, lock, buffer._lock)
        if provenance is not None:
            writer.provenance = provenance
        weakref.finalize(buffer, _close_abandoned, writer)
        return buffer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Commit and release the buffer. An unfinished episode counts as truncated."""
        if self._writer is not None:
            self._writer.close()
        with self._lock:
            self._closed = True
            self._log.close()

    def __len__(self) -> int:
        return self.view().size

    def __repr__(self) -> str:
        return f"<ReplayBuffer at {str(self.path)!r}>"

    @property
    def settings(self) -> Settings:
        return self._log.settings

    def configure(self, **settings: Any) -> None:
        """Change `capacity`, `rare`, `max_bytes` or `min_free_bytes`, before the first write."""
        self._writable().configure(changed_settings(self._log.manifest, settings))

    @property
    def can_grow(self) -> bool:
        """Whether a writer has the buffer open now."""
        return self._writer is not None or (not self.snapshot_info and has_writer(self.path))

    def view(self) -> View:
        """Return the newest version, which stays readable while the writer goes on."""
        with self._lock:
            if self._closed:
                raise InvalidInputError(f"the buffer at {self.path} is closed")
            if self._writer is None and self.snapshot_info is None:
                self._follow_writer()
            self._log.follow_labels()
            return self._log.view()

    @contextmanager
    def frozen_log(self) -> Iterator[Log]:
        """For the store's own use: the newest state, which no thread changes meanwhile."""
        with self._lock:
            self.view()
            yield self._log

    def _follow_writer(self) -> None:
        log = self._log
        try:
            committed = log.has_new_commit()
        except FileNotFoundError:
            raise NotFoundError(f"the buffer at {self.path} was moved or deleted") from None
        if committed:
            log.reload()
        elif (now := time.monotonic()) < self._next_probe:
            if log.growing:  # otherwise nothing changes before a new session's first commit
                log.follow()
            return
        else:
            self._next_probe = now + _WRITER_PROBE_S
        log.set_growing(has_writer(self.path))
        log.follow()

    def _writable(self) -> Writer:
        if self._writer is None:
            raise InvalidInputError(f"{self.path} is open read-only; open it with mode='a'")
        return self._writer

    def start_episode(
        self, observation: Observation, *, stamp_ns: int | None = None, same_take: bool = False
    ) -> None:
        """Begin an episode. One that was still going on counts as truncated.

        `same_take` says that it goes on from the one before after a gap, so they share labels.
        """
        self._writable()
        opening = (self._encoder.opening(observation), _stamp(stamp_ns))
        self.end_episode()
        self._opening, self._in_episode, self._same_take = opening, True, same_take

    def add(
        self,
        action: ArrayLike,
        reward: ArrayLike | None,
        next_observation: Observation,
        terminated: bool = False,
        truncated: bool = False,
        events: Iterable[str] = (),
        *,
        extras: Mapping[str, ArrayLike] | None = None,
        stamp_ns: int | None = None,
    ) -> None:
        """Append one step. Once this returns, killing the process cannot lose it.

        If it raises, nothing was stored: repeat the step, or start a new episode.
        `events` names those that occurred, or maps names to whether they did.
        `stamp_ns` is the time of `next_observation`, by default the wall clock.
        """
        writer = self._writer or self._writable()
        if not self._in_episode:
            raise InvalidInputError("no episode is open; call start_episode(observation) first")
        values = self._encoder.transition(action, reward, next_observation, extras)
        flags = (TERMINATED if terminated else 0) | (TRUNCATED if truncated else 0)
        stamp = _stamp(stamp_ns)
        bits = writer.event_bits(_occurred(events)) if events else 0
        writer.add(self._opening, values, stamp, bits, flags)
        if self._same_take and self._opening is not None:
            self._resume_take(writer)
        self._opening, self._in_episode = None, not flags

    def resume_episode(self) -> bool:
        """Go on with the newest episode, which stopped without an end. False if there is none."""
        self._writable()
        view = self.view()
        self._opening = None
        self._in_episode = bool(view.end) and not view.read("flags", np.array([view.end - 1]))[0]
        return self._in_episode

    def _resume_take(self, writer: Writer) -> None:
        """After the rows, or a crash could leave the record to another run's episode."""
        if (first := self._log.end - 2) != writer.session_start:
            with suppress(DiskFullError):  # the step is stored, so `add` must not raise
                writer.record("take", episode=self._log.episode, first=first)

    def end_episode(self) -> None:
        """Stop the episode where it is, which makes its last step truncated."""
        self._opening, self._in_episode = None, False
        with self._lock:
            self._log.set_growing(False)

    def add_episode(
        self,
        observations: Observation,
        actions: ArrayLike,
        rewards: ArrayLike | None,
        terminated: bool = False,
        truncated: bool = False,
        events: Mapping[str, ArrayLike] | None = None,
        *,
        extras: Mapping[str, ArrayLike] | None = None,
        stamps_ns: ArrayLike | None = None,
    ) -> None:
        """Append a whole episode: T+1 observations and stamps, and T of everything else.

        `events` maps each name to T booleans. Unless `terminated`, the episode is truncated.
        """
        writer = self._writable()
        values, frames = self._encoder.episode(observations, actions, rewards, extras)
        rows = len(values["action"])
        stamps = np.full(rows, time.time_ns()) if stamps_ns is None else stamps_ns
        values["stamp_ns"] = _STAMP.coerce("stamps_ns", stamps, rows)
        if events is not None and not isinstance(events, Mapping):
            raise InvalidInputError("events must map each name to one boolean for every step")
        flagged = {
            name: Field(np.dtype(bool)).coerce(f"event {name!r}", steps, rows - 1)
            for name, steps in (events or {}).items()
        }
        writer.event_bits(flagged)
        values["events"] = np.zeros(rows, np.uint32)
        for name, steps in flagged.items():
            values["events"][1:][steps] |= writer.event_bits(name)
        flags = (TERMINATED if terminated else 0) | (
            TRUNCATED if truncated or not terminated else 0
        )
        writer.add_episode(values, frames, flags)
        self.end_episode()

    def declare_events(self, names: Sequence[str]) -> None:
        """Name event classes before they occur, so that batches and exports have their columns."""
        self._writable().event_bits(names)

    def mark(self, event: str = "mark", *, flag: bool = True) -> None:
        """Protect the newest step and those around it, after the fact.

        `flag=False` leaves the step's events as they are: for an event that came after it.
        """
        writer = self._writer_with_steps("mark")
        writer.record("mark", bit=writer.event_bits(event).bit_length() - 1, flag=flag)

    def discard_episode(self) -> int:
        """End the newest episode and keep its take out of batches and exports. Give its number."""
        writer, log = self._writer_with_steps("discard"), self._log
        if self._opening is not None:
            raise InvalidInputError(
                "the new episode has no step yet; to discard the one before, call end_episode first"
            )
        if not self.view().takes.discarded.contains(np.array([log.episode]))[0]:
            writer.record("discard", episode=log.episode, first=log.end - log.step, steps=log.step)
        self.end_episode()
        return log.episode

    def label(self, episodes: Episodes, /, **values: Any) -> None:
        """Durably label the takes of these episodes. It works read-only, beside a recorder.

        Values are text, numbers or booleans, and None removes one. `discard=True` keeps a take
        out of batches and exports, and `discard=False` brings it back.
        """
        if self.snapshot_info is not None:
            raise InvalidInputError(f"{self.path} is a snapshot, and snapshots cannot be changed")
        if self._log.manifest.mirror is not None:
            raise InvalidInputError(
                f"{self.path} is a mirror; label its source, and it will follow"
            )
        append_label(self.path, label_record(self.view(), episodes, values))

    def episodes(self) -> list[dict[str, Any]]:
        """Return the length, return, end, events and labels of each episode with a kept step."""
        return list_episodes(self.view())

    def _writer_with_steps(self, verb: str) -> Writer:
        writer = self._writable()
        if writer.session_start in (None, self._log.end):
            raise InvalidInputError(f"there is no step to {verb}: none was added in this run")
        return writer

    @property
    def provenance(self) -> dict[str, Any]:
        """The values that the next transition will carry."""
        latest = self._writer.provenance if self._writer else self.view().facts.latest_provenance
        return dict(latest)

    def set_provenance(self, /, **values: Any) -> None:
        """Change provenance values from the next transition on. None removes a key."""
        writer = self._writable()
        merged = plain_json("provenance", {**writer.provenance, **values})
        writer.provenance = {key: value for key, value in merged.items() if value is not None}

    def note(self, **content: Any) -> None:
        """Keep facts about the run in the journal, such as the steps that were dropped."""
        writer = self._writable()
        counts = content.get("dropped", {})
        if not isinstance(counts, Mapping) or not all(type(n) is int for n in counts.values()):
            raise InvalidInputError(f"dropped must map reasons to numbers of steps, not {counts!r}")
        writer.record("note", content=plain_json("the note", content))

    def commit(self) -> None:
        """Make what was written safe from a power loss now, instead of within a second."""
        if self._writable().is_active:
            self._writable().committer.checkpoint()

    def flush(self) -> None:
        """Commit, and delete the chunks behind the ring."""
        writer = self._writable()
        writer.begin()
        writer.committer.checkpoint()
        writer.committer.tidy()

    def snapshot(self, name: str) -> dict[str, Any]:
        """Freeze the present version under a new name. Return its time, size and content hash."""
        if self.snapshot_info is not None:
            raise InvalidInputError(f"{self.path} is a snapshot already")
        if self._writer is not None:
            self.commit()  # so that there is no tail to verify
        return snapshots.create_snapshot(self.path, name)

    def snapshots(self) -> list[dict[str, Any]]:
        return snapshots.list_snapshots(self.path)

    def delete_snapshot(self, name: str) -> None:
        snapshots.delete_snapshot(self.path, name)

    def compare(self, newer: "ReplayBuffer") -> dict[str, int]:
        """Count the transitions `common` to both versions, `removed` since, and `added`."""
        if newer.id != self.id:
            raise InvalidInputError(f"{self.path} and {newer.path} are not versions of one buffer")
        return snapshots.compare(self.view(), newer.view())

    def verify(self) -> list[str]:
        """Check every stored byte, snapshots included. Return the problems found."""
        return verify(self.path)

    def info(self) -> dict[str, Any]:
        """Return counts, sizes, settings and provenance, as JSON values."""
        return {
            "path": str(self.path),
            "format_version": self._log.manifest.version,
            **summarise(self.view()),
            "bytes": files.tree_bytes(self.path),
            "settings": self.settings.to_json(),
            "snapshot": self.snapshot_info,
            "mirror": (mirror := self._log.manifest.mirror) and mirror._asdict(),
            "snapshots": self.snapshots(),
        }


def _occurred(events: Iterable[str]) -> Iterable[str]:
    return [name for name in events if events[name]] if isinstance(events, Mapping) else events


def _stamp(stamp_ns: int | None) -> int:
    if stamp_ns is None:
        return time.time_ns()
    if type(stamp_ns) is int and 0 <= stamp_ns < 1 << 63:
        return stamp_ns
    return check_count("stamp_ns", stamp_ns, 0, (1 << 63) - 1)


def _close_abandoned(writer: Writer) -> None:
    if threading.current_thread() in writer.committer.threads:  # it cannot wait for itself
        threading.Thread(target=writer.close).start()
    else:
        writer.close()
