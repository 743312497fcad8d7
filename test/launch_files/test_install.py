"""What a robot's install meets, as far as it can be tried without that robot's ROS."""

import os
import subprocess
import sysconfig

from packaging.requirements import Requirement

from support.processes import PROJECT_ROOT

# As in Lyrical, the generated Python package is installed only by ament_package().
LATE_AMENT = """
set(PYTHON_INSTALL_DIR python)
macro(rosidl_generate_interfaces)
  file(WRITE "${CMAKE_BINARY_DIR}/generated/__init__.py" "")
endmacro()
macro(ament_export_dependencies)
endmacro()
macro(ament_package)
  install(DIRECTORY "${CMAKE_BINARY_DIR}/generated/" DESTINATION python/${PROJECT_NAME})
endmacro()
"""


def test_the_generated_package_does_not_replace_our_init(tmp_path):
    packages = ("ament_cmake", "ament_cmake_python", "rosidl_default_generators")
    for name in packages:
        (tmp_path / f"{name}Config.cmake").write_text(LATE_AMENT)
    path = os.pathsep.join((sysconfig.get_path("scripts"), os.environ["PATH"]))
    for arguments in (
        ["-S", PROJECT_ROOT, "-B", "build", *(f"-D{name}_DIR={tmp_path}" for name in packages)],
        ["--install", "build", "--prefix", tmp_path / "install"],
    ):
        environment = os.environ | {"PATH": path, "CMAKE_INSTALL_ALWAYS": "1"}
        subprocess.run(["cmake", *arguments], cwd=tmp_path, env=environment, check=True)
    assert "ReplayBuffer" in (tmp_path / "install/python/replay_buffer_ros/__init__.py").read_text()


def test_pip_replaces_the_coverage_that_breaks_numba_on_ubuntu_24_04():
    lines = (PROJECT_ROOT / "requirements.txt").read_text().splitlines()
    required = [Requirement(line.partition("#")[0]) for line in lines if line[0] != "#"]
    (coverage,) = (each for each in required if each.name == "coverage")
    assert "7.4.4" not in coverage.specifier
