"""The commands that look at a buffer on disk."""

import json
from argparse import Namespace
from typing import Any

from replay_buffer_ros.cli.common import Commands, add_command, format_bytes, format_table
from replay_buffer_ros.errors import InvalidInputError

_PROVENANCE_VALUES_SHOWN = 5


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "info", info)
    parser.add_argument("path", metavar="DIR")
    parser.add_argument("--snapshot", metavar="NAME", help="describe this snapshot instead")
    parser.add_argument("--json", action="store_true", help="print one JSON object")

    parser = add_command(commands, "snapshot", snapshot)
    parser.add_argument("path", metavar="DIR")
    parser.add_argument("name", nargs="?", metavar="NAME", help="without it, list the snapshots")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--delete", action="store_true", help="delete NAME")
    instead.add_argument(
        "--compare",
        nargs="?",
        const="",
        metavar="NEWER",
        help="compare NAME with NEWER or with now",
    )

    add_command(commands, "verify", verify).add_argument("path", metavar="DIR")

    parser = add_command(commands, "repair", repair)
    parser.add_argument("path", metavar="DIR", help="it is only read")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty directory")
    parser.add_argument("--snapshot", metavar="NAME", help="start from this snapshot instead")


def info(arguments: Namespace) -> None:
    """Show what a buffer holds."""
    from replay_buffer_ros.store import ReplayBuffer

    with ReplayBuffer.open(arguments.path, snapshot=arguments.snapshot) as buffer:
        found = buffer.info()
    print(json.dumps(found, indent=2) if arguments.json else format_info(found))


def format_info(found: dict[str, Any]) -> str:
    def counts(by_name: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in by_name.items())

    settings, schema = found["settings"], found["schema"]
    kept = f"{settings['retention']} of {settings['capacity']:,}"
    stores = {name: f" as {each['store']}" for name, each in schema.get("cameras", {}).items()}
    columns = {
        f"observation.{name}": f"{kind}{shape}{stores.get(name, '')}"
        for name, (kind, shape) in schema["observation"].items()
    }
    rows = [
        ("buffer", found["path"]),
        (
            "transitions",
            f"{found['transitions']:,} of {found['recorded_transitions']:,} recorded ({kept})",
        ),
        ("episodes", f"{found['episodes']:,}"),
        (
            "incidents",
            f"{found['incidents']:,}, protecting {found['protected_transitions']:,} steps",
        ),
        ("  by event", counts(found["incidents_by_event"])),
        ("  evicted", counts(found["evicted_incidents_by_event"])),
        ("discarded episodes", found["discarded_episodes"]),
        ("dropped steps", counts(found["dropped_steps"]) or "none"),
        ("mirror", found["mirror"] and f"missed {found['mirror']['missed']:,} steps"),
        ("robot-hours", f"{found['robot_hours']:.3g}"),
        ("size", format_bytes(found["bytes"])),
        *columns.items(),
        ("action", "{}{}".format(*schema["action"])),
        ("content hash", found["snapshot"] and found["snapshot"]["hash"]),
        ("snapshots", ", ".join(each["name"] for each in found["snapshots"])),
    ]
    values: dict[str, dict[str, None]] = {}
    for record in found["provenance"]:
        for key, value in record["values"].items():
            values.setdefault(key, {})[str(value)] = None
    for key, seen in values.items():
        shown = list(seen)[-_PROVENANCE_VALUES_SHOWN:]
        earlier = f" (and {len(seen) - len(shown):,} earlier)" if len(seen) > len(shown) else ""
        rows.append((key, ", ".join(shown) + earlier))
    return format_table(row for row in rows if row[1])


def snapshot(arguments: Namespace) -> None:
    """Create, list, compare or delete immutable versions, also while recording."""
    from replay_buffer_ros.store import ReplayBuffer

    path, name = arguments.path, arguments.name
    with ReplayBuffer.open(path) as buffer:
        if name is None and (arguments.delete or arguments.compare is not None):
            raise InvalidInputError("give the NAME of a snapshot")
        if arguments.delete:
            buffer.delete_snapshot(name)
            print(f"deleted {name}")
        elif arguments.compare is not None:
            newer = ReplayBuffer.open(path, snapshot=arguments.compare or None)
            print(format_table(ReplayBuffer.open(path, snapshot=name).compare(newer).items()))
        else:
            found = buffer.snapshots() if name is None else [buffer.snapshot(name)]
            rows = [
                (
                    each["name"],
                    each["created"][:19],
                    f"{each['transitions']:,} transitions",
                    each["hash"],
                )
                for each in found
            ]
            print(format_table(rows) or "no snapshots")


def verify(arguments: Namespace) -> int:
    """Check every stored byte of a buffer and its snapshots."""
    from replay_buffer_ros.paths import full_path
    from replay_buffer_ros.store import verify as find_problems

    problems = find_problems(path := full_path(arguments.path))
    print("\n".join(problems) or f"{path} is intact")
    return int(bool(problems))


def repair(arguments: Namespace) -> None:
    """Save every intact step of a damaged buffer, a copy or a snapshot as a new buffer."""
    from replay_buffer_ros import store
    from replay_buffer_ros.paths import full_path

    path, out = full_path(arguments.path), full_path(arguments.out)
    result = store.repair(
        store.snapshot_path(path, arguments.snapshot) if arguments.snapshot else path, out
    )
    rows = [
        ("saved", f"{result.transitions:,} transitions and {result.incidents:,} incidents in {out}")
    ]
    rows += [("lost", each) for each in result.lost or ["nothing"]]
    print(format_table([*rows, *(("not copied", each) for each in result.left_behind)]))
