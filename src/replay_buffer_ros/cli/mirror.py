"""The `mirror` command."""

import json
import time
from argparse import Namespace
from contextlib import closing
from typing import Any

from replay_buffer_ros.cli.common import Commands, add_command, count, format_bytes, rate
from replay_buffer_ros.errors import ServiceTimeoutError, printable
from replay_buffer_ros.nodes.stopping import stop_on_signals
from replay_buffer_ros.paths import full_path

_REPORT_S = 2


def add_commands(commands: Commands) -> None:
    add = add_command(commands, "mirror", mirror).add_argument
    add("--path", required=True, metavar="DIR", help="with several servers, a folder of mirrors")
    add("--server", action="append", metavar="NAME", help="default: /replay_buffer; repeatable")
    add("--buffer", default="live", metavar="NAME", help="one that the node serves; default: live")
    add("--capacity", type=count, metavar="N", help="default: what the source keeps")
    add("--once", action="store_true", help="stop when it has caught up")
    add("--timeout", type=rate, default=30, metavar="S", help="with --once, without progress")
    add("--json", action="store_true", help="print progress as JSON lines")


def mirror(arguments: Namespace) -> None:
    """Keep a copy of a running node's buffer on this host. Each step crosses the network once."""
    with stop_on_signals() as stop:
        from replay_buffer_ros.nodes.compat.interface_build import provide_interfaces

        provide_interfaces()
        from replay_buffer_ros.nodes.mirror.fleet import Fleet

        names = arguments.server or ["/replay_buffer"]
        servers = names if len(names) > 1 else names[0]
        fleet = Fleet(full_path(arguments.path), servers, [arguments.buffer], arguments.capacity)
        with closing(fleet):
            reported = moved = time.monotonic()
            received = 0
            while not stop.requested:
                fleet.check()
                waiting = [each for each in fleet.followers if not each.has_caught_up.is_set()]
                if arguments.once and not waiting:
                    break
                now, states = time.monotonic(), [each.status() for each in waiting]
                if received != (
                    received := sum(each["bytes"] for each in states if not each["problem"])
                ):
                    moved = now
                if arguments.once and now - moved > arguments.timeout:
                    raise ServiceTimeoutError(
                        f"{states[0]['path']} is not whole: {states[0]['problem']}"
                    )
                if now - reported > _REPORT_S:
                    reported = now
                    _report(fleet.followers, arguments.json)
                time.sleep(0.02)
        _report(fleet.followers, arguments.json)


def _report(followers: list[Any], as_json: bool) -> None:
    for state in (each.status() for each in followers):
        parts = [f"{state['steps']:,} steps", f"{format_bytes(state['bytes'])} received"]
        if state["lag"] is not None:
            parts.append(f"{state['behind']:,} steps and at most {state['lag']:.1f} s behind")
        parts += [f"{state['missed']:,} missed"] * bool(state["missed"])
        parts += [f"waiting: {state['problem']}"] * bool(state["problem"])
        text = printable(f"{state['path']}: {', '.join(parts)}")
        print(json.dumps(state) if as_json else text, flush=True)
