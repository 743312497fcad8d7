"""Each type of message means what its definition says."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from replay_buffer_ros.config.signals import Signal
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.steps.items import Loss

from support.messages import (
    Bench,
    build,
    compressed_image,
    header,
    ns,
    number,
    raw_image,
    stream,
    vector,
    with_types,
)

RED = np.tile(np.uint8([255, 0, 0]), (8, 8, 1))
TYPES = with_types(
    ffmpeg__FFMPEGPacket="std_msgs/Header header\nstring encoding\nuint8[] data",
    control_msgs__JointJog="string[] joint_names\nfloat64[] velocities",
)


def extract(message, **signal):
    return Extractor("it", Signal(topic="/t", **signal))([Message("/t", 0, message)])


@pytest.fixture
def record(path):
    def record(messages, observation="/s", action="/a", **options):
        bench = Bench(path, {"observation": {"s": observation}, "action": action})
        try:
            return bench.play(messages, **options).rows()
        finally:
            bench.recorder.destination.close()

    return record


def commands(start=100.005, end=102):
    return stream("/a", 50, start, end, lambda _: number(1))


def cloud(points, order="<"):
    """Two rows, with an intensity before the coordinates and padding after each row."""
    rows = np.pad(np.pad(points, ((0, 0), (1, 0))).reshape(2, -1), ((0, 0), (0, 3))).astype(
        f"{order}f8"
    )
    fields = [
        {"name": name, "offset": 8 * n, "datatype": 8, "count": 1} for n, name in enumerate("ixyz")
    ]
    return build(
        "sensor_msgs/PointCloud2", height=2, width=len(points) // 2, fields=fields, point_step=32,
        row_step=rows[0].nbytes, is_bigendian=order == ">", data=rows.view(np.uint8).ravel(),
    )  # fmt: skip


@pytest.mark.parametrize("order", "<>")
def test_a_cloud_gives_so_many_of_its_finite_points(order):
    points = np.arange(3072.0).reshape(-1, 3)
    points[::5, 1] = np.nan
    finite = {tuple(each) for each in points[np.isfinite(points).all(1)]}
    few, many = (extract(cloud(points, order), points=count) for count in (64, 2000))
    assert (few.dtype, few.shape, many.shape) == (np.float32, (64, 3), (2000, 3))
    assert len({*map(tuple, few)} & finite) == 64
    assert {*map(tuple, many)} == finite
    assert len(set(extract(cloud(np.arange(3072.0).reshape(-1, 3)), points=64)[:, 0] // 3 % 16)) > 8
    with pytest.raises(UnusableError, match="points: 1024"):
        extract(cloud(points))


def test_what_cannot_be_read_as_a_whole_needs_fields():
    grid = build("nav_msgs/OccupancyGrid", data=[1, 2])
    with pytest.raises(UnusableError, match="pick from it with `fields`"):
        extract(grid)
    assert extract(grid, fields="data").tolist() == [1, 2]
    imu = build("sensor_msgs/Imu", orientation_covariance=[-1] + [0] * 8)
    with pytest.raises(UnusableError, match="orientation is not measured"):
        extract(imu, fields="orientation.w")
    with pytest.raises(UnusableError, match="sent nan in angular.z"):
        extract(build("geometry_msgs/Twist", angular={"z": np.nan}), fields=["linear", "angular.z"])


def test_a_multi_arrays_padding_is_left_out():
    layout = {"dim": [{"size": 2, "stride": 8}, {"size": 3, "stride": 4}], "data_offset": 1}
    padded = build("std_msgs/Float32MultiArray", layout=layout, data=[9, 1, 2, 3, 9, 4, 5, 6, 9])
    assert extract(padded).tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_ranger_is_too_close_or_has_no_return():
    def read(value, low=0.5, high=4.0):
        return extract(
            build("sensor_msgs/Range", min_range=low, max_range=high, range=value), fields="range"
        )[0]

    assert [read(each) for each in (-np.inf, 0.1, 1.0, np.inf, np.nan)] == [0.5, 0.5, 1, 4, 4]
    assert [read(each, 2.0, 2.0) for each in (-np.inf, np.inf)] == [0, 2]


@pytest.mark.parametrize("metres_first", [False, True])
def test_depth_keeps_the_unit_that_it_was_first_stored_in(record, metres_first):
    images = [
        raw_image(np.full((8, 8), 1500, np.uint16), "16UC1"),
        raw_image(np.full((8, 8), 1.5, np.float32), "32FC1"),
    ]
    for image in images[:: -1 if metres_first else 1]:
        rows = record(stream("/s", 20, 100, 102, lambda _, each=image: each) + commands())
    assert len(rows["s"]) == 38
    assert set(np.ravel(rows["s"])) == {1.5 if metres_first else 1500}


def test_crop_comes_before_a_resize_that_keeps_proportions():
    image = raw_image(np.arange(1, 49, dtype=np.uint16).reshape(6, 8), "16UC1")
    assert extract(image, crop=[1, 2, 1, 2]).tolist() == [[11, 12]]
    padded = extract(image, crop=[1, 2, 1, 2], resize=[4, 4], fit="pad")
    assert padded.tolist() == [[0] * 4, *[[11, 11, 12, 12]] * 2, [0] * 4]
    with pytest.raises(UnusableError, match="crop reaches outside"):
        extract(image, crop=[1, 2, 6, 2])


def test_red_is_red_in_further_encodings():
    mosaic = np.tile(np.uint8([[0, 0], [0, 255]]), (8, 8))
    planes = [np.uint8([81] * 64 + pair * 16) for pair in ([90, 240], [240, 90])]
    for message in (
        compressed_image(RED[..., ::-1], "TIFF", "rgb8; tiff compressed "),
        compressed_image(RED, "TIFF", "bgr8; tiff compressed "),
        compressed_image(mosaic, "PNG", "bayer_bggr8; png compressed "),
        build("sensor_msgs/Image", height=8, width=8, step=8, encoding="nv12", data=planes[0]),
        build("sensor_msgs/Image", height=8, width=8, step=8, encoding="nv21", data=planes[1]),
    ):
        assert np.abs(extract(message).astype(int) - RED).max() <= 3


def test_rvl_depth():
    depth = np.random.default_rng(0).integers(-20_000, 65_536, (9, 11)).clip(0)
    numbers, nibbles, previous, rest = [], "", 0, depth.ravel().tolist()
    while rest:
        zeros = next((n for n, each in enumerate(rest) if each), len(rest))
        count = next((n for n, each in enumerate(rest[zeros:]) if not each), len(rest) - zeros)
        numbers += [zeros, count]
        for value in rest[zeros : zeros + count]:
            numbers.append(
                2 * (value - previous) if value >= previous else 2 * (previous - value) - 1
            )
            previous = value
        rest = rest[zeros + count :]
    for digits in (oct(each)[:1:-1] for each in numbers):
        nibbles += "".join(f"{int(d) + 8:x}" for d in digits[:-1]) + digits[-1]
    words = [int(nibbles[at : at + 8].ljust(8, "0"), 16) for at in range(0, len(nibbles), 8)]
    data = np.frombuffer(bytes(12) + struct.pack(f"<{len(words) + 2}I", 11, 9, *words), np.uint8)
    message = build("sensor_msgs/CompressedImage", format="16UC1; compressedDepth rvl", data=data)
    assert extract(message).tolist() == depth.tolist()


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_video_is_decoded_from_a_key_frame_on_and_not_across_a_loss(record, codec):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = (
        64,
        48,
        "yuv420p",
        Fraction(1, 30),
    )
    settings = "keyint=15:min-keyint=15:scenecut=0:open-gop=0:repeat-headers=1"
    encoder.options = {"tune": "zerolatency", f"{codec[3:]}-params": settings}
    items = commands()
    for n in range(60):
        frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 4 * n, np.uint8), "rgb24")
        frame.pts = n
        (packet,) = encoder.encode(frame)
        sent = build(
            "ffmpeg/FFMPEGPacket",
            TYPES,
            encoding=codec,
            data=np.frombuffer(bytes(packet), np.uint8),
        )
        items += [(100.001 + n / 30, "/s", sent)] * (n > 3 and n != 35)
    items.sort(key=lambda each: each[0])
    items.insert(
        next(at for at, each in enumerate(items) if each[0] > 101.17), Loss("/s", ns(101.17))
    )
    rows = record(items, in_order=True)
    shown = (np.array(rows["stamp_ns"]) // 10**8 - 1000) * 3 - 1
    assert shown.tolist() == [20, 23, 26, 29, 32, 35, 50, 53, 56]
    assert np.array(rows["next_s"]).mean((1, 2, 3)) == pytest.approx(
        4 * np.where(shown == 35, 34, shown), abs=2.5
    )


def trajectory(points, stamp=0):
    listed = [
        {"time_from_start": header(t)["stamp"], "positions": [q, -q], "velocities": v}
        for t, q, *v in points
    ]
    return build(
        "trajectory_msgs/JointTrajectory", header=header(stamp), joint_names="ba", points=listed
    )


STATES = stream("/s", 50, 99.991, 102.05, number)


def test_chunks_of_actions_are_stored_by_their_times(record):
    chunks = [
        (100.004 + k / 2, "/a", trajectory([((n + 1) / 10, 5 * k + n + 1) for n in range(5)]))
        for k in range(3)
    ]
    assert [b for _, b in record(STATES + chunks)["action"]][:15] == list(range(1, 16))


def test_a_plan_is_followed_from_its_stamp_as_a_line_or_a_cubic(record):
    line, cubic = trajectory([(0, 0), (1, 10)], 100), trajectory([(0, 0, 0, 0), (1, 1, 3, -3)], 101)
    rows = record([*STATES, (100.004, "/a", line), (101.004, "/a", cubic)])
    shares = np.arange(1, 11) / 10
    assert [b for _, b in rows["action"]] == pytest.approx([*10 * shares, *shares**3])


def test_a_plan_waits_for_its_stamp_and_ends_when_it_is_cancelled(record):
    plans = [
        (100.004, trajectory([(0, 0), (2, 20)], 100)),
        (100.5, trajectory([(0, 50), (9, 50)], 101)),
        (101.504, trajectory([])),
    ]
    rows = record(
        STATES + [(t, "/a", plan) for t, plan in plans],
        action={"topic": "/a", "when_silent": "hold"},
    )
    assert [b for _, b in rows["action"]] == pytest.approx([*range(1, 11), *[50] * 5])


def test_a_jog_of_an_unlisted_joint_and_depth_without_a_unit_are_refused():
    jog = build("control_msgs/JointJog", TYPES, joint_names="b", velocities=[1])
    with pytest.raises(UnusableError, match=r"it moves \['b'\]"):
        extract(jog, joints=["a", "B"])
    depth = Extractor("it", Signal(topic="/t"))
    depth([Message("/t", 0, raw_image(np.ones((8, 8), np.float32), "32FC1"))])
    with pytest.raises(UnusableError, match="does not say its unit"):
        depth([Message("/t", 0, raw_image(np.ones((8, 8), np.uint16), "mono16"))])


@pytest.mark.parametrize("delta", [False, True])
def test_the_action_may_be_the_next_state(record, delta):
    states = stream("/s", 50, 99.991, 102.01, lambda t: vector(t - 100, (t - 100) ** 2))
    rows = record(states, action={"next": "s", "delta": delta})
    assert len(rows["action"]) == 19
    assert rows["action"] == pytest.approx(np.array(rows["next_s"]) - delta * np.array(rows["s"]))
