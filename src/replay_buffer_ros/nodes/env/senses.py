"""Keep a timeline up with the robot's topics, also while the policy is thinking."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import NotReadyError
from replay_buffer_ros.nodes.compat.direct import RclError
from replay_buffer_ros.nodes.recorder.listener import Listener
from replay_buffer_ros.nodes.runtime import Runtime
from replay_buffer_ros.recording.tally import Tally
from replay_buffer_ros.signals.message import Key
from replay_buffer_ros.steps.arrival import Arrivals
from replay_buffer_ros.steps.clocks import with_clock
from replay_buffer_ros.steps.driven import DrivenSteps
from replay_buffer_ros.steps.items import LAST, nanoseconds

_POLL_S = 0.05
_APPROACH_S = 0.003  # before a step's end, in which the other thread keeps out of the way
_SIM_POLL_S = 0.001


class Senses:
    """Hold `lock` while you use `steps`, `catch_up` or `wait_until`."""

    def __init__(self, runtime: Runtime, config: Config, tally: Tally) -> None:
        self.steps = DrivenSteps(config, tally)
        self.lock = threading.RLock()
        self._runtime, self._is_simulated = runtime, config.step.clock == "sim"
        lateness = nanoseconds(config.step.lateness)
        self._arrivals = Arrivals(with_clock(config, self.steps, tally), tally, lateness, lateness)
        self.listener = Listener(runtime.node, self._arrivals, self.steps.topics, self.steps.line)
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, chore: Callable[[], None]) -> None:
        self._thread = threading.Thread(
            target=self._run, args=[chore], name="robot-env", daemon=True
        )
        self._thread.start()

    def _run(self, chore: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            with suppress(RclError, UnicodeError):  # as in `Responder`
                self._runtime.executor.spin_once(_POLL_S)
            with self.lock:
                self.listener.discover()
            with self.lock:
                self._arrivals.release(self.listener.catch_up())
                self.steps.trim()
                chore()

    def catch_up(self) -> Key:
        """Take in all that has arrived, and return the present."""
        self._arrivals.flush(self.listener.catch_up())
        return self.steps.now()

    def present(self) -> Key:
        """The same instant, but what is still on its way stays before it."""
        return self.catch_up() if self._is_simulated else (time.time_ns(), LAST)

    def wait_until(self, due: int, patience: float) -> Key:
        """Catch up at that time on the steps' clock. A simulated one may stand for `patience` s."""
        if self._is_simulated:
            return self._wait_in_simulation(due, patience)
        end = time.monotonic() + min(due - time.time_ns(), self.steps.line.period) / 1e9
        if (far := end - time.monotonic() - _APPROACH_S) > 0:
            self.rest(far)
            self.catch_up()
        time.sleep(max(end - time.monotonic(), 0))
        return self.catch_up()

    def _wait_in_simulation(self, due: int, patience: float) -> Key:
        last, moved = 0, time.monotonic()
        while (now := self.catch_up())[0] < due and now[0] >= last:
            last, moved = now[0], moved if now[0] == last else time.monotonic()
            if time.monotonic() - moved > patience:
                raise NotReadyError(f"/clock has stood still for {patience:g} s")
            self.rest(_SIM_POLL_S)
        return now

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Let the other thread work meanwhile."""
        try:
            self.lock.release()
            yield
        finally:
            self.lock.acquire()

    def rest(self, seconds: float) -> None:
        with self.unlocked():
            time.sleep(seconds)

    def close(self) -> None:
        self._stopping.set()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._runtime.executor.wake()
            self._thread.join()
