"""Run the server of batches in a process of its own, so that no request can hold up recording."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

SERVICES = ("sample", "mirror", "update_priorities")
_RESTART_S = 5  # between starts, in case it fails at once
_STOP_PATIENCE_S = 20
_STATUS_BYTES = 1 << 16


class ServerSettings(NamedTuple):
    name: str
    namespace: str
    ros_args: list[str]
    services: dict[str, str]  # the full name of each
    paths: dict[str, str]  # of each buffer
    recorded_at_start: int  # in the live one


class ServerProcess:
    def __init__(self, settings: ServerSettings, warn: Callable[[str], None]) -> None:
        self._settings, self._warn = settings, warn
        self._start()

    def _start(self) -> None:
        self._samplers: list[dict[str, Any]] = []
        self._started = time.monotonic()
        # The server reports on its end, and stops when that fails because we have gone.
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        with theirs:
            module, settings = f"{__package__}.server", json.dumps(self._settings)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno()), settings],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the recorder, which then stops this
            )

    def watch(self) -> None:
        """Take its reports, and start it again if it has died."""
        with suppress(BlockingIOError, ConnectionError):
            while report := self._socket.recv(_STATUS_BYTES):
                self._samplers = json.loads(report)
        if self._process.poll() is not None and time.monotonic() - self._started > _RESTART_S:
            self._warn(
                f"the server of batches exited with code {self._process.returncode}; restarting it"
            )
            self._socket.close()
            self._start()

    def status(self) -> list[dict[str, Any]]:
        self.watch()
        return self._samplers

    def close(self) -> None:
        self._process.terminate()
        self._socket.close()
        try:
            self._process.wait(_STOP_PATIENCE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
