"""The `experiment` commands."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from replay_buffer_ros.cli.common import (
    Commands,
    add_command,
    count,
    format_one_in,
    format_table,
    probability,
)


def add_commands(commands: Commands) -> None:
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


def _run_seeds[Arm, Run](
    arguments: Namespace, arms: Sequence[Arm], run: Callable[[Arm, int], Run]
) -> dict[Arm, list[Run]]:
    from tqdm import tqdm

    if arguments.plot:
        from replay_buffer_ros.gridworld.experiments import plots

        plots.check_destination(arguments.plot)
    results: dict[Arm, list[Run]] = {arm: [] for arm in arms}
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
        f"collision rate {format_one_in(arguments.event_rate)}"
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
