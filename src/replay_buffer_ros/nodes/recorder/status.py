"""Evidence that the node is recording, for the `status` service, `/diagnostics` and the log."""

from pathlib import Path
from typing import Any

from replay_buffer_ros import files
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.steps.arrival import Arrivals


def collect_status(
    recorder: Recorder,
    arrivals: Arrivals,
    topic_names: dict[str, str],
    problems: list[str],
    path: Path,
    now: int,
) -> dict[str, Any]:
    tally, buffer = recorder.tally, recorder.buffer
    rate = tally.steps_per_second()
    stalled = tally.last_problem or (None if rate else "the messages of a whole step")
    if recorder.disk_full or recorder.episodes.paused or recorder.episodes.awaiting_start:
        state = "disk full" if recorder.disk_full else "paused"
        stalled = (
            stalled
            if recorder.disk_full
            else "resume"
            if recorder.episodes.paused
            else "start_episode"
        )
    else:
        state = "recording" if rate else "waiting"
    topics = {}
    for name, resolved in topic_names.items():
        if (health := arrivals.topics.get(name)) is not None:
            topics[resolved] = {
                "rate": health.rate(now),
                "age": max(now - health.recent[-1], 0) / 1e9 if health.recent else None,
                "messages": health.messages,
                "lost": health.lost,
                "late": health.late,
            }
    view = None if buffer is None else buffer.view()
    return {
        "state": state,
        "path": str(path),
        "steps_per_second": rate,
        **tally.to_json(),
        "late_steps": tally.late_steps,
        "waiting_for": [*problems, *([stalled] if stalled else [])],
        "advice": tally.advice(),
        "topics": topics,
        "transitions": 0 if view is None else view.size,
        "incidents": 0 if view is None else len(view.incidents.all),
        "disk_free_bytes": files.room(path, 0),
    }


def headline(status: dict[str, Any]) -> str:
    return (
        f"{status['state']}: {status['steps']:,} steps ({status['steps_per_second']:.1f}/s), "
        f"{sum(status['dropped'].values()):,} dropped, {status['incidents']:,} incidents, "
        f"{status['disk_free_bytes'] / 1e9:.1f} GB free"
    )


def details(status: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("waiting for", reason) for reason in status["waiting_for"]]
    rows += [("advice", text) for text in status["advice"]]
    rows += [
        ("buffer", f"{status['path']}, {status['transitions']:,} transitions"),
        ("repeated observations", f"{status['repeated_share']:.0%} of steps"),
        ("commands in no step", f"{status['unused_commands']:,}"),
    ]
    rows += [("late steps", f"{status['late_steps']:,}")] * bool(status["late_steps"])
    for name, topic in status["topics"].items():
        age = "nothing yet" if topic["age"] is None else f"last {topic['age']:.2f} s ago"
        rows.append(
            (name, f"{topic['rate']:.1f} Hz, {age}, {topic['lost']} lost, {topic['late']} late")
        )
    rows += [(f"dropped: {reason}", f"{count:,}") for reason, count in status["dropped"].items()]
    rows += [
        (
            f"learner {each['name']}",
            f"{each['batches']:,} batches, {each['updates_per_step']:.2f} per step",
        )
        for each in status["samplers"]
    ]
    return rows
