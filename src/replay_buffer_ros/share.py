"""Find the configs and interface sources, however the package was installed."""

from pathlib import Path

from replay_buffer_ros.errors import NotFoundError


def share_directory() -> Path:
    package = Path(__file__).resolve().parent
    wheel, checkout = package / "_share", package.parents[1]
    colcon = [prefix / "share" / package.name for prefix in package.parents]
    for directory in (wheel, checkout, *colcon):
        if (directory / "config" / "sim.yaml").exists():
            return directory
    raise NotFoundError(f"the config files of {package} are missing; install it again")
