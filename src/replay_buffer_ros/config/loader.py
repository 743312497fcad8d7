"""Read a config from YAML, with errors that name the line."""

import subprocess
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.config.section import ConfigKeyError
from replay_buffer_ros.errors import InvalidInputError, NotFoundError, printable
from replay_buffer_ros.paths import PathLike, full_path

MAX_CONFIG_BYTES = 256 << 10
# Aliases can multiply a small file.
_MAX_VALUES = 100_000
_MAX_CHARACTERS = 4 << 20
_MAX_DEPTH = 100
_TOO_DEEP = f"it nests more than {_MAX_DEPTH} deep"


def load_config(path: PathLike | None) -> Config:
    """Read a config; with no path, return the one for `state`, `action`, `reward`, `collision`."""
    if path is None:
        return Config.model_validate({})
    config = _load(file := full_path(path))
    if revision := _code_revision(file.parent):
        config.provenance.setdefault("code_revision", revision)
    return config


def _code_revision(directory: Path) -> str | None:
    """The Git revision of the project that holds the config, if there is one."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return result.stdout.strip()


def _load(file: Path) -> Config:
    if not file.is_file():
        raise NotFoundError(f"there is no config file at {file}")
    if file.stat().st_size > MAX_CONFIG_BYTES:
        raise InvalidInputError(f"{file} is over the {MAX_CONFIG_BYTES:,} bytes allowed a config")
    root, data = _parse(file)
    try:
        return Config.model_validate(data or {}, context={"directory": file.parent})
    except ValidationError as errors:
        error = errors.errors()[0]
        cause = error.get("ctx", {}).get("error")
        keys = (*error["loc"], *(cause.keys if isinstance(cause, ConfigKeyError) else ()))
        line, found = _locate(root, keys)
        if error["type"] == "missing" and isinstance(keys[-1], str):
            message = f"{keys[-1]!r} is missing"
        elif error["type"] in ("model_type", "dict_type"):
            message = f"expected keys with values, not {error['input']!r:.60}"
        elif error["type"] == "too_long":
            message = f"at most {error['ctx']['max_length']} are allowed"
        else:
            message = str(cause or f"{error['msg']}, not {error['input']!r:.60}")
        where = f" ({'.'.join(found)})" if found else ""
        raise _refusal(f"{file}, line {line}{where}: {message}") from None


def _refusal(message: str) -> InvalidInputError:
    return InvalidInputError(printable(message))


def _parse(file: Path) -> tuple[Node | None, Any]:
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(file.read_bytes())
        if root is None:
            return None, None
        _check_expansion(root)
        _keep_labels_as_text(root)
        constructor: SafeConstructor = yaml.constructor
        return root, constructor.construct_document(root)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise _refusal(f"{file}, line {mark.line + 1}: {error.problem}") from None
    except Exception as error:  # ruamel lets many built-in types through
        reason = _TOO_DEEP if isinstance(error, RecursionError) else " ".join(str(error).split())
        raise _refusal(f"{file} is not YAML text that can be read: {reason}") from None


def _check_expansion(root: Node) -> None:
    pending, values, characters = [(root, 0)], 1, 0
    while pending:
        node, depth = pending.pop()
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        else:
            children = list(chain(*node.value)) if isinstance(node, MappingNode) else node.value
            pending += [(child, depth + 1) for child in children]
            values += len(node.value)
        if depth > _MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if values > _MAX_VALUES or characters > _MAX_CHARACTERS:
            raise ValueError(
                f"it expands to more than {_MAX_VALUES:,} values or {_MAX_CHARACTERS:,} characters"
            )


def _keep_labels_as_text(node: Node, is_label: bool = False, in_provenance: bool = False) -> None:
    """Version 1.10 is not 1.1, robot 007 is not 7, and a date is only a label here."""
    if isinstance(node, MappingNode):  # it ends a label: an observation may be named `joints`
        for key, value in node.value:
            labelled = key.value in ("version", "joints")
            _keep_labels_as_text(value, labelled, in_provenance or key.value == "provenance")
    elif isinstance(node, SequenceNode):
        for value in node.value:
            _keep_labels_as_text(value, is_label, in_provenance)
    elif (is_label or in_provenance) and not _prints_the_same(node):
        node.tag = "tag:yaml.org,2002:str"


def _prints_the_same(node: Node) -> bool:
    kind = str(node.tag).rpartition(":")[2]
    if kind not in ("int", "float"):
        return kind != "timestamp"
    try:
        return bool(str(int(node.value) if kind == "int" else float(node.value)) == node.value)
    except ValueError:
        return False


def _locate(root: Node | None, keys: Sequence[object]) -> tuple[int, list[str]]:
    """Follow as many of the keys as the file has; return the line reached and those keys."""
    node, line, found = root, 1, []
    for key in keys:
        if isinstance(node, MappingNode):
            for name, value in node.value:
                if name.value == str(key):
                    node, line = value, name.start_mark.line + 1
                    found.append(str(key))
                    break
        elif isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
            node = node.value[key]
            line = node.start_mark.line + 1
    return line, found
