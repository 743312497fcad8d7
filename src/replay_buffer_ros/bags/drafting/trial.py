"""Try a draft on its bag."""

from pydantic import ValidationError
from ruamel.yaml import YAML

from replay_buffer_ros.bags.pairing import pair_bag
from replay_buffer_ros.bags.reader import Bag
from replay_buffer_ros.bags.tape import Tape
from replay_buffer_ros.config.models import Config


def what_is_wrong(bag: Bag, draft: str) -> list[str]:
    """Why it gives no steps, or loses many."""
    try:
        config = Config.model_validate(YAML(typ="safe").load(draft))
    except ValidationError as errors:
        return [f"the draft is not valid: {errors.errors()[0]['msg']}"]
    result = pair_bag(bag, config, Tape(None, {}), alone=True)
    if result.error:
        return [f"with this draft, {result.error}"]
    return [
        f"this draft drops {count:,} steps and keeps {result.steps:,}: {result.problems[reason]}"
        for reason, count in result.dropped.items()
        if count > result.steps / 10
    ]
