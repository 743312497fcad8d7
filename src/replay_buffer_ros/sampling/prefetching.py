"""Draw batches on a thread, ahead of the learner."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress

from replay_buffer_ros.errors import NotReadyError

POLL_S = 0.1


def prefetched[Item](
    draw: Callable[[], Iterable[Item]], ahead: int, is_exhausted: Callable[[], bool]
) -> Generator[Item, None, None]:
    """`draw` waits for at most POLL_S, and is tried again for as long as steps may come."""
    ready: queue.Queue[Item | BaseException] = queue.Queue(ahead)
    stopping = threading.Event()

    def deliver(item: Item | BaseException) -> None:
        while not stopping.is_set():
            with suppress(queue.Full):
                ready.put(item, timeout=POLL_S)
                return

    def produce() -> None:
        while not stopping.is_set():
            try:
                for item in draw():
                    deliver(item)
            except BaseException as error:
                if not isinstance(error, NotReadyError) or is_exhausted():
                    deliver(error)
                    return

    thread = threading.Thread(target=produce, name="replay-prefetch", daemon=True)
    thread.start()
    try:
        while not isinstance(item := ready.get(), BaseException):
            yield item
        raise item
    finally:
        stopping.set()
        with suppress(queue.Empty):
            ready.get_nowait()  # wakes the thread
        thread.join()
