"""A short run of the arm example. docs/learning.md has the figures of long ones."""

import re
import subprocess
import sys

import pytest

from replay_buffer_ros import ReplayBuffer

from support.buffers import stored
from support.processes import PROJECT_ROOT


def test_the_helper_succeeds_and_the_learners_weights_reach_the_actor(path):
    pytest.importorskip("torch", reason='needs pip install ".[torch]"')
    command = [sys.executable, PROJECT_ROOT / "examples/arm/run.py", "--path", path]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        lines = []
        for line in run.stdout:
            lines.append(line)
            if re.search(r"weights +[1-9]", line):
                break
        run.terminate()
        output = "".join(lines) + run.stdout.read()
    assert (run.returncode, "Traceback" in output) == (0, False), output
    assert re.search(r"weights +[1-9]", output), output
    rows = stored(ReplayBuffer.open(path))
    assert rows["reward"][rows["intervention"]].any()
    assert (rows["camera"].shape[1:], rows["tool"].shape[1:]) == ((128, 128, 3), (7,))
