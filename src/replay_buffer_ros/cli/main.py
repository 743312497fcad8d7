"""The `replay-buffer` command. Commands import what they need when they run, so help is quick."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from replay_buffer_ros import __version__
from replay_buffer_ros.cli import (
    bags,
    buffers,
    episodes,
    experiment,
    export,
    live,
    mirror,
    plan,
    report,
)
from replay_buffer_ros.errors import DamagedBufferError, ReplayBufferError

_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="replay-buffer", description="A disk-backed replay buffer for ROS 2.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (live, mirror, bags, buffers, episodes, export, report, plan, experiment):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    own = words.index("--ros-args") if "--ros-args" in words else len(words)
    parser = build_parser()
    arguments = parser.parse_args(words[:own], argparse.Namespace(ros_args=words[own:]))
    if not hasattr(arguments, "run"):
        parser.print_help()
        return 2
    logging.basicConfig(format="%(message)s")
    try:
        return int(arguments.run(arguments) or 0)
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ReplayBufferError, OSError) as error:
        is_damage = isinstance(error, DamagedBufferError) and arguments.run is not buffers.repair
        remedy = "; `replay-buffer repair` saves what is intact" * is_damage
        print(f"replay-buffer: {error}{remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("replay-buffer: interrupted", file=sys.stderr)
        return _INTERRUPTED
