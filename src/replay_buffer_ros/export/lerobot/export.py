"""Share the episodes out between a dataset to train on and one to validate with."""

import logging
from importlib.util import find_spec
from itertools import compress
from pathlib import Path

from replay_buffer_ros.checks import check_choice, check_count, check_number
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.destination import Destination
from replay_buffer_ros.export.lerobot.features import Features
from replay_buffer_ros.export.lerobot.frame_rate import frame_rate
from replay_buffer_ros.export.lerobot.pictures import pictures
from replay_buffer_ros.export.lerobot.tasks import episodes_by_task
from replay_buffer_ros.export.lerobot.writer import INFO, Episodes, Writer
from replay_buffer_ros.export.plan import Plan
from replay_buffer_ros.export.progress import progress_bar
from replay_buffer_ros.export.provenance import as_text
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.export.source import Buffers, Source
from replay_buffer_ros.paths import PathLike
from replay_buffer_ros.store import Runs

_MAX_SIDE = 8192
_log = logging.getLogger(__name__)


def export_lerobot(
    buffers: Buffers,
    out: PathLike,
    selection: Selection | None = None,
    *,
    snapshot: str | None = None,
    fps: float | None = None,
    task: str | None = None,
    frames: str | None = None,
    depth: str = "grey",
    resize: tuple[int, int] | None = None,
    blank_state: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> int:
    """Write one frame for each transition, and return their number.

    Args:
        fps: Replaces the buffer's step rate.
        task: For episodes that have no `task` in their labels or provenance.
        frames: "video" or "lossless". The default is video if PyAV is installed.
        depth: "grey" pictures, or "exact" depth maps, which ACT and diffusion do not take.
        resize: One height and width for all cameras, as diffusion needs.
        blank_state: Where there are only cameras, add the state of zeros that policies need.

    For the other arguments see `export_parquet`.
    """
    frames = frames or ("video" if find_spec("av") else "lossless")
    check_choice("frames", frames, ("video", "lossless"))
    check_choice("depth", depth, ("grey", "exact"))
    if resize is not None:
        height, width = (check_count("each side in resize", n, 1, _MAX_SIDE) for n in resize)
        resize = height, width
    with Destination(out, overwrite) as destination:
        destination.require_local("a LeRobot export")
        destination.check_directory(INFO)
        plan = Plan(selection or Selection())
        sources = [source for source in plan.survey(buffers, snapshot) if source.clips]
        rate, schemas = frame_rate(sources, fps), [each.view.schema for each in sources]
        features = Features(schemas, pictures(schemas[0], resize, depth == "exact"), blank_state)
        videos = [
            key
            for key, (_, picture) in features.pictures.items()
            if frames == "video" and not picture.is_exact_depth
        ]
        if videos:
            check_number("the fps of a video", rate, 0.01, 1000)
        train, validation = _split(sources, as_text(task) or "unspecified", rate)
        if not train:
            raise InvalidInputError("--validation holds out every episode; lower it")
        if plan.selection.validation and not validation:
            _log.warning("no episode is held out; raise --validation, or try another --seed")
        with destination.new_directory(INFO) as partial, progress_bar(plan.size, progress) as bar:
            # LeRobot's trainer takes every episode of a dataset, whatever its `splits` say.
            for directory, episodes in (("", train), ("validation", validation)):
                if episodes:
                    root = Path(partial, directory)
                    Writer(root, plan, features, videos, rate, bar.update).write(episodes)
    return plan.size


def _split(
    sources: list[Source], default_task: str, fps: float
) -> tuple[list[Episodes], list[Episodes]]:
    sides: tuple[list[Episodes], list[Episodes]] = [], []
    for source in sources:
        clips, tasks = episodes_by_task(source, default_task, fps)
        held_out = source.held_out(clips.starts)
        for side, chosen in zip(sides, (~held_out, held_out), strict=True):
            if chosen.any():
                runs = Runs(clips.edges[chosen.repeat(2)])
                side.append(Episodes(source, runs, list(compress(tasks, chosen))))
    return sides
