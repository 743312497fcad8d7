"""A node in a ROS context of its own, which leaves signals and the user's context alone."""

from collections.abc import Sequence
from typing import Any, Self

from rclpy.context import Context
from rclpy.exceptions import NameValidationException, ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.nodes.compat.dead_ports import avoiding_dead_ports

# Beyond its depth, a topic loses messages during a stall and a service loses calls.
TOPIC_DEPTH = 2000
TOPIC_QOS = QoSProfile(depth=TOPIC_DEPTH)
SERVICE_QOS = QoSProfile(depth=100)
# Every client of a service receives all its replies. Up to the depth, they pile up in an idle
# client, and in the node for a killed one. So services with large replies are shallow.
SHALLOW_SERVICES = ("sample", "mirror")
LIVE = "live"  # what learners call the buffer that is being recorded


def service_qos(name: str) -> QoSProfile:
    return QoSProfile(depth=8) if name.rpartition("/")[2] in SHALLOW_SERVICES else SERVICE_QOS


class Runtime:
    def __init__(
        self, name: str, ros_args: Sequence[str] = (), domain_id: int | None = None, **options: Any
    ) -> None:
        self._context = Context()
        try:
            self._context.init([name, *ros_args], domain_id=domain_id)
            with avoiding_dead_ports():
                self.node = Node(name, context=self._context, **options)
        except (RuntimeError, NameValidationException, ParameterException) as error:
            self._context.try_shutdown()
            raise InvalidInputError(f"cannot start ROS: {' '.join(str(error).split())}") from None
        self.executor = SingleThreadedExecutor(context=self._context)
        self.executor.add_node(self.node)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._context.ok():
            self.executor.shutdown()
            self.node.destroy_node()
            self._context.shutdown()
