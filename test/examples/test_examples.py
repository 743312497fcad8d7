"""Each example runs as a user would run it, and the policy that it prints is valued exactly."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

from replay_buffer_ros.cli.main import main
from replay_buffer_ros.gridworld.world import load_world

from support.processes import PROJECT_ROOT

gymnasium = pytest.importorskip("gymnasium", reason='needs pip install ".[gymnasium]"')
EXAMPLES = PROJECT_ROOT / "examples"
WARD = load_world("ward")


def record_random_steps(path, steps, **settings):
    from replay_buffer_ros.adapters import GridworldEnv, RecordToBuffer

    with RecordToBuffer(GridworldEnv(WARD), path, events=["collision"], **settings) as env:
        env.reset(seed=0)
        for action in np.random.default_rng(0).integers(4, size=steps):
            if any(env.step(action)[2:4]):
                env.reset()


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run(command, capture_output=True, text=True, timeout=200, env=one_thread)
    assert run.returncode == 0, run.stderr
    return run.stdout


def true_value(printed):
    rows = printed.splitlines()[1:]
    policy = [[max("^>v<".find(cell), 0) for cell in row.split()] for row in rows]
    return WARD.value(np.array(policy))


def test_the_offline_learner_is_not_misled_by_protected_collisions(
    path, tmp_path, monkeypatch, capsys
):
    record_random_steps(path, 60_000, capacity=10_000)
    assert main(["export", str(path), "--out", str(tmp_path / "ward.parquet")]) == 0
    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path / "ward.parquet")])
    runpy.run_path(str(EXAMPLES / "offline_from_parquet.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert true_value(printed) >= WARD.good
    assert float(re.search(r"worth (\S+)\.", printed)[1]) == pytest.approx(3.31, abs=0.7)


def test_the_neural_learner_learns_the_ward_from_the_service(tmp_path):
    pytest.importorskip("rclpy", reason="needs ROS 2")
    from support.ros import Rig

    record_random_steps(tmp_path / "ward", 20_000)
    rig = Rig(tmp_path)
    try:
        rig.start({"serve": {"ward": str(tmp_path / "ward")}})
        server = f"{rig.namespace}/replay_buffer"
        printed = run_example("neural_on_service.py", "--server", server, "--buffer", "ward")
    finally:
        rig.close()
    assert true_value(printed) >= WARD.good
