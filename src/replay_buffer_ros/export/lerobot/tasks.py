"""One task for each episode."""

from itertools import groupby

import numpy as np

from replay_buffer_ros.export.plan import provenance_pieces
from replay_buffer_ros.export.provenance import as_text
from replay_buffer_ros.export.source import Source
from replay_buffer_ros.store import Array, Described, Key, Rows, Runs, View

_LATE_S = 1  # a task that is sent this soon after an episode begins was meant for all of it


def episodes_by_task(source: Source, default: str, fps: float) -> tuple[Runs, list[str]]:
    """The clips, cut wherever the task changes, and the task of each.

    Steps without a task have the last one before them in their clip, or else the first.
    """
    view, clips, starts = source.view, source.clips, provenance_pieces(source)[0].starts
    described, owners = Described(view, starts), clips.starts.searchsorted(starts, "right") - 1
    texts = [as_text(each) for each in described.values(Key.parse("task"))]
    opening = clips.starts[owners]
    is_early = (starts - opening < _LATE_S * fps) & _opens_a_take(view, opening)
    pieces = zip(opening.tolist(), starts.tolist(), described.index, is_early, strict=True)
    firsts, tasks = [], []
    for first, of_clip in groupby(pieces, lambda piece: piece[0]):
        firsts.append(first)
        tasks.append("")
        for _, start, index, early in of_clip:
            if (text := texts[index]) and text != tasks[-1]:
                if tasks[-1] and not early:
                    firsts.append(start)
                    tasks.append(text)
                tasks[-1] = text
    cuts = np.setdiff1d(firsts, clips.starts)
    edges = np.sort(np.concatenate((clips.edges, cuts, cuts)))
    return Runs(edges), [task or default for task in tasks]


def _opens_a_take(view: View, rows: Rows) -> Array:
    """Not after a gap in a take, nor where `max_steps` has only cut a run of steps."""
    episodes = view.read("episode", rows)
    before = np.where(view.stored.contains(rows - 2), rows - 2, rows)
    goes_on = view.read("stamp_ns", before) == view.read("stamp_ns", rows - 1)
    opens: Array = (view.read("step", rows) == 1) & (view.takes.of(episodes) == episodes) & ~goes_on
    return opens
