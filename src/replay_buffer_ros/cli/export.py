"""The `export` command."""

from argparse import ArgumentTypeError, Namespace
from datetime import datetime
from decimal import Decimal
from importlib import import_module

from replay_buffer_ros.cli.common import Commands, add_command, pair, rate
from replay_buffer_ros.errors import InvalidInputError

# The options that only one format takes, under the names of its function's arguments.
_FORMATS = {
    "parquet": ("decode", "dataset", "partition_by", "append", "ray"),
    "lerobot": ("fps", "task", "frames", "depth", "resize", "blank_state"),
    "diffusion-policy": (),
    "mcap": (),
}


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "export", export)
    add = parser.add_argument
    add("paths", nargs="+", metavar="DIR")
    add("--out", required=True, help="a path; for Parquet also a URI such as s3://bucket/name")
    add("--format", choices=_FORMATS, default="parquet", help="default: parquet")
    add("--snapshot", metavar="NAME", help="export each buffer's snapshot of this name")
    add("--overwrite", action="store_true", help="replace an earlier export")

    add = parser.add_argument_group("filters and split").add_argument
    add("--episodes", metavar="LIST", help="such as 3,10-19")
    add("--event", action="append", metavar="NAME", help="only its steps and incidents; repeatable")
    add(
        "--where",
        action="append",
        type=pair,
        metavar="KEY=VALUE",
        help="of provenance, a label or event.NAME; repeatable",
    )
    add("--since", type=_time_ns, metavar="TIME", help="ISO 8601, or seconds on the buffer's clock")
    add("--until", type=_time_ns, metavar="TIME", help="the first time that is left out")
    add("--mixed-rewards", action="store_true", help="allow rewards of different definitions")
    add("--validation", type=float, default=0.0, metavar="SHARE", help="episodes to hold out, 0-1")
    add("--seed", type=int, default=0, help="decides which episodes are held out")

    add = parser.add_argument_group("parquet").add_argument
    add("--decode", action="store_true", default=None, help="frames as pixels, not image files")
    add("--dataset", action="store_true", default=None, help="write a directory of files")
    add(
        "--partition-by",
        action="append",
        metavar="COLUMN",
        help="a dataset with a directory for each buffer, episode, split or provenance.KEY",
    )
    add("--append", action="store_true", default=None, help="add what is new to a dataset")
    add("--ray", metavar="ADDRESS", help="read on a Ray cluster: HOST:PORT, auto or local")

    add = parser.add_argument_group("lerobot").add_argument
    add("--fps", type=rate, help="default: the buffer's step rate")
    add("--task", metavar="TEXT", help="for episodes that have no task")
    add("--frames", choices=("video", "lossless"), help="default: video, if PyAV is installed")
    add("--depth", choices=("grey", "exact"), help="default: grey, which LeRobot's policies take")
    add("--blank-state", action="store_true", default=None, help="zeros, if there are only cameras")
    add("--resize", nargs=2, type=int, metavar=("H", "W"), help="one size for all cameras")


def export(arguments: Namespace) -> None:
    """Write buffers' transitions as Parquet or MCAP, or for LeRobot or diffusion_policy."""
    from replay_buffer_ros.export.destination import printable
    from replay_buffer_ros.export.selection import Selection

    options = {}
    for owner, names in _FORMATS.items():
        for name in names:
            if (value := getattr(arguments, name)) is None:
                continue
            if owner != arguments.format:
                raise InvalidInputError(f"--{name.replace('_', '-')} needs --format {owner}")
            options[name] = value
    where: dict[str, list[str]] = {}
    for key, value in arguments.where or ():
        where.setdefault(key, []).append(value)
    selection = Selection(
        episodes=arguments.episodes and [arguments.episodes],
        events=arguments.event or (),
        where=where,
        since_ns=arguments.since,
        until_ns=arguments.until,
        validation=arguments.validation,
        seed=arguments.seed,
        mixed_rewards=arguments.mixed_rewards,
    )
    module = arguments.format.replace("-", "_")
    write = getattr(import_module(f"replay_buffer_ros.export.{module}"), f"export_{module}")
    rows = write(
        arguments.paths,
        arguments.out,
        selection,
        snapshot=arguments.snapshot,
        overwrite=arguments.overwrite,
        progress=True,
        **options,
    )
    print(f"wrote {rows:,} transitions to {printable(arguments.out)}")


def _time_ns(text: str) -> int:
    """Without a zone, a date is in local time. Decimal, because a float would lose nanoseconds."""
    try:
        return int(Decimal(text) * 10**9)
    except (ArithmeticError, ValueError):
        pass
    try:
        moment = datetime.fromisoformat(text)
        return int(moment.replace(microsecond=0).timestamp()) * 10**9 + moment.microsecond * 1000
    except (ValueError, OverflowError):
        raise ArgumentTypeError(
            f"{text!r} is not seconds or a time like 2026-11-03T14:00"
        ) from None
