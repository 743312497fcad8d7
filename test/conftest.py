import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from replay_buffer_ros.nodes.demo.supervisor import local_environment
from replay_buffer_ros.store import committer

from support.buffers import create

settings.register_profile(
    "default",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "deep", settings.get_profile("default"), max_examples=2000, derandomize=False
)
settings.load_profile("default")

_PREPARATIONS = {
    "sampling.warm_up": "warm_up()",
    "nodes.compat.interface_build": "provide_interfaces(); provide_tf_messages()",
}

# DDS must not leave this host, nor meet a robot on it or another worker's nodes.
_environment = local_environment()
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
os.environ.clear()
os.environ.update(_environment, ROS_DOMAIN_ID=str(60 + _worker % 40))


def pytest_sessionstart(session):
    """Compile kernels and interfaces once, or every worker and node would, while its test waits."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        lines = (
            f"from replay_buffer_ros.{m} import *; {call}" for m, call in _PREPARATIONS.items()
        )
        for child in [subprocess.Popen([sys.executable, "-c", line]) for line in lines]:
            child.wait()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "buffer"


@pytest.fixture
def make(tmp_path):
    """Create counting buffers, and close them afterwards."""
    opened = []

    def make(name="buffer", **settings):
        opened.append(create(tmp_path / name, **settings))
        return opened[-1]

    yield make
    for buffer in opened:
        buffer.close()


@pytest.fixture
def manual_commits(monkeypatch):
    """Commit only when the test says so."""
    monkeypatch.setattr(committer, "PERIOD_S", 3600)
