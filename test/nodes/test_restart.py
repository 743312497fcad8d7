import fcntl
import os
import re
import subprocess
from pathlib import Path

from replay_buffer_ros.nodes.compat import dead_ports

from support.processes import python_process
from support.ros import needs_fast_dds

LONELY_DOMAIN = 59  # a peer would clear dead ports away
FIRST_PORT = 7400 + 250 * LONELY_DOMAIN
NODE = f"""
from replay_buffer_ros.nodes.runtime import Runtime
with Runtime("mortal", domain_id={LONELY_DOMAIN}):
    print(flush=True)
    input()
"""


def port_of_a_killed_node():
    with python_process(NODE, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:
        node.stdout.readline()
        files = " ".join(map(os.path.realpath, Path(f"/proc/{node.pid}/fd").iterdir()))
        node.kill()
    [port] = [each for each in map(int, re.findall(r"port(\d+)_el", files)) if each >= FIRST_PORT]
    return port


def is_free(lock_file):
    with lock_file.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@needs_fast_dds
def test_a_node_keeps_off_the_shared_memory_port_of_a_killed_one():
    assert port_of_a_killed_node() != port_of_a_killed_node()


def test_only_the_newest_dead_ports_are_held_and_only_while_a_node_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(dead_ports, "_SHARED_MEMORY", tmp_path)
    locks = [tmp_path / f"fastdds_port{number}_el" for number in range(40)]
    for number, lock in enumerate(locks):
        lock.touch()
        (segment := tmp_path / f"fastdds_port{number}").touch()
        os.utime(segment, (number, number))
    with dead_ports.avoiding_dead_ports():
        assert list(filter(is_free, locks)) == locks[:8]
    assert all(map(is_free, locks))
