"""The `plan` command, which helps to choose a capacity."""

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from replay_buffer_ros.cli.common import (
    Commands,
    add_command,
    count,
    format_bytes,
    format_one_in,
    format_table,
    probability,
    rate,
)

if TYPE_CHECKING:
    from replay_buffer_ros.recording.expected_schema import Expectation
    from replay_buffer_ros.store import Settings

_LIKELY = 0.95


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "plan", plan)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--config", metavar="FILE", help="take shapes and settings from a config")
    source.add_argument("--path", metavar="DIR", help="take them from an existing buffer")
    parser.add_argument("--capacity", type=count, metavar="N", help="instead of the one set there")
    parser.add_argument("--rate", type=rate, metavar="HZ", help="steps a second, likewise")
    parser.add_argument(
        "--event-rate", type=probability, metavar="P", help="events per step, such as 1/2000"
    )


def plan(arguments: Namespace) -> None:
    """Show the robot-hours and bytes of a capacity, and its chance of holding an event."""
    from dataclasses import replace

    from replay_buffer_ros.checks import check_count, check_number
    from replay_buffer_ros.config.loader import load_config
    from replay_buffer_ros.paths import full_path
    from replay_buffer_ros.recording.expected_schema import Expectation, expect_schema
    from replay_buffer_ros.store import MAX_CAPACITY, Settings, plan_at, read_manifest, sizing

    if arguments.path is None:
        config = load_config(arguments.config)
        settings, rate_hz = Settings.parse(**config.settings), config.step.rate
        expected = expect_schema(config)
        if config.buffer.capacity is None:
            place = full_path(config.buffer.path or ".")
            settings = plan_at(place, expected.schema, config.settings)[0].settings
    else:
        manifest = read_manifest(full_path(arguments.path))
        settings, rate_hz = manifest.settings, manifest.schema.definitions.get("rate")
        expected = Expectation(sizing.as_measured(manifest), [], [])
    if arguments.capacity is not None:
        capacity = check_count("--capacity", arguments.capacity, 1, MAX_CAPACITY)
        settings = replace(settings, capacity=capacity)
    rate_hz = rate_hz if arguments.rate is None else arguments.rate
    if rate_hz is not None:
        rate_hz = check_number("the rate", rate_hz, 1e-6, 1e6)
    print(format_table(_plan_rows(expected, settings, rate_hz, arguments.event_rate)))
    if expected.unknown:
        print(
            f"\nOnly a message can tell the size of {', '.join(expected.unknown)}.\n"
            "Add `shape` and `dtype` there in the config, or record a little and use --path DIR."
        )
    if expected.assumed:
        print(
            "\nAssumed, until the config gives `dtype` and `shape`:", *expected.assumed, sep="\n  "
        )


def _plan_rows(
    expected: "Expectation", settings: "Settings", rate_hz: float | None, event_rate: float | None
) -> Iterator[tuple[str, str]]:
    from replay_buffer_ros.store import sizing

    def duration(transitions: int) -> str:
        if rate_hz is None:
            return "unknown: give --rate HZ"
        hours = sizing.robot_hours(transitions, rate_hz)
        length = f"{hours:,.1f} hours" if hours >= 1 else f"{60 * hours:.2g} minutes"
        return f"{length} at {rate_hz:g} Hz"

    schema = expected.schema
    size = sizing.footprint(schema, settings)
    held = size.transitions
    yield "capacity", f"{settings.capacity:,} transitions ({settings.retention})"
    if settings.max_bytes is not None:
        caveat = ", or fewer once all sizes are known" if expected.unknown else ""
        yield "max_bytes", f"{format_bytes(settings.max_bytes)}: room for {held:,}{caveat}"
    yield "robot time", duration(held)
    if expected.unknown:
        yield "size", f"unknown (see below); the known parts take {format_bytes(size.ring_bytes)}"
    else:
        about = "about " * bool(schema.encoded)
        yield "row", f"{about}{schema.row_bytes:,} bytes; each episode takes one more row"
        yield "size", f"{format_bytes(size.ring_bytes)} when full"
        yield "  open chunks", f"up to {format_bytes(size.chunk_slack_bytes)} more"
        yield "  for comparison", f"{format_bytes(size.doubled_bytes)} if both frames were stored"
    if event_rate is None:
        yield "holds an event", "unknown: give --event-rate, such as 1/2000"
        return
    chance = sizing.chance_of_event(held, event_rate)
    yield (
        "holds an event",
        f"chance {chance:.4f} without protection, at {format_one_in(event_rate)} steps",
    )
    needed = sizing.transitions_for_chance(_LIKELY, event_rate)
    yield f"  for {_LIKELY}", f"a capacity of {needed:,}"
    if not expected.unknown and rate_hz is not None and settings.rare.events != ():
        growth = sizing.protected_bytes_per_hour(schema, settings.rare, event_rate, rate_hz)
        cap = settings.rare.capacity
        limit = "without limit" if cap is None else f"up to {format_bytes(cap * schema.row_bytes)}"
        yield "incidents", f"add about {format_bytes(growth)} a robot-hour, {limit}"
