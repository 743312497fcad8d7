"""The keys with which one topic is drafted."""

import re
from typing import Any

import numpy as np

from replay_buffer_ros.bags.drafting.survey import TopicSurvey
from replay_buffer_ros.config.field_paths import FieldPath, field_names
from replay_buffer_ros.config.signals import Signal
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.compressed import plain_jpeg
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.fields import IMU_PARTS, numbers, unmeasured, value_fields
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.video import codec_of

RATE = 10
IMAGES = ("Image", "CompressedImage", "FFMPEGPacket", "CompressedVideo")
TWISTS = ("Twist", "TwistStamped")
SENSOR_FIELDS: dict[str, list[str]] = {
    "Odometry": ["pose.pose.position", "pose.pose.orientation", "twist.twist"],
    "NavSatFix": ["latitude", "longitude", "altitude"],
    "Range": ["range"],
    **{
        kind: []
        for kind in (
            "Imu", "JointState", "LaserScan", "Pose", "PoseStamped", "PoseWithCovarianceStamped",
            "Pose2D", "Point", "PointStamped", "Vector3", "Vector3Stamped", "Wrench",
            "WrenchStamped", *IMAGES,
        )
    },
}  # fmt: skip
_AXES = [f"{part}.{axis}" for part in ("linear", "angular") for axis in "xyz"]
_PLANAR = ("linear.x", "angular.z")
_TIMES = re.compile(r"(^|_)(time_?stamp|stamp|seq)(_|$)|^time(_[a-z_]*(ms|us|usec|ns))?$")


def signal_of(topic: TopicSurvey) -> dict[str, Any]:
    values: dict[str, Any] = {"topic": topic.name}
    if topic.kind in IMAGES:
        return values
    if topic.kind == "PointCloud2":
        return values | {"points": 1024}
    joints = list(topic.joints) if topic.kind.startswith("Joint") else []
    return values | {"fields": _fields(topic), "joints": joints}


def _fields(topic: TopicSurvey) -> list[str]:
    kind, samples = topic.kind, topic.contents
    if kind in TWISTS and topic.commands:
        used = np.any([each != 0 for each in topic.commands.values()], 0)
        return [
            axis for axis, is_used in zip(_AXES, used, strict=True) if is_used or axis in _PLANAR
        ]
    if kind == "Imu":
        return [part for part in IMU_PARTS if not any(part in unmeasured(each) for each in samples)]
    choices = {
        "JointState": ["position", "velocity", "effort"],
        "JointJog": ["velocities", "displacements"],
        "JointTrajectoryControllerState": [
            "reference.positions",
            "desired.positions",
            "reference.velocities",
        ],
    }
    if kind in choices:
        present = (
            each for each in choices[kind] if each.partition(".")[0] in field_names(samples[0])
        )
        return [each for each in present if all(len(FieldPath(each).get(s)) for s in samples)][:1]
    if kind in SENSOR_FIELDS and kind != "NavSatFix":
        return SENSOR_FIELDS[kind]
    if kind == "JointTrajectory" or kind.endswith("MultiArray"):
        return []
    names = SENSOR_FIELDS.get(kind) or value_fields(samples[0])
    wanted = [
        path for name in names for path in _meaningful(name, [getattr(s, name) for s in samples])
    ]
    numeric = [name for name in value_fields(samples[0]) if numbers(getattr(samples[0], name)).size]
    return [] if wanted == numeric else wanted


def _meaningful(path: str, values: list[Any]) -> list[str]:
    """The paths below a field that are no timestamp, and are set in every sample."""
    if _TIMES.search(path.rpartition(".")[2]) or not any(numbers(each).size for each in values):
        return []
    if names := value_fields(values[0]):
        inner = {name: [getattr(each, name) for each in values] for name in names}
        found = [p for name in names for p in _meaningful(f"{path}.{name}", inner[name])]
        return [path] if found == [f"{path}.{name}" for name in names] else found
    finite = [np.isfinite(numbers(each)) for each in values]
    if all(each.all() for each in finite):
        return [path]
    is_array = isinstance(values[0], np.ndarray) and len({len(each) for each in finite}) == 1
    return [f"{path}[{at}]" for at in np.flatnonzero(np.all(finite, 0))] if is_array else []


def read_samples(topic: TopicSurvey) -> dict[int, Any]:
    """The samples as they would be stored. Raises UnusableError if most could not be."""
    if codec_of(topic.contents[0]) is not None:
        return {}
    extractor = Extractor("it", Signal(**{k: v for k, v in signal_of(topic).items() if v}))
    messages = {number: Message(topic.name, 0, each) for number, each in topic.samples.items()}
    values, errors = {}, []
    # From the middle on, since a first message may be odd.
    for number in np.roll(list(messages), len(messages) // 2).tolist():
        try:
            values[number] = extractor([messages[number], *messages.values()])
        except UnusableError as error:
            errors.append(str(error).split(": ", 2)[-1])
    if len(errors) > len(values):
        raise UnusableError(errors[0])
    return values


def observation_of(topic: TopicSurvey) -> dict[str, Any]:
    # Long enough for this topic's usual hiccups, too short to bridge a dropout.
    age = max(2.5 * topic.interval, min(1.5 * topic.long_interval, 0.5), 2.5 / RATE)
    return signal_of(topic) | {"store": _store(topic), "max_age": round(float(age), 2)}


def _store(topic: TopicSurvey) -> str | None:
    """JPEG for pictures and lossless for measurements. A JPEG that is sent needs no key."""
    if topic.kind not in IMAGES:
        return None
    if topic.kind == "CompressedImage" and all(map(plain_jpeg, topic.contents)):
        return None
    images = read_samples(topic).values()
    is_picture = all(each.dtype == np.uint8 and each.shape[2:] in ((), (3,)) for each in images)
    # 8UC1 and the like say only that they are numbers, as a mask's are.
    is_generic = re.match(r"\d", getattr(topic.contents[0], "encoding", ""))
    return "jpeg" if is_picture and not is_generic else "lossless"


def action_of(topic: TopicSurvey) -> dict[str, Any]:
    # Slower than the steps, or only on a key press: the robot keeps the last command.
    holds = topic.count < 3 or topic.longest_gap > 1 / RATE or topic.coverage < 0.95
    silent = "zero" if topic.kind == "JointJog" else "hold"
    return signal_of(topic) | {"when_silent": silent if holds else None}
