"""What the commands share."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    type Commands = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = object


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    """The function's docstring is the command's help."""
    summary = (run.__doc__ or "").partition("\n")[0]
    parser = commands.add_parser(name, help=summary, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def count(text: str) -> int:
    """A positive whole number, which may be written 1e6."""
    value = float(text)
    if not (value.is_integer() and value >= 1):
        raise ValueError(text)
    return int(value)


def rate(text: str) -> float:
    value = float(text)
    if not 0 <= value < float("inf"):
        raise ValueError(text)
    return value


def probability(text: str) -> float:
    """A chance above 0, which may be written 1/2000."""
    above, _, below = text.partition("/")
    value = float(above) / (float(below or 1) or float("nan"))
    if not 1e-15 <= value <= 1:
        raise ValueError(text)
    return value


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def format_table(rows: Iterable[Sequence[object]]) -> str:
    # Labels come from the data, so they must not be able to steer the terminal.
    cells = [[c if (c := str(cell)).isprintable() else repr(c) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def format_one_in(chance: float) -> str:
    return f"1 in {1 / chance:,.6g}" if chance > 1e-5 else f"1 in {1 / chance:,.0f}"
