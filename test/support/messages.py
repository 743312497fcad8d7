"""Real message objects and bags made with rosbags, and a recorder to feed them to."""

import dataclasses
import io
from contextlib import ExitStack

import numpy as np
from PIL import Image
from rosbags import rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.recording.target import TargetBuffer
from replay_buffer_ros.signals.message import Message

from support.buffers import stored

TYPES = get_typestore(Stores.ROS2_JAZZY)
DRIVE_CONFIG = """
observation: {scan: /scan}
action: {topic: /cmd_vel, fields: [linear.x], when_silent: hold}
"""


def ns(seconds):
    return round(seconds * 1e9)


def build(kind, types=TYPES, /, **values):
    """Make a message such as "std_msgs/Bool". Other fields are zero; a dict fills a nested one."""
    name = kind if "/msg/" in kind else kind.replace("/", "/msg/")
    fields = {}
    for field, (node, detail) in types.fielddefs[name][1]:
        value = values.pop(field, None)
        if node == Nodetype.NAME:
            value = (
                value if dataclasses.is_dataclass(value) else build(detail, types, **value or {})
            )
        elif node == Nodetype.BASE and value is None:
            value = {"string": "", "bool": False}.get(detail[0], 0.0 if "float" in detail[0] else 0)
        elif node != Nodetype.BASE:
            (item_node, item), size = detail
            if item_node == Nodetype.NAME:
                value = [build(item, types, **each) for each in value or ()]
            elif item[0] == "string":
                value = list(value or ())
            else:
                default = [0] * size if node == Nodetype.ARRAY else []
                value = np.array(default if value is None else value, item[0])
        fields[field] = value
    assert not values, values
    return types.types[name](**fields)


def header(seconds):
    return {"stamp": dict(zip(("sec", "nanosec"), divmod(ns(seconds), 10**9), strict=True))}


def vector(*values):
    return build("std_msgs/Float32MultiArray", data=values)


def number(value):
    return build("std_msgs/Float64", data=float(value))


def flag(value):
    return build("std_msgs/Bool", data=bool(value))


def raw_image(pixels, encoding, **more):
    data = np.frombuffer(np.ascontiguousarray(pixels).tobytes(), np.uint8)
    height, width = pixels.shape[:2]
    fields = {"height": height, "width": width, "step": len(data) // height} | more
    return build("sensor_msgs/Image", encoding=encoding, data=data, **fields)


def compressed_image(pixels, codec, described, prefix=b""):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, codec)
    data = np.frombuffer(prefix + file.getvalue(), np.uint8)
    return build("sensor_msgs/CompressedImage", format=described, data=data)


class Bench:
    """A recorder that is fed by hand. Times are in seconds."""

    def __init__(self, path, config):
        self.config = Config.model_validate(config)
        self.warnings = []
        with ExitStack() as stack:
            stack.callback((destination := TargetBuffer(self.config, path)).close)
            self.recorder = Recorder(self.config, destination, self.warnings.append)
            stack.pop_all()
        self.dropped = self.recorder.tally.dropped

    def play(self, messages, in_order=False):
        """Take (time, topic, message) tuples, or the assembler's other items."""
        for item in messages if in_order else sorted(messages, key=lambda each: each[0]):
            if isinstance(item, tuple):
                item = Message(item[1], ns(item[0]), item[2], None, *item[3:])
            self.recorder.input.feed(item)
        return self

    def rows(self):
        self.recorder.input.interrupt()
        if (buffer := self.recorder.buffer) is None:
            return {}
        buffer.end_episode()
        # A vector of one number reads better as that number.
        return {
            name: (column[:, 0] if column.shape[1:] == (1,) else column).tolist()
            for name, column in stored(buffer).items()
        }


def write_bag(path, messages, storage="SQLITE3", compression=None, types=TYPES, as_given=False):
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connections = {}
        for time, topic, message in messages if as_given else sorted(messages, key=lambda m: m[0]):
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=types
                )
            writer.write(
                connections[topic], ns(time), types.serialize_cdr(message, message.__msgtype__)
            )
    return path


def stream(topic, hz, start, end, make):
    """Messages made from their own time."""
    return [(t, topic, make(t)) for t in (start + n / hz for n in range(round((end - start) * hz)))]


def with_types(**definitions):
    """The standard types, and others given as package__Name=definition."""
    types = get_typestore(Stores.ROS2_JAZZY)
    for name, text in definitions.items():
        types.register(get_types_from_msg(text, name.replace("__", "/msg/")))
    return types
