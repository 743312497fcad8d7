import subprocess
import sys
import tomllib

import pytest

from support.buffers import add_steps
from support.processes import PROJECT_ROOT

OPTIONAL = ["gymnasium", "torch", "stable_baselines3", "matplotlib", "ray", "rclpy"]


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


def test_the_library_and_the_report_import_no_optional_package(make, path, tmp_path):
    add_steps(make(), 0, 5, events={3: "collision"})
    code = f"""
import sys
from replay_buffer_ros import ReplayBuffer, Sampler, adapters
from replay_buffer_ros.cli.main import main
assert main(["report", sys.argv[1], "--out", sys.argv[2]]) == 0
print([name for name in {OPTIONAL} if name in sys.modules])
"""
    assert python(code, path, tmp_path / "report.html")[-1] == "[]"


def test_a_missing_package_is_named_with_an_extra_that_installs_it():
    needs = {
        "ReplayDataset": ("torch", "torch"),
        "RecordToBuffer": ("gymnasium", "gymnasium"),
        "GridworldEnv": ("gymnasium", "gymnasium"),
        "DiskReplayBuffer": ("stable_baselines3", "sb3"),
    }
    code = f"""
import sys
sys.modules.update(dict.fromkeys({OPTIONAL}))  # importing these now fails
from replay_buffer_ros import adapters
for name in {list(needs)}:
    try:
        getattr(adapters, name)
    except ImportError as error:
        print(error)
"""
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
    for message, (package, extra) in zip(python(code), needs.values(), strict=True):
        assert f'needs {package}: run pip install ".[{extra}]"' in message
        assert project["optional-dependencies"][extra][0].startswith(package.replace("_", "-"))


def test_an_unknown_adapter_is_an_import_error():
    with pytest.raises(ImportError):
        from replay_buffer_ros.adapters import Nothing  # noqa: F401
