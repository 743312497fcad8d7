"""The commands that list episodes and label them."""

import json
from argparse import Namespace
from typing import Any

from replay_buffer_ros.cli.common import Commands, add_command, format_table, pair


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "episodes", episodes)
    parser.add_argument("path", metavar="DIR")
    parser.add_argument("--snapshot", metavar="NAME", help="list this snapshot's instead")
    parser.add_argument("--json", action="store_true", help="print a JSON list")

    parser = add_command(commands, "label", label)
    parser.add_argument("path", metavar="DIR")
    parser.add_argument("episodes", metavar="EPISODES", help="such as 3,10-19, or last")
    parser.add_argument(
        "labels", nargs="+", type=pair, metavar="NAME=VALUE", help="an empty VALUE removes it"
    )


def episodes(arguments: Namespace) -> None:
    """List each episode's length, return, end, events and labels."""
    from replay_buffer_ros.store import ReplayBuffer

    with ReplayBuffer.open(arguments.path, snapshot=arguments.snapshot) as buffer:
        listed = buffer.episodes()
    if arguments.json:
        print("[" + ",\n ".join(map(json.dumps, listed)) + "]")
        return
    heading = ("episode", "take", "length", "return", "end", "events", "labels")
    print(format_table([heading, *map(_cells, listed)]) if listed else "no episodes")


def _cells(episode: dict[str, Any]) -> tuple[object, ...]:
    labels = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in episode["labels"].items())
    return (
        episode["episode"],
        episode["take"],
        f"{episode['length']:,}" + " (part)" * (not episode["whole"]),
        "" if episode["return"] is None else f"{episode['return']:.6g}",
        episode["end"],
        " ".join(episode["events"]),
        " ".join(labels),
    )


def label(arguments: Namespace) -> None:
    """Label the takes of some episodes, also while recording. discard=true leaves them out."""
    from replay_buffer_ros.store import ReplayBuffer, label_by_text

    with ReplayBuffer.open(arguments.path) as buffer:
        print(label_by_text(buffer, arguments.episodes, arguments.labels))
