"""Make our message and service types importable. Without colcon they are compiled into a cache."""

import ctypes
import fcntl
import hashlib
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from pathlib import Path

import replay_buffer_ros
from replay_buffer_ros.errors import ReplayBufferError
from replay_buffer_ros.share import share_directory

PACKAGE = "replay_buffer_ros"


def require_ros() -> None:
    if importlib.util.find_spec("rclpy") is None:
        raise ReplayBufferError(
            'this needs ROS 2: source its setup.bash, or run pip install ".[ros]" in a clone'
        )


def provide_interfaces() -> None:
    require_ros()
    if importlib.util.find_spec(f"{PACKAGE}.srv"):
        return
    share = share_directory()
    sources = [share / "CMakeLists.txt", share / "package.xml"]
    sources += sorted([*share.glob("msg/*.msg"), *share.glob("srv/*.srv")])
    built = _built({str(each.relative_to(share)): each.read_bytes() for each in sources})
    replay_buffer_ros.__path__.append(str(next(built.glob(f"**/*-packages/{PACKAGE}"))))


def provide_tf_messages() -> None:
    """PyPI has no tf2_msgs. Its one message is a list of a type that PyPI does have."""
    require_ros()
    if importlib.util.find_spec("tf2_msgs"):
        return
    share = share_directory()
    generation = "rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces}"
    sources = {
        "msg/TFMessage.msg": "geometry_msgs/TransformStamped[] transforms\n",
        "package.xml": (share / "package.xml")
        .read_text()
        .replace(">tf2_msgs<", ">geometry_msgs<")
        .replace(f">{PACKAGE}<", ">tf2_msgs<"),
        "CMakeLists.txt": (share / "CMakeLists.txt")
        .read_text()
        .replace(f"project({PACKAGE})", "project(tf2_msgs)")
        .replace(
            generation,
            f"find_package(geometry_msgs REQUIRED)\n{generation} DEPENDENCIES geometry_msgs",
        ),
    }
    built = _built({name: text.encode() for name, text in sources.items()})
    sys.path.append(str(next(built.glob("**/*-packages"))))


def _built(sources: Mapping[str, bytes]) -> Path:
    """Compile a package unless the cache has it, load its libraries, and return its prefix."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", PACKAGE)
    built = cache / _fingerprint(sources)
    if not built.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with built.with_name(f"{built.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not built.is_dir():
                _compile(sources, built)
    # ROS opens type support by its bare name, which matches a library that is already loaded.
    for library in sorted(built.glob("lib/*.so")):
        ctypes.CDLL(str(library))
    return built


def _fingerprint(sources: Mapping[str, bytes]) -> str:
    versions = [importlib.metadata.version(name) for name in ("rclpy", "numpy")]
    digest = hashlib.sha256(repr((versions, sorted(sources.items()))).encode())
    return f"{sysconfig.get_config_var('SOABI')}-{digest.hexdigest()[:16]}"


def _compile(sources: Mapping[str, bytes], built: Path) -> None:
    if (
        not shutil.which(os.environ.get("CXX", "c++"))
        or not Path(sysconfig.get_path("include"), "Python.h").exists()
    ):
        raise ReplayBufferError(
            "the ROS interfaces are compiled once, which needs a C++ compiler and Python's "
            "headers: apt install g++ python3-dev"
        )
    print(
        "Compiling the ROS interfaces. This happens once, and takes about a minute.",
        file=sys.stderr,
    )
    environment = dict(os.environ)
    for name, first in (
        ("PATH", sysconfig.get_path("scripts")),
        ("AMENT_PREFIX_PATH", sys.prefix),
        ("CMAKE_PREFIX_PATH", sys.prefix),
    ):
        environment[name] = os.pathsep.join(filter(None, (first, environment.get(name))))
    if shutil.which("ninja", path=environment["PATH"]):
        environment["CMAKE_GENERATOR"] = "Ninja"
    with tempfile.TemporaryDirectory(dir=built.parent, ignore_cleanup_errors=True) as scratch:
        # A copy, since CMake refuses a source directory that has the venv inside it.
        for name, content in sources.items():
            copy = Path(scratch, "source", name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        options = {
            "INTERFACES_ONLY": "ON",
            "BUILD_TESTING": "OFF",
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_INSTALL_PREFIX": f"{scratch}/install",
            "CMAKE_INSTALL_RPATH": "$ORIGIN",
            "Python3_EXECUTABLE": sys.executable,
        }
        definitions = [f"-D{key}={value}" for key, value in options.items()]
        for arguments in (
            ["-S", "source", "-B", "build", *definitions],
            ["--build", "build", "--target", "install", "--parallel", str(os.cpu_count() or 1)],
        ):
            result = subprocess.run(
                ["cmake", *arguments], cwd=scratch, env=environment, capture_output=True, text=True
            )
            if result.returncode:
                output = (result.stdout + result.stderr)[-3000:]
                raise ReplayBufferError(f"compiling the ROS interfaces failed:\n{output}")
        Path(scratch, "install").rename(built)
