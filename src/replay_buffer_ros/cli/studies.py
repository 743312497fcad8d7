"""The commands that help to choose a buffer's settings: `experiment` and `plan`."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from replay_buffer_ros.cli.common import (
    Commands,
    add_command,
    count,
    format_bytes,
    format_table,
    rate,
)

if TYPE_CHECKING:
    from replay_buffer_ros.ingest.expected_schema import Expectation
    from replay_buffer_ros.store.settings import Settings

_Arm = TypeVar("_Arm")
_Run = TypeVar("_Run")
_LIKELY = 0.95


def probability(text: str) -> float:
    """A chance above 0, which may be written 1/2000."""
    above, _, below = text.partition("/")
    value = float(above) / (float(below or 1) or float("nan"))
    if not 1e-15 <= value <= 1:
        raise ValueError(text)
    return value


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

    summary = "Run a seeded gridworld experiment through the store and sampler."
    names = commands.add_parser("experiment", help=summary, description=summary).add_subparsers(
        title="experiments", metavar="NAME", required=True
    )
    replay_parser = add_command(names, "replay", replay)
    replay_parser.add_argument(
        "--episodes", type=count, default=300, metavar="N", help="default: 300"
    )
    retention_parser = add_command(names, "retention", retention)
    retention_parser.add_argument(
        "--event-rate", type=probability, default=1 / 2000, metavar="P", help="default: 1/2000"
    )
    forgetting_parser = add_command(names, "forgetting", forgetting)
    forgetting_parser.add_argument(
        "--capacity", type=count, default=500, metavar="N", help="of the ring; default: 500"
    )
    for parser in (replay_parser, forgetting_parser):
        parser.add_argument("--world", default="cliff", help="cliff (default), ward or a file")
    for parser in (retention_parser, forgetting_parser):
        parser.add_argument(
            "--steps", type=count, default=20_000, metavar="N", help="in a run; default: 20000"
        )
    for parser, seeds in ((replay_parser, 20), (retention_parser, 200), (forgetting_parser, 20)):
        parser.add_argument(
            "--seeds", type=count, default=seeds, metavar="N", help=f"0 to N-1; default: {seeds}"
        )
        parser.add_argument(
            "--plot", type=_plot_path, metavar="FILE", help="also draw a new .png, .svg or .pdf"
        )


def _plot_path(text: str) -> Path:
    return Path(text).expanduser()


def _run_seeds(
    arguments: Namespace, arms: Sequence[_Arm], run: Callable[[_Arm, int], _Run]
) -> dict[_Arm, list[_Run]]:
    from tqdm import tqdm

    if arguments.plot:
        from replay_buffer_ros.gridworld.experiments import plots

        plots.check_destination(arguments.plot)
    results: dict[_Arm, list[_Run]] = {arm: [] for arm in arms}
    with tqdm(range(arguments.seeds), unit="seed", leave=False, disable=None) as seeds:
        for seed in seeds:
            for arm in arms:
                results[arm].append(run(arm, seed))
    return results


def replay(arguments: Namespace) -> None:
    """How soon Q-learning gets good, by ring capacity C and updates per step K."""
    from replay_buffer_ros.gridworld.experiments import tables
    from replay_buffer_ros.gridworld.experiments.replay import ARMS, run
    from replay_buffer_ros.gridworld.world import load_world

    world, episodes = load_world(arguments.world), arguments.episodes
    results = _run_seeds(arguments, ARMS, lambda arm, seed: run(world, arm, seed, episodes))
    title = f"{arguments.world}: {arguments.seeds} seeds, good is a value of {world.good} or more"
    _print_table(title, tables.replay_table(results, episodes))
    if arguments.plot:
        from replay_buffer_ros.gridworld.experiments import plots

        plots.save(plots.replay_figure(results, title), arguments.plot)


def retention(arguments: Namespace) -> None:
    """How often FIFO, reservoir and protected memory hold a rare collision."""
    from replay_buffer_ros.gridworld.experiments import tables
    from replay_buffer_ros.gridworld.experiments.retention import ARMS, run, summarise

    history = arguments.steps, arguments.event_rate
    results = _run_seeds(arguments, ARMS, lambda arm, seed: run(arm, seed, *history))
    summaries = {arm: summarise(arm, runs, *history) for arm, runs in results.items()}
    title = (
        f"{arguments.seeds:,} recordings of {arguments.steps:,} steps, "
        f"collision rate {_one_in(arguments.event_rate)}"
    )
    _print_table(title, tables.retention_table(summaries))
    if arguments.plot:
        from replay_buffer_ros.gridworld.experiments import plots

        plots.save(plots.retention_figure(summaries, title), arguments.plot)


def forgetting(arguments: Namespace) -> None:
    """Whether protection helps a small neural network once collisions become rare."""
    from replay_buffer_ros.gridworld.experiments import tables
    from replay_buffer_ros.gridworld.experiments.forgetting import ARMS, run
    from replay_buffer_ros.gridworld.world import load_world

    world, steps, capacity = load_world(arguments.world), arguments.steps, arguments.capacity
    results = _run_seeds(arguments, ARMS, lambda arm, seed: run(world, arm, seed, steps, capacity))
    title = f"{arguments.world}: {arguments.seeds} seeds, {steps:,} steps, a ring of {capacity:,}"
    _print_table(f"{title}; the second half of each run", tables.forgetting_table(results))
    if arguments.plot:
        from replay_buffer_ros.gridworld.experiments import plots

        plots.save(plots.forgetting_figure(results, title), arguments.plot)


def _print_table(title: str, rows: Iterator[Sequence[str]]) -> None:
    print(f"{title}\n\n{format_table(rows)}\n\nRanges are 95% intervals.")


def _one_in(chance: float) -> str:
    return f"1 in {1 / chance:,.6g}" if chance > 1e-5 else f"1 in {1 / chance:,.0f}"


def plan(arguments: Namespace) -> None:
    """Show the robot-hours and bytes of a capacity, and its chance of holding an event."""
    from dataclasses import replace

    from replay_buffer_ros.ingest.config_file import load_config
    from replay_buffer_ros.ingest.expected_schema import Expectation, expect_schema
    from replay_buffer_ros.store.buffer import full_path
    from replay_buffer_ros.store.checks import check_count, check_number
    from replay_buffer_ros.store.manifest import read_manifest
    from replay_buffer_ros.store.settings import MAX_CAPACITY, Settings

    if arguments.path is None:
        config = load_config(arguments.config)
        settings, rate_hz = Settings.parse(**config.settings), config.step.rate
        expected = expect_schema(config)
    else:
        manifest = read_manifest(full_path(arguments.path))
        settings, rate_hz = manifest.settings, manifest.schema.definitions.get("rate")
        expected = Expectation(manifest.schema, [], [])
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
        yield "row", f"{schema.row_bytes:,} bytes; each episode takes one more row"
        yield "size", f"{format_bytes(size.ring_bytes)} when full"
        yield "  open chunks", f"up to {format_bytes(size.chunk_slack_bytes)} more"
        yield "  for comparison", f"{format_bytes(size.doubled_bytes)} if both frames were stored"
    if event_rate is None:
        yield "holds an event", "unknown: give --event-rate, such as 1/2000"
        return
    chance = sizing.chance_of_event(held, event_rate)
    yield (
        "holds an event",
        f"chance {chance:.4f} without protection, at {_one_in(event_rate)} steps",
    )
    needed = sizing.transitions_for_chance(_LIKELY, event_rate)
    yield f"  for {_LIKELY}", f"a capacity of {needed:,}"
    if not expected.unknown and rate_hz is not None and settings.rare.events != ():
        growth = sizing.protected_bytes_per_hour(schema, settings.rare, event_rate, rate_hz)
        cap = settings.rare.capacity
        limit = "without limit" if cap is None else f"up to {format_bytes(cap * schema.row_bytes)}"
        yield "incidents", f"add about {format_bytes(growth)} a robot-hour, {limit}"
