"""Read a reward from a message."""

from replay_buffer_ros.config.models import Reward
from replay_buffer_ros.config.signals import Signal
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.message import Message


class RewardReader:
    """Gives the sum of the configured fields, or the message's one number."""

    def __init__(self, reward: Reward | None) -> None:
        topic, fields = (reward.topic, reward.fields) if reward else (None, [])
        signal = Signal(topic=topic or "reward", fields=fields, dtype="float64")
        self._extract = Extractor("reward", signal)

    def __call__(self, message: Message) -> float:
        value = self._extract([message])
        if value.size > 1 and not self._extract.signal.fields:
            raise UnusableError(f"reward: {message.topic} has {value.size} numbers; give fields")
        return float(value.sum())
