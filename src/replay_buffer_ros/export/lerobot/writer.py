"""The files of a LeRobot v3 dataset."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from replay_buffer_ros.export.destination import Destination
from replay_buffer_ros.export.lerobot.features import as_features, describe, encode, is_image
from replay_buffer_ros.export.lerobot.frame_rate import frame_rate
from replay_buffer_ros.export.lerobot.statistics import (
    EpisodeStatistics,
    ImageStatistics,
    NumberStatistics,
)
from replay_buffer_ros.export.parquet_file import write_file
from replay_buffer_ros.export.plan import METADATA_KEY, Plan
from replay_buffer_ros.export.progress import progress_bar
from replay_buffer_ros.export.provenance import as_text
from replay_buffer_ros.export.rows import SPLITS, arrow_column, frame_columns
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.export.source import Buffers, Source
from replay_buffer_ros.paths import PathLike
from replay_buffer_ros.store import Array, Described, Key, Runs

_INFO = "meta/info.json"
_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_NORMALISED = ("observation.", "action")
_FILES_PER_CHUNK = 1000
_FILE_MB = 100
# Makes pandas take the text as the index, which is where LeRobot looks for it.
_TASK_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {
            "name": name,
            "field_name": name,
            "pandas_type": kind,
            "numpy_type": dtype,
            "metadata": None,
        }
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def export_lerobot(
    buffers: Buffers,
    out: PathLike,
    selection: Selection | None = None,
    *,
    snapshot: str | None = None,
    fps: float | None = None,
    task: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> int:
    """Write one frame for each transition, and return their number.

    `fps` replaces the buffer's step rate. `task` is the text for steps whose provenance has no
    `task`. For the other arguments see `export_parquet`.
    """
    with Destination(out, overwrite) as destination:
        destination.require_local("a LeRobot export")
        destination.check_directory(_INFO)
        plan = Plan(selection or Selection())
        sources = [source for source in plan.survey(buffers, snapshot) if source.clips]
        rate = frame_rate(sources, fps)
        with destination.new_directory(_INFO) as partial, progress_bar(plan.size, progress) as bar:
            writer = _Writer(Path(partial), plan, rate, as_text(task) or "unspecified", bar.update)
            for split in SPLITS:  # in turn, because a split is a range of episodes
                writer.add_split(split, sources)
            writer.finish()
    return plan.size


class _Writer:
    def __init__(
        self, root: Path, plan: Plan, fps: float, task: str, advance: Callable[[int], object]
    ) -> None:
        self._root, self._plan, self._fps, self._advance = root, plan, fps, advance
        self._default_task = task
        self._frames = self._episodes = self._files = 0
        self._tasks: dict[str, int] = {}
        self._splits: dict[str, str] = {}
        self._features: dict[str, dict[str, Any]] = {}
        self._statistics: dict[str, ImageStatistics | NumberStatistics] = {}

    def add_split(self, split: str, sources: list[Source]) -> None:
        first = self._episodes
        for source in sources:
            chosen = source.held_out(source.clips.starts) == SPLITS.index(split)
            clips = Runs.of(source.clips.starts[chosen], source.clips.ends[chosen])
            # An episode must lie in one file.
            files = clips.ranks[:-1] // max(1, (_FILE_MB << 20) // source.view.schema.decoded_bytes)
            for edges in np.split(clips.edges, 2 * np.flatnonzero(np.diff(files)) + 2):
                if len(edges):
                    self._add_file(source, Runs(edges))
        if self._episodes > first:
            self._splits[split] = f"{first}:{self._episodes}"

    def _add_file(self, source: Source, clips: Runs) -> None:
        chunk, file = divmod(self._files, _FILES_PER_CHUNK)
        place = {"chunk_index": chunk, "file_index": file}
        lengths, count = clips.ends - clips.starts, len(clips.starts)
        tasks: list[list[str]] = [[] for _ in range(count)]
        statistics: dict[str, EpisodeStatistics] = {}

        def batches() -> Iterator[pa.RecordBatch]:
            for features in self._frame_blocks(source, clips, tasks):
                for name, values in features.items():
                    if name.startswith(_NORMALISED):
                        if name not in statistics:
                            image = is_image(name, values)
                            statistics[name] = EpisodeStatistics(values, lengths, image)
                        statistics[name].add(values, features["episode_index"] - self._episodes)
                yield self._encode(features)

        path = self._file(_DATA_PATH.format(**place))
        write_file(fs.LocalFileSystem(), str(path), batches(), None, self._advance)
        episodes = {
            "episode_index": self._episodes + np.arange(count),
            "tasks": tasks,
            "length": lengths,
            "dataset_from_index": self._frames + clips.ranks[:-1],
            "dataset_to_index": self._frames + clips.ranks[1:],
            **{
                f"{directory}/{name}": np.full(count, number)
                for directory in ("data", "meta/episodes")
                for name, number in place.items()
            },
            **{
                f"stats/{name}/{figure}": arrow_column(values)
                for name, each in statistics.items()
                for figure, values in each.columns().items()
            },
        }
        pq.write_table(pa.table(episodes), self._file(_EPISODES_PATH.format(**place)))
        self._files += 1
        self._episodes += count
        self._frames += clips.size

    def _frame_blocks(
        self, source: Source, clips: Runs, tasks: list[list[str]]
    ) -> Iterator[dict[str, Array]]:
        """Yield the features of `clips`, and note each one's tasks in `tasks` on the way."""
        for rows in source.blocks(clips):
            clip = clips.starts.searchsorted(rows, "right") - 1
            frame, described = rows - clips.starts[clip], Described(source.view, rows)
            record, texts = described.index, described.values(Key.parse("task"))
            changes = np.flatnonzero(np.diff(clip, prepend=-1) | np.diff(record, prepend=-1))
            indices = []
            for at in changes:
                text = as_text(texts[record[at]]) or self._default_task
                indices.append(self._tasks.setdefault(text, len(self._tasks)))
                if text not in tasks[clip[at]]:
                    tasks[clip[at]].append(text)
            yield as_features(frame_columns(self._plan, source, rows)) | {
                "timestamp": (frame / self._fps).astype(np.float32),
                "frame_index": frame,
                "episode_index": self._episodes + clip,
                "index": self._frames + clips.ranks[clip] + frame,
                "task_index": np.repeat(indices, np.diff(changes, append=len(rows))),
            }

    def _encode(self, features: dict[str, Array]) -> pa.RecordBatch:
        for name, values in features.items():
            if name not in self._features:
                self._features[name] = describe(name, values)
                self._statistics[name] = (
                    ImageStatistics()
                    if is_image(name, values)
                    else NumberStatistics(values, self._plan.size)
                )
            self._statistics[name].add(values)
        return pa.RecordBatch.from_pydict({n: encode(n, values) for n, values in features.items()})

    def finish(self) -> None:
        tasks = pa.table(
            {"task_index": list(self._tasks.values()), "task": list(self._tasks)},
            metadata={"pandas": json.dumps(_TASK_AS_INDEX)},
        )
        pq.write_table(tasks, self._file("meta/tasks.parquet"))
        documents = {
            "meta/stats.json": {name: each.to_json() for name, each in self._statistics.items()},
            f"meta/{METADATA_KEY}.json": self._plan.description(),
            _INFO: {
                "codebase_version": "v3.0",
                "robot_type": None,
                "fps": self._fps,
                "total_episodes": self._episodes,
                "total_frames": self._frames,
                "total_tasks": len(self._tasks),
                "splits": self._splits,
                "chunks_size": _FILES_PER_CHUNK,
                "data_files_size_in_mb": _FILE_MB,
                "video_files_size_in_mb": _FILE_MB,
                "data_path": _DATA_PATH,
                "video_path": None,
                "features": self._features,
            },
        }
        for name, document in documents.items():
            self._file(name).write_text(json.dumps(document, indent=1))

    def _file(self, name: str) -> Path:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
