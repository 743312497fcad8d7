"""Turn a list of nodes into a launch description."""

from collections.abc import Callable
from functools import partial
from typing import Any

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node

from replay_buffer_ros.nodes.graph import NodeSpec

_COMMON = {
    "use_sim_time": ("false", "Stamp steps with /clock."),
    "log_level": ("info", "debug, info, warn, error or fatal."),
}


def describe(graph: Callable[..., list[NodeSpec]], **arguments: tuple[str, str]) -> Any:
    """Declare each argument from its default and description, and pass the values to `graph`."""

    def start(context: Any) -> list[Any]:
        values = context.launch_configurations
        specs = graph(**{name: values[name] for name in arguments if name != "namespace"})
        return [
            Node(
                package="replay_buffer_ros",
                executable="replay-buffer",
                name=spec.name,
                exec_name=spec.name,
                namespace=values["namespace"] or None,
                arguments=spec.arguments,
                parameters=[{"use_sim_time": values["use_sim_time"].lower() in ("true", "1")}],
                ros_arguments=["--log-level", values["log_level"]],
                output="screen",
                on_exit=partial(_on_exit, spec),
                sigterm_timeout="30",  # the last commit may be on a slow disk
            )
            for spec in specs
        ]

    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in (arguments | _COMMON).items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=start)])


def _on_exit(spec: NodeSpec, event: Any, context: Any) -> Any:
    stopped_while_starting = context.is_shutdown and event.returncode < 0
    if not stopped_while_starting and (
        event.returncode or not (spec.ends_run or context.is_shutdown)
    ):
        # An exception is the only way to make `ros2 launch` exit with an error.
        raise RuntimeError(f"{spec.name} exited early, with code {event.returncode}")
    return None if context.is_shutdown else Shutdown(reason=f"{spec.name} has finished")
