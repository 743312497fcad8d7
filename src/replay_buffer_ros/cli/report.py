"""The `report` command."""

from argparse import Namespace

from replay_buffer_ros.cli.common import Commands, add_command, format_bytes


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "report", report)
    parser.add_argument("path", metavar="DIR")
    parser.add_argument("--out", required=True, metavar="FILE", help="the HTML file to write")
    parser.add_argument("--snapshot", metavar="NAME", help="describe this snapshot instead")
    parser.add_argument(
        "--lead-ups", type=int, metavar="N", help="incidents to show in detail (default: 20)"
    )
    parser.add_argument("--episodes", metavar="LIST", help="show these in full, such as 3,10-12")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def report(arguments: Namespace) -> None:
    """Write one HTML page on a buffer's episodes, incidents, coverage, drops and robot-hours."""
    from replay_buffer_ros.export.report.page import DEFAULT_LEAD_UPS, write_report
    from replay_buffer_ros.store import ReplayBuffer

    lead_ups = DEFAULT_LEAD_UPS if arguments.lead_ups is None else arguments.lead_ups
    with ReplayBuffer.open(arguments.path, snapshot=arguments.snapshot) as buffer:
        size = write_report(
            buffer,
            arguments.out,
            lead_ups=lead_ups,
            episodes=arguments.episodes or (),
            overwrite=arguments.overwrite,
        )
    print(f"wrote {arguments.out} ({format_bytes(size)})")
