"""A disk-backed replay buffer for ROS 2 robots that protects rare events."""

from typing import TYPE_CHECKING

from replay_buffer_ros.lazy import lazy_names

if TYPE_CHECKING:
    from replay_buffer_ros.nodes.client import ReplayClient as ReplayClient
    from replay_buffer_ros.nodes.env.robot_env import RobotEnv as RobotEnv
    from replay_buffer_ros.sampling.sampler import Sampler
    from replay_buffer_ros.store import Camera, ReplayBuffer

__version__ = "0.3.0"
__all__ = ["Camera", "ReplayBuffer", "Sampler"]  # `import *` must not need ROS

# Imported on first use, so that reading a buffer needs no ROS and `info` does not load Numba.
__getattr__ = lazy_names(
    __name__,
    Camera="store",
    ReplayBuffer="store",
    ReplayClient="nodes.client",
    RobotEnv="nodes.env.robot_env",
    Sampler="sampling.sampler",
)
