"""Waiting on conditions, and running the command line in other processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "replay_buffer_ros"]
TEST_ROOT = Path(__file__).parents[1]
PROJECT_ROOT = TEST_ROOT.parent


def wait_for(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"timed out waiting for {what() if callable(what) else what}"
        )
        time.sleep(0.005)
    return result


def run_cli(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options
    )


def python_process(code, *arguments, **options):
    """Start Python with `support` importable."""
    path = os.pathsep.join(filter(None, [str(TEST_ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [*options.pop("prefix", []), sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path},
        text=True,
        **options,
    )


def server_of(recorder_pid):
    """The process that serves a recorder's batches."""
    (pid,) = Path(f"/proc/{recorder_pid}/task/{recorder_pid}/children").read_text().split()
    return int(pid)


def resources(pid):
    """A process's private megabytes, descriptors and threads, or None if it has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
    if "RssAnon" not in status:
        return None
    return {
        "MB": int(status["RssAnon"][0]) // 1024,
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": int(status["Threads"][0]),
    }
