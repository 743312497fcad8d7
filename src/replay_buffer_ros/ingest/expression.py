"""Rewards and events that are computed from a step: expressions, or the user's functions."""

import ast
import operator
import pkgutil
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from simpleeval import SimpleEval

from replay_buffer_ros.errors import InvalidInputError, suggest
from replay_buffer_ros.store.schema import Array

#: Called with the observation, the action, the next observation and the events, by keyword.
StepFunction = Callable[..., Any]

MAX_EXPRESSION_LENGTH = 2000


def _of_one_or_many(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: reduce([reduce(value) for value in values])


_FUNCTIONS = {
    "min": _of_one_or_many(np.min),
    "max": _of_one_or_many(np.max),
    "norm": lambda *values: np.linalg.norm(np.hstack([np.ravel(each) for each in values])),
    **{name: getattr(np, name) for name in ("abs", "sum", "mean", "any", "all", "clip", "sqrt")},
    **{name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "tanh", "arctan2")},
}
_OPERATORS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: np.divide,
    ast.Mod: np.mod, ast.Pow: np.float_power, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Not: operator.not_, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_SYNTAX = (
    ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.IfExp, ast.Subscript,
    ast.Slice, ast.Load, *_OPERATORS,
)  # fmt: skip


class Expression:
    """Arithmetic on observations by name, `next.<name>`, `action` and events (0 or 1)."""

    def __init__(self, text: str, observations: Collection[str], events: Collection[str]) -> None:
        if len(text) > MAX_EXPRESSION_LENGTH:
            raise InvalidInputError(f"an expression may have {MAX_EXPRESSION_LENGTH} characters")
        self._text = " ".join(text.split())
        self._observations, self._events = set(observations), set(events)
        self._used: set[str] = set()
        try:
            self._tree = ast.parse(self._text, mode="eval").body
            self._check(self._tree)
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise InvalidInputError(f"{self._text!r} is not an expression: {error}") from None
        self._evaluator = SimpleEval(_OPERATORS, _FUNCTIONS)

    def _check(self, node: ast.AST) -> None:
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Attribute(value=ast.Name(id="next"), attr=name):
                self._require(name, "observation", self._observations)
                self._used.add(f"next.{name}")
                return
            case ast.Name(id=name):
                self._require(name, "name", {*self._observations, *self._events, "action"})
                if name in self._observations and name in {*self._events, "action"}:
                    raise InvalidInputError(f"{name!r} names two things; rename the observation")
                self._used.add(name)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                self._require(name, "function", _FUNCTIONS)
                children = list(node.args)
            case ast.Constant(value=int() | float()):
                pass
            case _ if not isinstance(node, _SYNTAX):
                part = ast.unparse(node) or type(node).__name__
                raise InvalidInputError(f"{part!r} is not allowed in an expression")
        for child in children:
            self._check(child)

    @staticmethod
    def _require(name: str, what: str, known: Collection[str]) -> None:
        if name not in known:
            raise InvalidInputError(f"unknown {what} {name!r}; {suggest(name, known)}")

    def __call__(
        self,
        observation: Mapping[str, Array],
        action: Array,
        next_observation: Mapping[str, Array],
        events: Mapping[str, bool],
    ) -> Any:
        # As floats, since uint8 pixels would wrap when subtracted.
        following = _Names()
        names: dict[str, Any] = {"next": following}
        for name in self._used:
            if (short := name.removeprefix("next.")) != name:
                setattr(following, short, next_observation[short].astype(np.float64))
            elif name in self._events:
                names[name] = float(events[name])
            else:
                names[name] = (action if name == "action" else observation[name]).astype(np.float64)
        self._evaluator.names = names
        with np.errstate(all="ignore"):
            return self._evaluator.eval(self._text, self._tree)


class _Names:
    pass


def load_function(reference: str) -> StepFunction:
    """Import `package.module:name`."""
    try:
        function: StepFunction = pkgutil.resolve_name(reference)
    except Exception as error:  # the user's module may raise anything
        raise InvalidInputError(f"cannot load the function {reference}: {error!r}") from None
    if not callable(function):
        raise InvalidInputError(f"{reference} is not a function")
    return function
