"""Put the sections together, say what they leave out, and write the file."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from replay_buffer_ros import __version__
from replay_buffer_ros.checks import check_count
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.destination import Destination
from replay_buffer_ros.export.report import hours, incidents
from replay_buffer_ros.export.report.chosen import chosen_episodes
from replay_buffer_ros.export.report.coverage import coverage
from replay_buffer_ros.export.report.episodes import episode_charts, whole_episodes
from replay_buffer_ros.export.report.labels import label_rows
from replay_buffer_ros.export.report.signals import Signals
from replay_buffer_ros.paths import PathLike, full_path
from replay_buffer_ros.store import Population, ReplayBuffer, Runs, episode_runs, summarise

DEFAULT_LEAD_UPS = 20


def write_report(
    buffer: ReplayBuffer,
    out: PathLike,
    *,
    lead_ups: int = DEFAULT_LEAD_UPS,
    episodes: Iterable[int | range | str] | str = (),
    overwrite: bool = False,
) -> int:
    """Write one HTML file with so many incidents' lead-ups, and those episodes. Return its size."""
    wanted = episode_runs(episodes)
    limit = check_count("the number of lead-ups", lead_ups)
    destination = Destination(full_path(out), overwrite)
    if Path(destination.path).is_relative_to(buffer.path.resolve()):
        raise InvalidInputError(f"{out} is inside the buffer; write the report elsewhere")
    with destination:
        destination.check_file()
        with destination.new_file() as partial:
            return Path(partial).write_bytes(_render(_content(buffer, limit, wanted)))


def _render(content: dict[str, Any]) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"count": "{:,.0f}".format, "hours": _hours}
    html = templates.get_template("page.html").render(content)
    return html.encode(errors="backslashreplace")  # JSON lets a label hold half a character


def _hours(seconds: float) -> str:
    value = seconds / 3600
    if 0 < value < 0.0001:
        return "<0.0001"
    return f"{value:,.1f}" if value >= 100 else f"{value:.3g}"


def _content(buffer: ReplayBuffer, limit: int, wanted: Runs) -> dict[str, Any]:
    view = buffer.view()  # one version for every section, even beside a recorder
    population, signals, summary = Population.of(view), Signals(view.schema), summarise(view)
    episodes, covered = whole_episodes(population), coverage(population, signals)
    onsets, chosen = incidents.onsets(view), incidents.choose(view, limit)
    discarded = population.strata.excluded.contains(onsets)
    usage = hours.usage_by_version(view, onsets)
    versions = list(usage.items())
    dropped = dict(summary["dropped_steps"])
    return {
        "name": _name(buffer),
        "made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC by replay-buffer {__version__}",
        "summary": summary,
        "has_reward": view.schema.has_reward,
        "mixed_rewards": _mixed_rewards(population),
        "thinned": view.reservoir is not None and view.size < view.recorded,
        "whole_episodes": len(episodes.numbers),
        "episode_charts": episode_charts(episodes),
        "chosen": chosen_episodes(view, signals, wanted),
        "labels": label_rows(view),
        "incident_timelines": incidents.timelines(view, onsets, chosen),
        "lead_ups": [
            incidents.lead_up(view, signals, index, int(onsets[index]), discarded[index])
            for index in chosen
        ],
        "usable": population.size,
        "coverage": covered,
        "signals": signals,
        "drop_timelines": hours.drop_timelines(view),
        "reasons": len(dropped),
        "dropped_steps": sum(dropped.values()) - dropped.get(hours.PAUSED, 0),
        "rate": hours.step_rate(view),
        "versions": versions[-hours.MAX_VERSIONS :],
        "earlier_versions": len(versions[: -hours.MAX_VERSIONS]),
        "earlier_usage": hours.total([each for _, each in versions[: -hours.MAX_VERSIONS]]),
        "total_usage": hours.total(list(usage.values())),
    }


def _name(buffer: ReplayBuffer) -> str:
    """Without its directory, since reports get passed around."""
    snapshot = buffer.snapshot_info
    return buffer.path.name if snapshot is None else f"snapshot {snapshot['name']}"


def _mixed_rewards(population: Population) -> str:
    try:
        population.check_one_reward("their returns cannot be compared")
    except InvalidInputError as error:
        return str(error)
    return ""
