"""The `export` command."""

from argparse import Namespace

from replay_buffer_ros.cli.common import Commands, add_command


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "export", export)
    parser.add_argument("path", metavar="DIR")
    parser.add_argument("--out", required=True, metavar="OUT")
    parser.add_argument("--snapshot", metavar="NAME", help="export this snapshot")


def export(arguments: Namespace) -> None:
    """Write a buffer's transitions to Parquet."""
    from replay_buffer_ros.export.parquet import export_parquet
    from replay_buffer_ros.store.buffer import ReplayBuffer, full_path

    with ReplayBuffer.open(arguments.path, snapshot=arguments.snapshot) as buffer:
        rows = export_parquet(buffer, full_path(arguments.out))
    print(f"wrote {rows:,} transitions to {arguments.out}")
