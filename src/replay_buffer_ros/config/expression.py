"""Rewards and events that are computed from a step: expressions, or the user's functions."""

import ast
import operator
import pkgutil
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from simpleeval import SimpleEval

from replay_buffer_ros.errors import InvalidInputError, suggest
from replay_buffer_ros.store import Array

#: Called with the observation, the action, the next observation and the events, by keyword.
StepFunction = Callable[..., Any]

MAX_EXPRESSION_LENGTH = 2000
MAX_DEPTH = 300  # evaluation recurses, and must stay within Python's limit


def _as_number(value: Any) -> Any:
    """To NumPy, True + True is True, -True is an error and exp(True) has three digits."""
    if isinstance(value, bool | np.bool_ | np.integer):
        return int(value)
    return value.astype(np.float64) if getattr(value, "dtype", None) == np.bool_ else value


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*map(_as_number, values))


def _of_one_or_many(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: reduce([reduce(value) for value in values])


_OF_MANY = {
    "min": _of_one_or_many(np.min),
    "max": _of_one_or_many(np.max),
    "norm": lambda *values: np.linalg.norm(np.hstack([np.ravel(each) for each in values])),
}
_REDUCTIONS = ("sum", "mean", "any", "all")
_ARGUMENTS = dict.fromkeys((*_REDUCTIONS, "abs", "sqrt", "exp", "log", "sin", "cos", "tanh"), 1)
_ARGUMENTS |= {"arctan2": 2, "clip": 3}
_FUNCTIONS = _OF_MANY | {
    name: getattr(np, name) if name in _REDUCTIONS else _on_numbers(getattr(np, name))
    for name in _ARGUMENTS
}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: np.divide,
    ast.Mod: np.mod, ast.Pow: np.float_power, ast.USub: operator.neg, ast.UAdd: operator.pos,
}  # fmt: skip
_OPERATORS = {
    **{kind: _on_numbers(function) for kind, function in _ARITHMETIC.items()},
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
        self._text = " ".join(re.sub("#.*", "", text).split())  # a remark ends with its line
        self._observations, self._events = set(observations), set(events)
        self._used: set[str] = set()
        try:
            self._tree = ast.parse(self._text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InvalidInputError(f"{self._text!r} is not an expression: {error}") from None
        self._check(self._tree, 0)
        self._evaluator = evaluator = SimpleEval(_OPERATORS, _FUNCTIONS)
        # Not as a real attribute, because simpleeval forbids names such as `format`.
        evaluator.nodes[ast.Attribute] = lambda node: evaluator.names[f"next.{node.attr}"]

    def _check(self, node: ast.AST, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InvalidInputError(f"an expression may chain or nest {MAX_DEPTH} operations")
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
                _check_arguments(name, node.args)
                children = list(node.args)
            case ast.Constant(value=int() | float()):
                pass
            case _ if not isinstance(node, _SYNTAX):
                part = ast.get_source_segment(self._text, node) or type(node).__name__
                raise InvalidInputError(f"{part!r} is not allowed in an expression")
        for child in children:
            self._check(child, depth + 1)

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
        names: dict[str, Any] = {}
        for name in self._used:
            if (short := name.removeprefix("next.")) != name:
                names[name] = next_observation[short].astype(np.float64)
            elif name in self._events:
                names[name] = float(events[name])
            else:
                names[name] = (action if name == "action" else observation[name]).astype(np.float64)
        self._evaluator.names = names
        with np.errstate(all="ignore"):
            return self._evaluator.eval(self._text, self._tree)


def _check_arguments(name: str, arguments: list[ast.expr]) -> None:
    """NumPy would take one too many as an axis, or as the place for the result."""
    if name in _REDUCTIONS:
        match arguments:
            case [_, ast.Constant(value=int()) | ast.UnaryOp(operand=ast.Constant(value=int()))]:
                return  # plainly an axis
    if not arguments or len(arguments) != _ARGUMENTS.get(name, len(arguments)):
        wanted = _ARGUMENTS.get(name, "1 or more")
        raise InvalidInputError(f"{name} takes {wanted} argument(s), not {len(arguments)}")


def load_function(reference: str) -> StepFunction:
    """Import `package.module:name`."""
    try:
        function: StepFunction = pkgutil.resolve_name(reference)
    except Exception as error:  # the user's module may raise anything
        raise InvalidInputError(f"cannot load the function {reference}: {error!r}") from None
    if not callable(function):
        raise InvalidInputError(f"{reference} is not a function")
    return function
