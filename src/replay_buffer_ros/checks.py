"""Checks of names and numbers that users pass in."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral, Real

from replay_buffer_ros.errors import InvalidInputError, suggest

_NAME = re.compile(r"[^\W_][\w.-]{0,63}")


def check_name(what: str, name: object) -> str:
    """Return a name that is safe as one component of a path."""
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name == "zarr.json":
        raise InvalidInputError(
            f"{what} name {name!r} must start with a letter or digit and have at most 64 "
            "letters, digits, '_', '-' or '.'"
        )
    return name


def check_count(what: str, value: object, least: int = 0, most: int = 1 << 62) -> int:
    """Return a whole number within the inclusive limits; 1e6 counts as whole."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InvalidInputError(f"{what} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise InvalidInputError(f"{what} is {value}, over the limit of {most:,}")
    return int(value)


def check_number(what: str, value: object, least: float, most: float = math.inf) -> float:
    """Return a finite number within the inclusive limits."""
    number = math.nan
    if isinstance(value, Real) and not isinstance(value, bool):
        with suppress(OverflowError):
            number = float(value)
    if not (math.isfinite(number) and least <= number <= most):
        rule = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InvalidInputError(f"{what} must be a number {rule}, not {value!r}")
    return number


def check_form(what: str, value: object, form: object) -> None:
    """Check stored JSON against a form: a type, the largest count, or the forms of some keys."""
    if isinstance(form, dict) and isinstance(value, dict):
        for key, inner in form.items():
            if key not in value:
                raise InvalidInputError(f"{what} has no {key!r}")
            check_form(f"{what}.{key}", value[key], inner)
    elif isinstance(form, int) and type(value) is int:
        if not 0 <= value <= form:
            raise InvalidInputError(f"{what} is {value}, which is not from 0 to {form:,}")
    elif not (isinstance(form, type) and isinstance(value, form)):
        raise InvalidInputError(f"{what} cannot be {value!r:.60}")


def check_choice(what: str, name: object, choices: Iterable[str]) -> None:
    known = list(choices)
    if name not in known:
        raise InvalidInputError(f"unknown {what} {name!r}; {suggest(str(name), known)}")
