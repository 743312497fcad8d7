"""Puts the launch files, configs and interface sources into the wheel. See pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithShare(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            share = Path(self.build_lib, "replay_buffer_ros", "_share")
            shutil.rmtree(share, ignore_errors=True)
            for name in ("config", "launch", "msg", "srv"):
                shutil.copytree(name, share / name, ignore=shutil.ignore_patterns("__pycache__"))
            for name in ("CMakeLists.txt", "package.xml"):
                shutil.copy(name, share)


setup(cmdclass={"build_py": BuildWithShare})
