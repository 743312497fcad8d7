"""Read a config from YAML, with errors that name the line."""

import datetime
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from replay_buffer_ros.errors import InvalidInputError, NotFoundError
from replay_buffer_ros.ingest.config import Config, ConfigKeyError
from replay_buffer_ros.store.buffer import PathLike, full_path

MAX_CONFIG_BYTES = 256 << 10
_MAX_NODES = 100_000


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
        else:
            message = str(cause or f"{error['msg']}, not {error['input']!r:.60}")
        where = f" ({'.'.join(found)})" if found else ""
        raise InvalidInputError(f"{file}, line {line}{where}: {message}") from None


def _parse(file: Path) -> tuple[Node | None, Any]:
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(file.read_bytes())
        if root is None:
            return None, None
        _keep_labels_as_text(root)
        constructor: SafeConstructor = yaml.constructor
        return root, constructor.construct_document(root)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise InvalidInputError(f"{file}, line {mark.line + 1}: {error.problem}") from None
    except (YAMLError, ValueError, TypeError, KeyError, RecursionError, AssertionError) as error:
        reason = " ".join(str(error).split())
        raise InvalidInputError(f"{file} is not YAML text that can be read: {reason}") from None


def _keep_labels_as_text(root: Node) -> None:
    """Version 1.10 is not 1.1, robot 007 is not 7, and a date is only a label here."""
    pending, visited = [(root, False)], 0
    while pending:
        node, is_label = pending.pop()
        if (visited := visited + 1) > _MAX_NODES:  # aliases can multiply a small file
            raise ValueError(f"it expands to more than {_MAX_NODES:,} values")
        if isinstance(node, MappingNode):
            pending += [
                (value, is_label or key.value in ("provenance", "version", "joints"))
                for key, value in node.value
            ]
        elif isinstance(node, SequenceNode):
            pending += [(value, is_label) for value in node.value]
        elif isinstance(node, ScalarNode) and is_label and not _prints_the_same(node):
            node.tag = "tag:yaml.org,2002:str"


def _prints_the_same(node: ScalarNode) -> bool:
    if not str(node.tag).endswith((":int", ":float", ":timestamp")):
        return True
    value = YAML(typ="safe", pure=True).load(node.value)
    return not isinstance(value, datetime.date) and str(value) == node.value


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
