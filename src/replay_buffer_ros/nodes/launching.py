"""Turn a list of nodes into a launch description."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnShutdown
from launch_ros.actions import Node

from replay_buffer_ros.errors import InvalidInputError, NotFoundError
from replay_buffer_ros.nodes.graph import NodeSpec

_COMMON = {
    "use_sim_time": ("", "true stamps steps with /clock. By default it is inherited."),
    "params_file": ("", "A ROS params file. The other arguments override it."),
    "log_level": ("info", "debug, info, warn, error or fatal."),
}
_FOR_LAUNCH = ("namespace", "respawn")
_RESPAWN_DELAY_S = 2.0


def describe(graph: Callable[..., list[NodeSpec]], **arguments: tuple[str, str]) -> Any:
    """Declare each argument from its default and description, and pass the values to `graph`."""

    def start(context: Any) -> list[Any]:
        values = context.launch_configurations
        specs = graph(**{name: values[name] for name in arguments if name not in _FOR_LAUNCH})
        respawn = "respawn" in arguments and _is_true(values, "respawn")
        return [
            Node(
                package="replay_buffer_ros",
                executable="replay-buffer",
                name=spec.name,
                exec_name=spec.name,
                namespace=values["namespace"] or None,
                arguments=spec.arguments,
                parameters=_parameters(values),
                ros_arguments=["--log-level", values["log_level"]],
                output="screen",
                on_exit=partial(_end_the_run if len(specs) > 1 else _fail_if_alone, spec),
                respawn=respawn,
                respawn_delay=_RESPAWN_DELAY_S,
                sigterm_timeout="30",  # the last commit may be on a slow disk
            )
            for spec in specs
        ]

    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in (arguments | _COMMON).items()
    ]
    # In a scope, or our defaults would become those of a launch file that includes this one.
    return LaunchDescription([GroupAction([*declared, OpaqueFunction(function=start)])])


def _is_true(values: dict[str, str], name: str) -> bool:
    if (text := values[name].lower()) not in ("true", "1", "false", "0"):
        raise InvalidInputError(f"{name} must be true or false, not {values[name]!r}")
    return text in ("true", "1")


def _parameters(values: dict[str, str]) -> list[Any]:
    """Only what is given, since it overrides the parameters that a parent has set."""
    parameters: list[Any] = []
    if values["params_file"]:
        if not (file := Path(values["params_file"]).expanduser()).is_file():
            raise NotFoundError(f"there is no params file at {file}")  # launch would only warn
        parameters.append(file)
    if values["use_sim_time"]:
        parameters.append({"use_sim_time": _is_true(values, "use_sim_time")})
    return parameters


def _failure(spec: NodeSpec, event: Any, context: Any) -> RuntimeError | None:
    """Raising it is the only way to make `ros2 launch` exit with an error."""
    stopped_while_starting = context.is_shutdown and event.returncode < 0
    if stopped_while_starting or (not event.returncode and (spec.ends_run or context.is_shutdown)):
        return None
    return RuntimeError(f"{spec.name} exited early, with code {event.returncode}")


def _end_the_run(spec: NodeSpec, event: Any, context: Any) -> Any:
    if error := _failure(spec, event, context):
        raise error
    return None if context.is_shutdown else Shutdown(reason=f"{spec.name} has finished")


def _fail_if_alone(spec: NodeSpec, event: Any, context: Any) -> Any:
    """A robot that was launched beside the recorder goes on, so the error waits for the end."""
    if (error := _failure(spec, event, context)) is None:
        return None
    if context.is_shutdown:
        raise error

    def fail(shutdown: Any, _: Any) -> None:
        if shutdown.reason == "idle":
            raise error

    return RegisterEventHandler(OnShutdown(on_shutdown=fail, handle_once=True))
