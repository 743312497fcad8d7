"""Write part of a config on one line, for drafts and advice."""

import json
import math
import re
from typing import Any


def flow(value: Any) -> str:
    """YAML in flow style, without the keys that have no value."""
    if isinstance(value, dict):
        given = (f"{key}: {flow(each)}" for key, each in value.items() if each not in (None, []))
        return "{" + ", ".join(given) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(flow, value))}]"
    if value == math.inf:
        return ".inf"
    plain = not isinstance(value, str) or re.fullmatch(r"[A-Za-z/][\w/.]*", value)
    return str(value) if plain else json.dumps(value)
