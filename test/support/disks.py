"""Run a test's function in a process that has a small disk of its own."""

import os
import subprocess
from pathlib import Path

import pytest

from support.processes import python_process

_PRIVATE = ["unshare", "--mount"] + ["--map-root-user"] * (os.geteuid() != 0)
_RUN = """if True:
    import runpy, sys
    from pathlib import Path
    file, name, disk, *arguments = sys.argv[1:]
    runpy.run_path(file)[name](Path(disk), *arguments)"""


def on_a_small_disk(function, directory, size, *arguments):
    """Call `function(disk, *arguments)`, and return what it printed and logged."""
    (disk := Path(directory, "disk")).mkdir()
    mount = ["sh", "-c", 'mount -t tmpfs -o "size=$0" tmpfs "$1" && shift && exec "$@"', size, disk]
    if subprocess.run([*_PRIVATE, *mount, "true"]).returncode:
        pytest.skip("this machine does not let us mount a private tmpfs")
    target = function.__code__.co_filename, function.__name__, disk, *arguments
    with python_process(
        _RUN, *target, prefix=[*_PRIVATE, *mount], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as child:
        output = child.communicate()[0]
    assert child.returncode == 0, output
    return output


def fill(disk):
    """As another program might, to the last byte."""
    with (disk / "filler").open("ab", buffering=0) as file:
        try:
            while file.write(bytes(1 << 16)):
                pass
        except OSError:
            return
