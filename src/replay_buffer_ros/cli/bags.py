"""The commands that read bags."""

import sys
from argparse import Namespace
from textwrap import indent

from replay_buffer_ros.cli.common import Commands, add_command, format_table, warn
from replay_buffer_ros.errors import AlreadyExistsError, InvalidInputError, printable


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "inspect", inspect)
    parser.add_argument("bag", metavar="BAG")
    parser.add_argument("--out", metavar="FILE", help="also write the config to this new file")
    parser.add_argument(
        "--msg-path", action="append", default=[], metavar="DIR", help="a package with msg/*.msg"
    )

    parser = add_command(commands, "import", import_)
    parser.add_argument("bags", nargs="+", metavar="BAG")
    parser.add_argument(
        "--config", metavar="FILE", help="default: state, action, reward, collision"
    )
    parser.add_argument("--path", metavar="DIR", help="default: the config's buffer.path")
    parser.add_argument("--dry-run", action="store_true", help="count, and write nothing")
    parser.add_argument("--allow-eviction", action="store_true", help="go on if the ring overflows")


def inspect(arguments: Namespace) -> None:
    """Show a bag's rates, gaps and clocks, and draft a config.

    The whole output is a valid config file.
    """
    import json

    from replay_buffer_ros.bags.drafting.draft import draft_config
    from replay_buffer_ros.bags.drafting.survey import survey
    from replay_buffer_ros.bags.drafting.trial import what_is_wrong
    from replay_buffer_ros.bags.finding import find_bags
    from replay_buffer_ros.bags.reader import Bag
    from replay_buffer_ros.paths import full_path

    out = arguments.out and full_path(arguments.out)
    if out and out.exists():
        raise AlreadyExistsError(f"{out} already exists")
    msg_paths = [full_path(each) for each in arguments.msg_path]
    found = find_bags(full_path(arguments.bag), warn)
    bag = Bag(next((each for each in found if not each.error), found[0]), msg_paths)
    if len(found) > 1:
        warn(f"there are {len(found):,} bags here; the draft is from {bag.path}")
    topics, seconds = survey(bag), bag.played_ns / 1e9
    rows = [("topic", "type", "messages", "Hz", "longest gap", "header clock")] + [
        (
            t.name,
            t.type,
            f"{t.count:,}",
            f"{t.rate:.1f}",
            f"{t.longest_gap:.2f} s",
            t.problem or t.clock,
        )
        for t in topics
    ]
    config, missing = draft_config(topics)
    if msg_paths:
        config += (
            f"msg_paths: {json.dumps([str(each) for each in msg_paths], ensure_ascii=False)}\n"
        )
    text = indent(f"{seconds:.2f} s\n{format_table(rows)}\n", "# ") + "\n" + config
    print(text, end="")
    if out:
        out.write_text(text, encoding="utf-8")
        print(f"wrote {out}", file=sys.stderr)
    unknown = sorted({topic.type for topic in topics if topic.problem == "unknown type"})
    hint = f"; give the package of {', '.join(unknown)} with --msg-path" if unknown else ""
    for what in missing:
        warn(f"found no topic for the {what}, and an import needs one{hint}")
    for fault in () if missing else what_is_wrong(bag, config):
        warn(printable(fault))


def import_(arguments: Namespace) -> int:
    """Append the steps of ROS 1 or ROS 2 bags, or of folders of them, to a buffer, each once."""
    from replay_buffer_ros.bags.importer import import_bags
    from replay_buffer_ros.config.loader import load_config
    from replay_buffer_ros.paths import full_path

    config = load_config(arguments.config)
    if (path := arguments.path or config.buffer.path) is None and not arguments.dry_run:
        raise InvalidInputError("give the buffer's directory with --path")
    results = import_bags(
        [full_path(each) for each in arguments.bags],
        config,
        None if path is None else full_path(path),
        dry_run=arguments.dry_run,
        allow_eviction=arguments.allow_eviction,
        warn=warn,
    )
    bags = skipped = 0
    for result in results:
        bags += 1
        if result.error:
            skipped += 1
            print(f"replay-buffer: {printable(result.error)}", file=sys.stderr)
            continue
        new = max(result.steps - result.already_stored, 0)
        rows = [("would add" if arguments.dry_run else "added", f"{new:,} steps")]
        if result.already_stored:
            rows.append(("already stored", f"{result.already_stored:,} steps"))
        if new:
            rows.append(("episodes", f"{result.episodes:,}"))
            rows.append(("repeated observations", f"{result.repeated_share:.0%} of steps"))
            if result.unused_commands:
                rows.append(("commands in no step", f"{result.unused_commands:,}"))
        for reason, detail in result.problems.items():
            if count := result.dropped.get(reason):
                last = "" if detail in result.advice else f"; last: {detail}"
                rows.append((f"dropped: {reason}", f"{count:,} steps{last}"))
            elif reason not in result.routine:
                rows.append((f"warning: {reason}", detail))
        rows += [("advice", text) for text in result.advice]
        print(f"{result.path}\n{indent(format_table(rows), '  ')}")
        sys.stdout.flush()
    if skipped and bags > 1:
        print(f"replay-buffer: {skipped:,} of {bags:,} bags were skipped", file=sys.stderr)
    return int(bool(skipped))
