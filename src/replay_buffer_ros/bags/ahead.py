"""Decode frames on other cores before their steps ask for them. A wrong guess costs only time."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from replay_buffer_ros.cores import cores
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.steps.series import Values
from replay_buffer_ros.steps.timeline import Timeline

_PERIODS_AHEAD = 4
_MOST_WAITING = 10_000


def reading_frames_ahead(
    messages: Iterator[Message], cameras: Sequence[Values[Any]], line: Timeline
) -> Iterator[Message]:
    """Yield the same messages a little later. A step mostly uses the last frame before a tick."""
    if line.lockstep or line.config.step.clock != "source":
        yield from messages
        return
    waiting: deque[Message] = deque()
    newest: dict[str, Message] = {}
    topics, tick = {each.topic for each in cameras}, 0
    with ThreadPoolExecutor(cores()) as pool:
        for message in messages:
            if message.time > tick:
                tick = -(-message.time // line.period) * line.period
                for camera in cameras:
                    # Until a step has been made, its unit may not be known.
                    frame, keeping = newest.get(camera.topic), camera.extract.keeping
                    needs_pixels = not (keeping and keeping.passes_through)
                    if frame and needs_pixels and camera.extract.meaning.kind == "image":
                        copy = Message(frame.topic, frame.time, frame.payload, frame.decode)
                        frame.ahead = (frame.ahead or {}) | {
                            camera.extract: pool.submit(camera.extract.read, [copy])
                        }
                newest.clear()
            if message.topic in topics:
                newest[message.topic] = message
            waiting.append(message)
            while (
                waiting[0].time < tick - _PERIODS_AHEAD * line.period
                or len(waiting) > _MOST_WAITING
            ):
                yield waiting.popleft()
        yield from waiting
