"""The files of one LeRobot v3 dataset."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from replay_buffer_ros.export.image_files import is_jpeg, lossless_files
from replay_buffer_ros.export.lerobot.features import Features
from replay_buffer_ros.export.lerobot.statistics import (
    DepthStatistics,
    EpisodeStatistics,
    ImageStatistics,
    NumberStatistics,
)
from replay_buffer_ros.export.lerobot.video import VideoFile
from replay_buffer_ros.export.parquet_file import write_file
from replay_buffer_ros.export.plan import METADATA_KEY, Plan
from replay_buffer_ros.export.rows import arrow_column, frame_columns
from replay_buffer_ros.export.source import Source
from replay_buffer_ros.store import Array, Rows, Runs, View

INFO = "meta/info.json"
_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_NORMALISED = ("observation.", "action")
_FILES_PER_CHUNK = 1000
_FILE_MB = 100
_VIDEO_SHRINKS_BY = 20
_VIDEO_S = 500  # later times, as float32, would miss LeRobot's tolerance of 0.1 ms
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


class Episodes(NamedTuple):
    source: Source
    clips: Runs
    tasks: list[str]


class Writer:
    def __init__(
        self,
        root: Path,
        plan: Plan,
        features: Features,
        videos: list[str],
        fps: float,
        advance: Callable[[int], object],
    ) -> None:
        """`videos` are the image features that go to MP4 files."""
        self._root, self._plan, self._fps, self._advance = root, plan, fps, advance
        self._features, self._videos = features, videos
        self._frames = self._episodes = self._files = self._size = 0
        self._tasks: dict[str, int] = {}
        self._described: dict[str, dict[str, Any]] = {}
        self._statistics: dict[str, ImageStatistics | NumberStatistics] = {}

    def write(self, episodes: list[Episodes]) -> None:
        self._size = sum(each.clips.size for each in episodes)
        for source, clips, tasks in episodes:
            rows = (_FILE_MB << 20) // source.view.schema.decoded_bytes
            if self._videos:
                rows = min(rows * _VIDEO_SHRINKS_BY, int(_VIDEO_S * self._fps))
            files = clips.ranks[:-1] // max(rows, 1)  # an episode must lie in one file
            for each in np.split(np.arange(len(tasks)), np.flatnonzero(np.diff(files)) + 1):
                first, end = each[0], each[-1] + 1
                self._add_file(source, Runs(clips.edges[2 * first : 2 * end]), tasks[first:end])
        self._finish()

    def _add_file(self, source: Source, clips: Runs, tasks: list[str]) -> None:
        chunk, file = divmod(self._files, _FILES_PER_CHUNK)
        place = {"chunk_index": chunk, "file_index": file}
        lengths, count = clips.ends - clips.starts, len(tasks)
        statistics: dict[str, EpisodeStatistics] = {}
        videos: dict[str, VideoFile] = {}

        def batches() -> Iterator[pa.RecordBatch]:
            for rows, features in self._frame_blocks(source, clips, tasks):
                for key, values in features.items():
                    self._note(key, values, videos.get(key))
                    if key.startswith(_NORMALISED):
                        if key not in statistics:
                            is_image = key in self._features.pictures
                            statistics[key] = EpisodeStatistics(values, lengths, is_image)
                        statistics[key].add(values, features["episode_index"] - self._episodes)
                for key, video in videos.items():
                    video.add(features.pop(key))
                yield pa.RecordBatch.from_pydict(
                    {key: self._column(key, v, source.view, rows) for key, v in features.items()}
                )

        with ExitStack() as stack:
            for key in self._videos:
                path = self._file(_VIDEO_PATH.format(video_key=key, **place))
                video = VideoFile(path, self._features.pictures[key][1].size, self._fps)
                videos[key] = stack.enter_context(closing(video))
            path = self._file(_DATA_PATH.format(**place))
            write_file(fs.LocalFileSystem(), str(path), batches(), None, self._advance)
        episodes = {
            "episode_index": self._episodes + np.arange(count),
            "tasks": [[task] for task in tasks],
            "length": lengths,
            "dataset_from_index": self._frames + clips.ranks[:-1],
            "dataset_to_index": self._frames + clips.ranks[1:],
            **{
                f"{directory}/{name}": np.full(count, number)
                for directory in ("data", "meta/episodes", *(f"videos/{key}" for key in videos))
                for name, number in place.items()
            },
            **{f"videos/{key}/from_timestamp": clips.ranks[:-1] / self._fps for key in videos},
            **{f"videos/{key}/to_timestamp": clips.ranks[1:] / self._fps for key in videos},
            **{
                f"stats/{key}/{figure}": arrow_column(values)
                for key, each in statistics.items()
                for figure, values in each.columns().items()
            },
        }
        pq.write_table(pa.table(episodes), self._file(_EPISODES_PATH.format(**place)))
        self._files += 1
        self._episodes += count
        self._frames += clips.size

    def _frame_blocks(
        self, source: Source, clips: Runs, tasks: list[str]
    ) -> Iterator[tuple[Rows, dict[str, Array]]]:
        indices = np.array([self._tasks.setdefault(task, len(self._tasks)) for task in tasks])
        for rows in source.blocks(clips):
            clip = clips.starts.searchsorted(rows, "right") - 1
            frame = rows - clips.starts[clip]
            places = {
                "timestamp": (frame / self._fps).astype(np.float32),
                "frame_index": frame,
                "episode_index": self._episodes + clip,
                "index": self._frames + clips.ranks[clip] + frame,
                "task_index": indices[clip],
            }
            yield rows, self._features(frame_columns(self._plan, source, clips, rows)) | places

    def _note(self, key: str, values: Array, video: VideoFile | None) -> None:
        if key not in self._described:
            entry = self._described[key] = self._features.describe(key, values)
            if video:
                entry |= {"dtype": "video", "info": entry["info"] | video.info}
            if key not in self._features.pictures:
                self._statistics[key] = NumberStatistics(values, self._size)
            elif entry["info"]["is_depth_map"]:
                self._statistics[key] = DepthStatistics(values, self._size)
            else:
                self._statistics[key] = ImageStatistics()
        self._statistics[key].add(values)

    def _column(self, key: str, values: Array, view: View, rows: Rows) -> pa.Array:
        if key not in self._features.pictures:
            return arrow_column(values)
        column, picture = self._features.pictures[key]
        as_stored = picture.is_unchanged and is_jpeg(view, column)
        files = view.frames(column, rows - 1) if as_stored else lossless_files(values)
        fields = [pa.array(files, pa.binary()), pa.nulls(len(files), pa.string())]
        return pa.StructArray.from_arrays(fields, ["bytes", "path"])

    def _finish(self) -> None:
        tasks = pa.table(
            {"task_index": list(self._tasks.values()), "task": list(self._tasks)},
            metadata={"pandas": json.dumps(_TASK_AS_INDEX)},
        )
        pq.write_table(tasks, self._file("meta/tasks.parquet"))
        documents = {
            "meta/stats.json": {name: each.to_json() for name, each in self._statistics.items()},
            f"meta/{METADATA_KEY}.json": self._plan.description(),
            INFO: {
                "codebase_version": "v3.0",
                "robot_type": None,
                "fps": self._fps,
                "total_episodes": self._episodes,
                "total_frames": self._frames,
                "total_tasks": len(self._tasks),
                "splits": {"train": f"0:{self._episodes}"},
                "chunks_size": _FILES_PER_CHUNK,
                "data_files_size_in_mb": _FILE_MB,
                "video_files_size_in_mb": _FILE_MB,
                "data_path": _DATA_PATH,
                "video_path": _VIDEO_PATH if self._videos else None,
                "features": self._described,
            },
        }
        for name, document in documents.items():
            self._file(name).write_text(json.dumps(document, indent=1))

    def _file(self, name: str) -> Path:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
