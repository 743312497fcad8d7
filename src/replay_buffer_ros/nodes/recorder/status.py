"""Evidence that the node is recording, for the `status` service, `/diagnostics` and the log."""

from pathlib import Path
from typing import Any

from replay_buffer_ros import files
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.steps.arrival import Arrivals

_NOTABLE_SHARE = 0.005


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
    awaited = "RobotEnv" if recorder.config.step.by == "env" else "the messages of a whole step"
    stalled = tally.last_problem or (None if rate else awaited)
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
    """What needs attention comes first. A count of zero is left out."""
    rows = _troubles(status)
    rows.append(("buffer", f"{status['path']}, {status['transitions']:,} transitions"))
    for name, topic in status["topics"].items():
        age = "nothing yet" if topic["age"] is None else f"last {topic['age']:.2f} s ago"
        faults = [f"{topic[kind]:,} {kind}" for kind in ("lost", "late") if topic[kind]]
        rows.append((name, ", ".join([f"{topic['rate']:.1f} Hz", age, *faults])))
    if status["repeated_share"] >= _NOTABLE_SHARE:
        rows.append(("repeated observations", f"{status['repeated_share']:.0%} of steps"))
    if status["unused_commands"]:
        rows.append(("commands in no step", f"{status['unused_commands']:,}"))
    rows += [
        (
            f"learner {each['name']}",
            f"{each['batches']:,} batches, {each['updates_per_step']:.2f} per step",
        )
        for each in status["samplers"]
    ]
    return rows


def summary(status: dict[str, Any]) -> str:
    """For the log: one short line while all is well, and one more for each trouble."""
    return "\n  ".join([headline(status), *(f"{k}: {v}" for k, v in _troubles(status))])


def _troubles(status: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("waiting for", reason) for reason in status["waiting_for"]]
    rows += [("advice", text) for text in status["advice"]]
    rows += [(f"dropped: {reason}", f"{count:,}") for reason, count in status["dropped"].items()]
    return rows + [("late steps", f"{status['late_steps']:,}")] * bool(status["late_steps"])
