"""The buffer node's ROS parameters. They are read once, at its start."""

from typing import Any, NamedTuple

from rcl_interfaces.msg import ParameterDescriptor

from replay_buffer_ros.errors import InvalidInputError, suggest

#: Node options under which every given parameter can be seen, and checked here.
DECLARING_ALL = {"automatically_declare_parameters_from_overrides": True}
_KNOWN = {
    "config": ("", "The YAML config. Without one: state, action, reward and collision."),
    "path": ("", "The buffer's directory. By default the config's, else ./replay_buffer.zarr."),
    "use_sim_time": (False, "Stamp steps with /clock."),
}
_OF_ROS_ITSELF = ("start_type_description_service", "qos_overrides.")


class Parameters(NamedTuple):
    config: str
    path: str
    use_sim_time: bool


def read_parameters(node: Any) -> Parameters:
    """A shared params file may hold other nodes' parameters, so unknown ones are only named."""
    given = {name: each.value for name, each in node.get_parameters_by_prefix("").items()}
    for name in sorted(given.keys() - _KNOWN.keys()):
        if not name.startswith(_OF_ROS_ITSELF):
            node.get_logger().warning(
                f"the parameter {name!r} is not used; {suggest(name, _KNOWN)}"
            )
    values = {name: given.get(name, default) for name, (default, _) in _KNOWN.items()}
    for name, (default, description) in _KNOWN.items():
        if type(values[name]) is not type(default):
            kind = "true or false" if isinstance(default, bool) else "text"
            raise InvalidInputError(f"the parameter {name} must be {kind}, not {values[name]!r}")
        if name in given:
            node.undeclare_parameter(name)
        node.declare_parameter(
            name, values[name], ParameterDescriptor(description=description, read_only=True)
        )
    return Parameters(**values)
