import struct

import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from replay_buffer_ros.config.signals import Signal
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.flag import Detector
from replay_buffer_ros.signals.message import Message

from support.messages import build, compressed_image, raw_image, vector

RED = np.tile(np.uint8([255, 0, 0]), (16, 16, 1))
CUSTOM = get_typestore(Stores.ROS2_JAZZY)
CUSTOM.register(
    get_types_from_msg("uint8 PRESSED=1\nuint8 a\nuint8 b\nuint8 c\nuint8 d", "my/msg/Bumpers")
)
CUSTOM.register(
    get_types_from_msg("std_msgs/Header header\ngeometry_msgs/Point[] states", "my/msg/Contacts")
)
CUSTOM.register(
    get_types_from_msg("string[] joint_names\nfloat64[] velocities", "control_msgs/msg/JointJog")
)


def extract(*newest_first, **signal):
    extractor = Extractor("it", Signal(topic="/t", **signal))
    return extractor(Message("/t", 0, each) for each in newest_first)


def joints(names, positions):
    return build("sensor_msgs/JointState", name=names, position=positions)


def test_joints_are_matched_by_name():
    for given_joints in (["a", "b"], None):
        assert extract(joints("ba", [2, 1]), joints=given_joints).tolist() == [1, 2]
        halves = joints("b", [2]), joints("a", [1]), joints("b", [9])
        assert extract(*halves, joints=given_joints).tolist() == [1, 2]
    with pytest.raises(UnusableError, match=r"no recent message has joints \['c'\]"):
        extract(joints("ab", [1, 2]), joints=["a", "c"])
    with pytest.raises(UnusableError, match="velocity has 0 values for 2 joints"):
        extract(joints("ab", [1, 2]), fields=["position", "velocity"])
    trajectory = build(
        "trajectory_msgs/JointTrajectory", joint_names="ba", points=[{"positions": [2, 1]}, {}]
    )
    assert extract(trajectory, joints=["a", "b"]).tolist() == [1, 2]


def test_a_beam_is_too_close_or_has_no_return():
    ranges = [1, np.inf, np.nan, 0, 0.05, 9, -np.inf]
    scan = build("sensor_msgs/LaserScan", range_min=0.1, range_max=3.5, ranges=ranges)
    assert extract(scan).tolist() == pytest.approx([1, 3.5, 3.5, 3.5, 0.1, 3.5, 0.1])
    assert extract(scan, fields="ranges[0:4:2]", no_return=-1).tolist() == [1, -1]


def test_field_paths_and_whole_messages():
    twist = {"linear": {"x": 1.0}, "angular": {"z": 2.0}}
    for message in (
        build("geometry_msgs/Twist", **twist),
        build("geometry_msgs/TwistStamped", twist=twist),
    ):
        assert extract(message, fields=["linear.x", "angular.z"]).tolist() == [1, 2]
        assert extract(message).tolist() == [1, 0, 0, 0, 0, 2]
    polygon = build("geometry_msgs/Polygon", points=[{"y": 1.0}, {"y": 2.0}, {"y": 3.0}])
    assert extract(polygon, fields=["points[1:].y", "points[-1].y"]).tolist() == [2, 3, 3]
    grid = build(
        "std_msgs/UInt16MultiArray", layout={"dim": [{"size": 2}, {"size": 3}]}, data=range(6)
    )
    assert (extract(grid).shape, extract(grid).dtype) == ((2, 3), np.uint16)
    assert extract(build("std_msgs/Int64", data=2**53 + 1)).tolist() == [2**53 + 1]


@pytest.mark.parametrize(
    ("signal", "cause"),
    [
        ({"fields": "date"}, "no field 'date'; did you mean 'data'"),
        ({"fields": "data[2]"}, "past the end of its 2 values"),
        ({"dtype": "int32"}, "which int32 cannot store"),
        ({"bounds": [0, 0.5]}, r"outside \[0.0, 0.5\]"),
        ({"resize": [8, 8]}, "resize needs a whole image"),
        ({"joints": ["a"]}, "joint"),
    ],
)
def test_a_message_that_does_not_fit_says_why(signal, cause):
    with pytest.raises(UnusableError, match=cause):
        extract(vector(0.7, 0), **signal)


def test_padding_and_byte_order():
    rows = np.uint8([[1, 2, 3, 4, 5, 6, 99, 99], [7, 8, 9, 10, 11, 12, 99, 99]])
    assert extract(raw_image(rows, "rgb8", width=2)).ravel().tolist() == list(range(1, 13))
    assert extract(raw_image(np.uint8([[1, 2]]), "mono16", width=1, is_bigendian=1)).tolist() == [
        [258]
    ]


@pytest.mark.parametrize(
    "message",
    [
        raw_image(RED, "rgb8"),
        raw_image(RED[..., ::-1], "bgr8"),
        raw_image(np.tile(np.uint8([0, 0, 255, 7]), (16, 16, 1)), "bgra8"),
        raw_image(np.tile(np.uint8([[81, 90], [81, 240]]), (16, 8, 1)), "yuv422_yuy2"),
        raw_image(np.tile(np.uint8([[0, 0], [0, 255]]), (8, 8)), "bayer_bggr8"),
        compressed_image(RED, "PNG", "png"),
        compressed_image(RED, "JPEG", "jpg"),
        compressed_image(RED, "JPEG", "rgb8; jpeg compressed bgr8"),
    ],
)
@pytest.mark.parametrize("resize", [None, (4, 6)])
def test_red_is_red(message, resize):
    pixels = extract(message, resize=resize)
    assert pixels.dtype == np.uint8
    assert np.abs(pixels - np.array([255, 0, 0])).max() <= 2
    assert resize is None or pixels.shape == (4, 6, 3)


def test_depth_is_never_averaged_across_an_edge():
    depth = np.float32([[1, 1, 1, 5, 5, np.nan]] * 2)
    assert extract(raw_image(depth, "32FC1"), resize=(1, 3)).tolist() == [[1, 5, 0]]
    inverse = np.uint16([[0, 12]])
    described, prefix = "32FC1; compressedDepth png", struct.pack("<iff", 0, 20, 2)
    assert extract(compressed_image(inverse, "PNG", described, prefix)).tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("clear", "pressed"),
    [
        (build("my/Bumpers", CUSTOM), build("my/Bumpers", CUSTOM, c=1)),
        (
            build("std_msgs/Int8MultiArray", data=[0, 0]),
            build("std_msgs/Int8MultiArray", data=[0, -1]),
        ),
        (
            build("my/Contacts", CUSTOM, header={"stamp": {"sec": 5}}),
            build("my/Contacts", CUSTOM, states=[{}]),
        ),
        (build("std_msgs/String"), build("std_msgs/Empty")),
        (build("std_msgs/Int8MultiArray"), build("std_msgs/String", data="left")),
    ],
)
def test_the_bumpers_of_public_bags(clear, pressed):
    detect = Detector("bump", "/t", [])
    assert [detect(Message("/t", 0, each)) for each in (clear, pressed)] == [False, True]


@pytest.mark.parametrize("dtype", [">u2", "int32"])
def test_deep_pixels_are_not_cut_to_eight_bits(dtype):
    pixels = extract(compressed_image(np.array([[1, 3000]], dtype), "TIFF", "tiff"))
    assert (pixels.tolist(), pixels.dtype.isnative) == ([[1, 3000]], True)


def test_damaged_images_are_not_decoded():
    message = compressed_image(RED, "PNG", "png")
    message.data = message.data.copy()
    message.data[-13] ^= 1  # the checksum of the pixels
    with pytest.raises(UnusableError, match="checksum"):
        extract(message)
    described, prefix = "32FC1; compressedDepth png", struct.pack("<iff", 0, np.nan, 2)
    with pytest.raises(UnusableError, match="inverse depth"):
        extract(compressed_image(np.uint16([[0, 12]]), "PNG", described, prefix))


def test_odd_layouts_and_nameless_joints():
    def laid_out(sizes, data):
        layout = {"dim": [{"size": size} for size in sizes]}
        return build("std_msgs/Float32MultiArray", layout=layout, data=data)

    assert extract(laid_out([1] * 70, [5])).tolist() == [5]
    with pytest.raises(UnusableError, match="no numbers"):
        extract(laid_out([0, 2**32 - 1, 2**32 - 1], []))
    assert extract(build("control_msgs/JointJog", CUSTOM, velocities=[1])).tolist() == [1]
