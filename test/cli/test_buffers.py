import json
import subprocess

import pandas as pd
import pytest

from support.buffers import add_steps, fingerprint
from support.processes import python_process, run_cli


@pytest.fixture
def filled(make, path):
    with make(
        capacity=10, rare={"before": 1, "after": 1}, provenance={"robot": "a\x1b[2J"}
    ) as buffer:
        add_steps(buffer, 0, 30, {5: "collision"})
    return path


def test_info(cli, filled):
    found = json.loads(cli("info", filled, "--json").out)
    assert (found["transitions"], found["episodes"], found["incidents"]) == (13, 1, 1)
    text = cli("info", filled).out
    assert "13 of 30 recorded" in text
    assert "\x1b" not in text


def test_snapshots_and_verify(cli, filled):
    created = cli("snapshot", filled, "v1").out
    assert cli("snapshot", filled).out == created
    assert cli("snapshot", filled, "v1", "--compare").out.split() == [
        "common",
        "13",
        "removed",
        "0",
        "added",
        "0",
    ]
    assert "intact" in cli("verify", filled).out
    with (filled / "snapshots/v1/rare/action/c.0").open("r+b") as chunk:
        chunk.write(b"\xff")
    assert "snapshots/v1/rare: 1 rows fail" in cli("verify", filled, fails=True).out
    cli("snapshot", filled, "v1", "--delete")
    assert "intact" in cli("verify", filled).out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["info", "nowhere"], "there is no replay buffer at"),
        (["info", "buffer", "--snapshot", "v9"], "no snapshot 'v9'"),
        (["record", "--path", "buffer"], "holds data with another meaning"),
        (["record", "--path", "."], "is not empty"),
        (["record", "--config", "nothing.yaml"], "no config file"),
        (["demo", "--world", "clif"], "did you mean 'cliff'"),
        (["demo", "--steps", "0"], "invalid count value"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(filled, tmp_path, arguments, cause):
    before = fingerprint(tmp_path)
    result = run_cli(*arguments, cwd=tmp_path)
    assert result.returncode
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert fingerprint(tmp_path) == before


def test_info_loads_neither_ros_nor_the_compiler(filled):
    code = """if True:
        import sys
        from replay_buffer_ros.cli.main import main
        main(sys.argv[1:])
        print(*sys.modules)"""
    with python_process(code, "info", filled, stdout=subprocess.PIPE) as child:
        modules = set(child.communicate()[0].split())
    assert "numpy" in modules
    assert not modules & {"rclpy", "numba", "zarr", "pydantic", "pandas"}


def test_a_provenance_key_stays_text(cli, make, path, tmp_path):
    with make(provenance={"k\x1b[2J": 1, "half\udc80": 2}) as buffer:
        add_steps(buffer, 0, 3)
    refusal = cli(
        "export", path, "--out", tmp_path / "a.parquet", "--where", "zzzzzz=1", fails=True
    )
    assert "k\\x1b[2J" in refusal.err
    for more in ([], ["--dataset"]):
        cli("export", path, "--out", out := tmp_path / f"{len(more)}.parquet", *more)
        assert set(pd.read_parquet(out)["provenance.half\\udc80"]) == {2}
