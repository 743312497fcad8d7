"""Run a list of nodes as child processes that talk to nothing outside this run."""

import ctypes
import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Sequence

from replay_buffer_ros.errors import ReplayBufferError
from replay_buffer_ros.nodes.graph import NodeSpec
from replay_buffer_ros.nodes.stopping import Stop

_PR_SET_PDEATHSIG = 1
_STOP_PATIENCE_S = 60
# Each of these could carry discovery beyond this host.
_NETWORK_SETTINGS = (
    "ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "ROS_LOCALHOST_ONLY", "CYCLONEDDS_URI",
    "FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE",
)  # fmt: skip


def local_environment() -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if key not in _NETWORK_SETTINGS}
    return kept | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}


def run_nodes(specs: Sequence[NodeSpec], stop: Stop) -> None:
    """Return when the run has ended or `stop` is requested. Raise if a node failed."""
    remapping = ["--ros-args", "-r", f"__ns:=/replay_demo_{uuid.uuid4().hex[:8]}"]
    environment = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": "[{name}] {message}"} | local_environment()
    prctl = ctypes.CDLL(None).prctl
    children: dict[str, subprocess.Popen[bytes]] = {}
    try:
        for spec in specs:
            children[spec.name] = subprocess.Popen(
                [sys.executable, *spec.program, *spec.arguments, *remapping],
                env=environment,
                stdin=subprocess.DEVNULL,
                # Ctrl-C comes to us alone, so we can stop them in order; if we die, so do they.
                start_new_session=True,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        while not stop.requested and all(child.poll() is None for child in children.values()):
            time.sleep(0.02)
    finally:
        for child in children.values():
            child.terminate()
            try:
                child.wait(_STOP_PATIENCE_S)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
    for name, child in children.items():
        if child.returncode not in (0, -signal.SIGTERM):  # SIGTERM: it was still starting
            raise ReplayBufferError(f"the {name} node failed with code {child.returncode}")
