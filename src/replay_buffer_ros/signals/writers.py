"""Make the message that stands for part of an action. It holds nothing but that part."""

import array
import math
from collections.abc import Callable
from typing import Any

from replay_buffer_ros.config.field_paths import FieldPath, field_names, type_name
from replay_buffer_ros.config.signals import Command
from replay_buffer_ros.errors import InvalidInputError, UnusableError
from replay_buffer_ros.signals.fields import named_numbers

_POINT = "points[0]."
_KINDS = "a Twist, TwistStamped, number, MultiArray, JointState or JointTrajectory"


class Writer:
    """`size` is how many numbers a message takes. `period` is in nanoseconds."""

    def __init__(self, kind: Callable[[], Any], signal: Command, period: int) -> None:
        self._kind, self._signal, self._period = kind, signal, period
        blank = kind()
        name, self._paths = type_name(blank), [FieldPath(text) for text in signal.fields]
        self.stops = name in ("Twist", "TwistStamped")  # whether zero means standing still
        self._fill: Callable[[Any, list[Any]], None]
        try:
            if name in ("JointState", "JointTrajectory"):
                self._fill, self.size = self._joints, self._check_joints(name)
            elif name.endswith("MultiArray"):
                self._fill, self.size = self._array, self._check_array()
            elif self.stops or (
                field_names(blank) == ("data",) and not isinstance(blank.data, str)
            ):
                self._leaves = [FieldPath(each) for each in self._numbers_of(blank)]
                self._fill, self.size = self._numbers, len(self._leaves)
            else:
                raise UnusableError(f"it takes a {name}, and only {_KINDS} can be sent")
        except UnusableError as error:
            raise InvalidInputError(f"action: {signal.topic}: {error}") from None

    def __call__(self, values: list[Any], stamp_ns: int) -> Any:
        message = self._kind()
        self._fill(message, values)
        # A trajectory with no stamp starts when it arrives, whatever the controller's clock says.
        if hasattr(message, "header") and type_name(message) != "JointTrajectory":
            message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, 10**9)
            message.header.frame_id = (
                "" if self._signal.frame == "any" else self._signal.frame or ""
            )
        return message

    def _numbers_of(self, blank: Any) -> list[str]:
        found = [each for path in self._paths for each in named_numbers(path.get(blank), path.text)]
        names = [name for name, _ in found or named_numbers(blank)]
        if len(set(names)) < len(names) or any(name.startswith("header") for name in names):
            raise UnusableError("fields must name each number once, and nothing of the header")
        return names

    def _numbers(self, message: Any, values: list[Any]) -> None:
        for path, value in zip(self._leaves, values, strict=True):
            path.set(message, value)

    def _check_array(self) -> int:
        signal, bounds = self._signal, self._signal.bounds or ()
        if signal.fields not in ([], ["data"]):
            raise UnusableError("a MultiArray is sent whole, so leave out fields")
        if signal.shape is None and len(bounds) < 2:
            raise UnusableError("give its `shape`, or `bounds` for each number")
        return len(bounds) if signal.shape is None else math.prod(signal.shape)

    def _array(self, message: Any, values: list[Any]) -> None:
        code = message.data.typecode
        message.data = array.array(code, values if code in "fd" else map(int, values))

    def _check_joints(self, name: str) -> int:
        if not self._signal.joints:
            raise UnusableError("list its `joints`")
        known = ["position", "velocity", "effort"]
        if name == "JointTrajectory":
            known = [
                _POINT + each for each in ("positions", "velocities", "accelerations", "effort")
            ]
        self._columns = self._signal.fields or known[:1]
        if len(set(self._columns).intersection(known)) < len(self._columns):
            raise UnusableError(f"its fields must be different ones of {', '.join(known)}")
        return len(self._columns) * len(self._signal.joints)

    def _joints(self, message: Any, values: list[Any]) -> None:
        joints, holder = list(self._signal.joints or ()), message
        if type_name(message) == "JointState":
            message.name = joints
        else:
            from trajectory_msgs.msg import JointTrajectoryPoint

            message.joint_names, message.points = joints, [holder := JointTrajectoryPoint()]
            holder.time_from_start.sec, holder.time_from_start.nanosec = divmod(self._period, 10**9)
        for at, column in enumerate(self._columns):
            numbers = values[at * len(joints) :][: len(joints)]
            setattr(holder, column.removeprefix(_POINT), array.array("d", numbers))
