import os
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export import fleet
from replay_buffer_ros.export.parquet import export_parquet

from support.buffers import add_steps
from support.processes import python_process

# In a process of its own, because Ray reads its settings on import and leaves threads behind.
ON_A_CLUSTER = """
import sys
import pyarrow as pa, pyarrow.parquet as pq, ray
from ray.cluster_utils import Cluster
from replay_buffer_ros.cli.main import main
from replay_buffer_ros.export.fleet import read_buffers

out, *paths = sys.argv[1:]
cluster = Cluster()
try:
    node = {"node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20}
    cluster.add_node(num_cpus=0, include_dashboard=False, **node)
    for _ in range(2):
        cluster.add_node(num_cpus=1, **node)
    command = ["export", *paths, "--snapshot", "v1", "--ray", cluster.address]
    assert main([*command, "--out", f"{out}/file"]) == 0
    assert main([*command, "--out", f"{out}/dataset", "--dataset"]) == 0
    ray.init(cluster.address)
    batches = read_buffers(paths, snapshot="v1").iter_batches(batch_format="pyarrow")
    pq.write_table(pa.concat_tables(batches).sort_by("id"), f"{out}/read")
finally:
    ray.shutdown()
    cluster.shutdown()
"""
LOCALHOST_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this means 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
}


@pytest.mark.skipif(not find_spec("ray"), reason='needs pip install ".[ray]"')
def test_two_workers_export_eight_buffers_to_the_local_rows(export, tmp_path, monkeypatch):
    paths = [tmp_path / f"robot{number}" for number in range(8)]
    observation = {"x": ("int64", ()), "cam": ("uint8", (2, 2, 3))}
    for number, path in enumerate(paths):
        with ReplayBuffer.create(
            path,
            observation,
            ("float32", (2,)),
            capacity=50,
            provenance={f"key{number % 3}": path.name},
        ) as buffer:
            for steps in (60, 40 + number):
                states = [1000 * number + step for step in range(steps + 1)]
                buffer.add_episode(
                    {"x": states, "cam": [[[[255, s % 256, 0]] * 2] * 2 for s in states]},
                    [[state, 0.5] for state in states[1:]],
                    states[1:],
                    events={f"event{number % 2}": [step == 7 for step in range(steps)]},
                )
            buffer.snapshot("v1")
    export(*paths, "--snapshot", "v1", "--out", tmp_path / "local")
    for name, value in LOCALHOST_ONLY.items():
        monkeypatch.setitem(os.environ, name, value)
    assert python_process(ON_A_CLUSTER, tmp_path, *paths).wait(300) == 0
    local = pq.read_table(tmp_path / "local")
    assert set(local["buffer"].to_pylist()) == set(range(8))
    for name in ("file", "dataset", "read"):
        assert pq.read_table(tmp_path / name).equals(local), name


def test_a_missing_ray_is_named_with_its_install_command(make, export, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.data", None)
    add_steps(buffer := make(), 0, 2)
    message = export(buffer.path, "--out", tmp_path / "out", "--ray", "local", fails=True)
    assert 'pip install ".[ray]"' in message
    assert list(tmp_path.iterdir()) == [buffer.path]


def test_workers_that_find_every_step_evicted_leave_no_empty_increment(make, tmp_path, monkeypatch):
    buffer, out = make(capacity=2), tmp_path / "out"
    add_steps(buffer, 0, 2, terminated=True)

    def late_workers(plan, job):
        add_steps(buffer, 10, 15, terminated=True)
        tables = [table for each in plan.members for table in job(fleet._reopen(plan, each))]
        return SimpleNamespace(context=SimpleNamespace(), iter_rows=tables[0].to_pylist)

    monkeypatch.setattr(fleet, "connected", nullcontext)
    monkeypatch.setattr(fleet, "_for_each_buffer", late_workers)
    with pytest.raises(InvalidInputError, match="evicted every step"):
        export_parquet(buffer, out, append=True, ray="auto")
    assert export_parquet(buffer, out, append=True) == 2
