"""Field paths into messages of every standard type, and images."""

import dataclasses
import io
import struct

import numpy as np
from PIL import Image
from rosbags.interfaces import Nodetype

from replay_buffer_ros.config.field_paths import FieldPath
from replay_buffer_ros.config.signals import Signal
from replay_buffer_ros.errors import InvalidInputError, UnusableError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.flag import Detector
from replay_buffer_ros.signals.message import Message

from support.messages import TYPES, build, raw_image

ALL_TYPES = sorted(TYPES.fielddefs)
SPECIAL_TYPES = [
    name
    for name in ALL_TYPES
    if name.endswith(("Scan", "JointState", "Trajectory", "32MultiArray"))
]


def extract(*messages, **signal):
    """Return the value, or None if the message is refused."""
    try:
        return Extractor("it", Signal(topic="t", **signal))(Message("t", 0, m) for m in messages)
    except UnusableError as error:
        reason = str(error)
    assert "Memory" not in reason
    return None


def any_value(chance, node, detail):
    if node == Nodetype.NAME:
        kind = TYPES.types[detail]
        return kind(**{name: any_value(chance, *of) for name, of in TYPES.fielddefs[detail][1]})
    if node != Nodetype.BASE:
        item, size = detail
        size = size if node == Nodetype.ARRAY else chance.choice([0, 2, 2, 3])
        items = [any_value(chance, *item) for _ in range(size)]
        if item[0] == Nodetype.NAME or item[1][0] == "string":
            return items
        return np.array(items, {"byte": "uint8", "char": "uint8"}.get(item[1][0], item[1][0]))
    if detail[0].startswith("float"):
        return chance.choice([0.0, -1.5, 2.0**100, np.inf, np.nan, *[chance.randrange(9) / 4] * 20])
    if detail[0] in ("uint32", "uint64", "int64"):
        return chance.choice([0, 1, 2, int(np.iinfo(detail[0]).max)])
    return chance.choice({"string": ["", *"abc"], "bool": [False, True]}.get(detail[0], [0, 1, 99]))


def any_path(chance, value):
    """Walk into a message. Return the path, and what Python finds there."""
    text = ""
    while not text or (chance.random() < 0.9 and text.count(":") < 4):
        if dataclasses.is_dataclass(value):
            name = chance.choice(TYPES.fielddefs[value.__msgtype__][1])[0]
            text, value = f"{text}.{name}", getattr(value, name)
        elif isinstance(value, list | np.ndarray) and len(value) and chance.random() < 0.5:
            index = chance.randrange(-len(value), len(value))
            text, value = f"{text}[{index}]", value[index]
        elif isinstance(value, list | np.ndarray):
            ends = [chance.choice([None, None, 1, -1, 2, 999]) for _ in range(3)]
            text += "[{}:{}:{}]".format(*(end or "" for end in ends))
            value = value[slice(*ends)]
    return text[1:], value


def test_field_paths(fuzz):
    def case(chance):
        kind = chance.choice(chance.choice([ALL_TYPES, SPECIAL_TYPES]))
        message, older = (any_value(chance, Nodetype.NAME, kind) for _ in range(2))
        text, found = any_path(chance, message)
        value = extract(message, fields=text)
        by_rule = kind.endswith(("/LaserScan", "/JointState", "/JointTrajectory", "/Range"))
        is_number = isinstance(found, int | float | np.ndarray | np.generic)
        if is_number and not by_rule and not text.endswith("at_least_one_member"):
            usable = np.size(found) and np.isfinite(found).all()
            assert np.array_equal(value, np.ravel(found) if usable else None), (kind, text)
        spoilt = chance.spliced(text.encode(), [b"[0]", b"[::0]", b".x", b" ", b"[1:]", b"-"])
        try:
            other = FieldPath(spoilt.decode(errors="replace")).text
        except InvalidInputError:
            other = any_path(chance, older)[0]
        fields = [other, text][: chance.randrange(3)]
        options = {
            "joints": chance.choice([[], ["a"], ["b", "a"]]),
            "dtype": chance.choice(["bool", "uint8", "int64", "uint64", "float16"]),
            "shape": chance.choice([[1], [2, 1], [3]]),
            "bounds": chance.choice([[0, 1], [-1e300, 1e300], [-np.inf, 2]]),
            "no_return": chance.choice([-1, 1e300]),
        }
        chosen = dict(chance.sample(list(options.items()), chance.randrange(3)))
        value = extract(message, older, fields=fields, **chosen)
        assert value is None or (value.dtype.kind in "biuf" and np.isfinite(value).all())
        try:
            assert Detector("it", "t", fields)(Message("t", 0, message)) in (True, False)
        except UnusableError:
            return False
        return value is not None

    fuzz(case, quick=600)


# An encoding's samples, its channels, and those of them that are kept, in order.
ENCODINGS = {
    "rgb8": ("u1", 3, [0, 1, 2]), "bgra8": ("u1", 4, [2, 1, 0]), "bgr16": ("u2", 3, [2, 1, 0]),
    "mono8": ("u1", 1, 0), "mono16": ("u2", 1, 0), "32FC1": ("f4", 1, 0), "64FC1": ("f8", 1, 0),
    "16SC2": ("i2", 2, [0, 1]), "8UC4": ("u1", 4, [0, 1, 2, 3]), "yuyv": ("u1", 2, None),
    "uyvy": ("u1", 2, None), "bayer_grbg16": ("u2", 1, None), "bayer_rrrr8": ("u1", 1, None),
}  # fmt: skip


def noise(chance, dtype, *channels):
    shape = (chance.randint(1, 20), chance.randint(1, 20), *channels)
    top = 256 if np.dtype(dtype).itemsize == 1 else 30_000
    return np.random.default_rng(chance.getrandbits(32)).integers(top, size=shape).astype(dtype)


def resized(chance, message):
    size = (chance.randint(1, 30), chance.randint(1, 30))
    pixels = extract(message, resize=size)
    assert pixels is None or pixels.shape[:2] == size
    return pixels is not None


def test_raw_images(fuzz):
    def case(chance):
        encoding, (dtype, channels, kept) = chance.choice(list(ENCODINGS.items()))
        big = chance.randrange(2)
        pixels = noise(chance, "<>"[big] + dtype, channels)
        rows = np.pad(
            pixels.reshape(len(pixels), -1).view("u1"), [(0, 0), (0, chance.randrange(4))]
        )
        message = raw_image(rows, encoding, width=pixels.shape[1], is_bigendian=big)
        assert kept is None or np.array_equal(extract(message), pixels[..., kept])
        for field in chance.sample(["height", "width", "step"], chance.randrange(3)):
            setattr(message, field, chance.choice([0, 1, 2, 7, 6000, 2**31, 2**32 - 1]))
        if chance.random() < 0.3:
            message.encoding = chance.choice([*ENCODINGS, "nv21", "", "8UC9"])
        if chance.random() < 0.3:
            message.data = np.frombuffer(chance.randbytes(chance.randrange(4000)), "u1")
        return resized(chance, message)

    fuzz(case, quick=500)


CODECS = [
    ("PNG", "u1", [3], {}), ("PNG", "u1", [4], {}), ("PNG", "u1", [], {}), ("PNG", "u2", [], {}),
    ("JPEG", "u1", [3], {}), ("JPEG", "u1", [], {"progressive": True}),
    ("WEBP", "u1", [3], {"lossless": True}), ("TIFF", "u1", [3], {"compression": "tiff_lzw"}),
    ("TIFF", "f4", [], {}), ("TIFF", ">u2", [], {}), ("TIFF", "i4", [], {}),
]  # fmt: skip


def test_compressed_images(fuzz):
    def message(content, described):
        data = np.frombuffer(content, "u1")
        return build("sensor_msgs/CompressedImage", format=described, data=data)

    def case(chance):
        codec, dtype, channels, options = chance.choice(CODECS)
        pixels, file = noise(chance, dtype, *channels), io.BytesIO()
        Image.fromarray(pixels).save(file, codec, **options)
        content, expected = file.getvalue(), pixels[..., :3] if channels else pixels
        assert codec == "JPEG" or np.array_equal(extract(message(content, codec)), expected)
        for _ in range(chance.randint(1, 3)):
            at = chance.choice([40, 200, len(content)])  # most structure is in the header
            content = chance.spliced(content[:at]) + content[at:]
        if codec == "PNG":  # the only one with checksums
            decoded = extract(message(content, codec))
            assert decoded is None or np.array_equal(decoded, expected)
        described = chance.choice([codec, "rgb8; jpeg compressed rgb8", "32FC1; compressedDepth"])
        if "Depth" in described:
            content = chance.choice([struct.pack("<iff", 0, 9, -1), chance.randbytes(12)]) + content
        return resized(chance, message(content, described))

    fuzz(case, quick=400)
