"""The sim, the buffer node and the learner as three processes, on real DDS."""

import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from replay_buffer_ros import ReplayBuffer

from support.buffers import stored
from support.processes import COMMAND, run_cli, wait_for
from support.worlds import assert_export_is_a_whole_run


def export(path):
    assert run_cli("export", path, "--out", path.with_suffix(".parquet")).returncode == 0
    return pd.read_parquet(path.with_suffix(".parquet"))


def test_lockstep_steps_are_all_right_and_teach_a_good_policy(path):
    steps = 20_000 if os.environ.get("SLOW_TESTS") else 3000
    demo = run_cli("demo", "--path", path, "--steps", steps, "--rate", 0, "--seed", 0)
    assert demo.returncode == 0, demo.stderr
    assert "has gone" not in demo.stderr
    assert float(re.findall(r"greedy value (\S+)", demo.stderr)[-1]) >= -3.5
    assert "^ X X X X X X G" in demo.stdout
    assert "replay-buffer export" in demo.stdout.splitlines()[-1]
    assert_export_is_a_whole_run(table := export(path), steps)
    root = zarr.open_group(path, mode="r")
    ring = slice(root.attrs["ring"]["first"], root.attrs["ring"]["end"])
    rows = np.flatnonzero(root["ring/step"][ring] > 0)
    assert (
        root["ring/observation/state"][ring][rows - 1] == np.stack(table["observation.state"])
    ).all()
    assert (root["ring/reward"][ring][rows] == table["reward"]).all()
    assert (root["ring/stamp_ns"][ring][rows] == table["stamp_ns"]).all()


@pytest.mark.long
def test_ten_hertz_with_the_default_config(path, tmp_path):
    (config := tmp_path / "empty.yaml").touch()
    assert run_cli("demo", "--path", path, "--steps", 60, "--config", config).returncode == 0
    assert_export_is_a_whole_run(table := export(path), 60)
    assert np.median(np.diff(table["stamp_ns"])) == pytest.approx(1e8, rel=0.2)


@pytest.mark.parametrize("signals", [[signal.SIGINT] * 2, [signal.SIGTERM]])
@pytest.mark.long
def test_a_signal_leaves_every_step_and_no_process(path, signals):
    with subprocess.Popen(
        [*COMMAND, "demo", "--path", path, "--steps", "1e6", "--rate", "0"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as demo:
        try:
            wait_for(
                lambda: (path / "zarr.json").exists() and len(ReplayBuffer.open(path)) > 300,
                "steps",
                200,
            )
            children = Path(f"/proc/{demo.pid}/task/{demo.pid}/children").read_text().split()
        finally:
            for number in signals:
                os.killpg(demo.pid, number)  # as a terminal does
        output = demo.communicate(timeout=90)[0]
    assert demo.returncode == 0
    assert "Traceback" not in output
    assert len(children) == 3
    assert not [pid for pid in children if Path("/proc", pid).exists()]
    # The learner's last action may have come after the sim had stopped.
    actions, steps = int(re.findall(r"step (\d+),", output)[-1]), len(ReplayBuffer.open(path))
    assert actions - steps in (0, 1)
    assert_export_is_a_whole_run(export(path), steps)
    if len(signals) == 2:
        assert run_cli("demo", "--path", path, "--steps", 25, "--rate", 0).returncode == 0
        assert len(stored(ReplayBuffer.open(path))["id"]) == steps + 25


def test_the_demo_fails_in_one_line_when_a_node_does(path):
    path.write_text("not a directory")
    demo = run_cli("demo", "--path", path)
    assert demo.returncode == 1
    assert "is a file" in demo.stderr
    assert "Traceback" not in demo.stderr
    assert path.read_text() == "not a directory"
