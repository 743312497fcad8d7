"""The ROS message that shows each kind of column. None has a number that was not stored."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from replay_buffer_ros.export.image_files import channels, is_jpeg, lossless_format, stored_files
from replay_buffer_ros.store import Array, Field, Part, Rows, View, is_image, parts_of

_JOINT_FIELDS = {
    "position": "position", "positions": "position", "velocity": "velocity",
    "velocities": "velocity", "effort": "effort",
}  # fmt: skip
_DEPTHS = {"uint8": "8U", "int8": "8S", "uint16": "16U", "int16": "16S", "int32": "32S",
           "float32": "32F", "float64": "64F"}  # fmt: skip
_FLOAT32_FIELD = 7


@cache
def types() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)


def message(kind: str, *values: Any) -> Any:
    return types().types[kind.replace("/", "/msg/")](*values)


def number(value: np.generic) -> Any:
    return message(f"std_msgs/{_type_name(value.dtype)}", value.item())


def _type_name(dtype: np.dtype[Any]) -> str:
    return dtype.name.capitalize().replace("Uint", "UInt").replace("Float16", "Float32")


def column_messages(
    view: View, column: str, rows: Rows, times: list[int]
) -> Iterator[tuple[str, list[Any]]]:
    """Yield what to add to the column's topic, and a message for each row; once for each part."""
    field, parts = view.schema.values[column], parts_of(view.schema, column)
    group, _, name = column.partition("/")
    if group == "observation" and is_image(view.schema, name) and field.dtype.name in _DEPTHS:
        yield _images(view, column, rows, [_header(time, parts[0]) for time in times])
        return
    flat, start = view.read(column, rows).reshape(len(rows), -1), 0
    for index, part in enumerate(parts):
        values, start = flat[:, start : start + part.size], start + part.size
        make = _maker(part)
        suffix = f"/part{index}" if len(parts) > 1 else ""
        yield suffix, [make(part, *each) for each in zip(values, times, strict=True)]


def _header(time: int, part: Part) -> Any:
    stamp = message("builtin_interfaces/Time", *divmod(time, 10**9))
    return message("std_msgs/Header", stamp, (part.frame or "").partition(" > ")[0])


def _images(view: View, column: str, rows: Rows, headers: list[Any]) -> tuple[str, list[Any]]:
    field = view.schema.values[column]
    if field.dtype == np.uint8 and lossless_format(field):
        kind, files = "jpeg" if is_jpeg(view, column) else "png", stored_files(view, column, rows)
        return "/compressed", [
            message("sensor_msgs/CompressedImage", header, kind, np.frombuffer(file, np.uint8))
            for header, file in zip(headers, files, strict=True)
        ]
    encoding = f"{_DEPTHS[field.dtype.name]}C{channels(field)}"
    if encoding == "16UC1" and not parts_of(view.schema, column)[0].unit:
        encoding = "mono16"  # the other name means millimetres
    frames = view.read(column, rows)
    return "", [_raw(field, encoding, *each) for each in zip(headers, frames, strict=True)]


def _raw(field: Field, encoding: str, header: Any, pixels: Array) -> Any:
    data = pixels.ravel().view(np.uint8)
    step = field.nbytes // field.shape[0]
    return message("sensor_msgs/Image", header, *field.shape[:2], encoding, 0, step, data)


def _maker(part: Part) -> Callable[[Part, Array, int], Any]:
    fields = {name.rpartition(".")[2] for name in part.names or ()}
    if part.joints and fields and fields <= _JOINT_FIELDS.keys():
        return _joint_state
    return {"pose": _pose, "cloud": _cloud}.get(part.kind or "", _numbers)


def _joint_state(part: Part, values: Array, time: int) -> Any:
    joints, columns = part.joints or [], dict.fromkeys(_JOINT_FIELDS.values(), np.empty(0))
    for at in range(0, part.size, len(joints)):
        field = _JOINT_FIELDS[(part.names or [])[at].rpartition(".")[2]]
        columns[field] = values[at : at + len(joints)].astype(float)
    return message("sensor_msgs/JointState", _header(time, part), joints, *columns.values())


def _pose(part: Part, values: Array, time: int) -> Any:
    place = message("geometry_msgs/Point", *values[:3].tolist())
    turn = message("geometry_msgs/Quaternion", *values[3:].tolist())
    pose = message("geometry_msgs/Pose", place, turn)
    return message("geometry_msgs/PoseStamped", _header(time, part), pose)


def _cloud(part: Part, values: Array, time: int) -> Any:
    fields = [
        message("sensor_msgs/PointField", name, 4 * at, _FLOAT32_FIELD, 1)
        for at, name in enumerate("xyz")
    ]
    data = values.astype("<f4").view(np.uint8)
    return message(
        "sensor_msgs/PointCloud2", _header(time, part), 1, part.size // 3, fields, False, 12,
        len(data), data, True,
    )  # fmt: skip


def _numbers(part: Part, values: Array, time: int) -> Any:
    if part.size == 1:
        return number(values[0])
    values = values.astype({"bool": "u1", "float16": "f4"}.get(values.dtype.name, values.dtype))
    labels = [""] * (len(part.shape) - 1) + [",".join(part.names or ())]
    strides = np.cumprod(part.shape[::-1])[::-1].tolist()
    axes = [
        message("std_msgs/MultiArrayDimension", *each)
        for each in zip(labels, part.shape, strides, strict=True)
    ]
    layout = message("std_msgs/MultiArrayLayout", axes, 0)
    return message(f"std_msgs/{_type_name(values.dtype)}MultiArray", layout, values)
