import subprocess
import tomllib

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer

from support.processes import PROJECT_ROOT, python_process

NEEDS = {
    "ReplayDataset": ("torch", "torch"),
    "RecordToBuffer": ("gymnasium", "gymnasium"),
    "GridworldEnv": ("gymnasium", "gymnasium"),
    "DiskReplayBuffer": ("stable_baselines3", "sb3"),
}
ON_A_BASE_INSTALL = f"""
import sys
from importlib.abc import MetaPathFinder

NEVER_IMPORTED = {{"gymnasium", "torch", "stable_baselines3", "matplotlib", "ray", "rclpy"}}
asked = set()

class Absent(MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name in (*NEVER_IMPORTED, "pandas", "polars", "lerobot"):
            asked.add(name)
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Absent())
from replay_buffer_ros import ReplayBuffer, Sampler, adapters
from replay_buffer_ros.cli.main import main

path, out = sys.argv[1:]
assert main(["report", path, "--out", out + "/report"]) == 0
for name in ("parquet", "lerobot", "diffusion-policy"):
    assert main(["export", path, "--out", out + "/" + name, "--format", name]) == 0
assert not asked & NEVER_IMPORTED, asked
for name in {list(NEEDS)}:
    try:
        getattr(adapters, name)
    except ImportError as error:
        print(error)
"""


def test_only_adapters_need_optional_packages_and_they_name_their_extra(path, tmp_path):
    with ReplayBuffer.create(path, {"cam": ("uint8", (8, 8, 3))}, ("int8", ())) as buffer:
        buffer.add_episode({"cam": np.zeros((3, 8, 8, 3))}, [0, 0], [0, 0], events={"hit": [0, 1]})
    process = python_process(ON_A_BASE_INSTALL, path, tmp_path, stdout=subprocess.PIPE)
    messages = process.communicate(timeout=200)[0].splitlines()[-len(NEEDS) :]
    assert process.returncode == 0
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
    for message, (package, extra) in zip(messages, NEEDS.values(), strict=True):
        assert f'needs {package}: run pip install ".[{extra}]"' in message
        assert project["optional-dependencies"][extra][0].startswith(package.replace("_", "-"))


def test_an_unknown_adapter_is_an_import_error():
    with pytest.raises(ImportError):
        from replay_buffer_ros.adapters import Nothing  # noqa: F401
