"""How a camera's messages are stored."""

import io

import numpy as np
import pytest
from PIL import Image

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import InvalidInputError

from support.buffers import stored
from support.messages import Bench, compressed_image, number, raw_image


def picture(n):
    return np.full((16, 24, 3), (10 * n, 100, 250), np.uint8)


def sent(n, described="jpeg"):
    return compressed_image(picture(n), "JPEG", described)


def record(path, images, more=None, **keys):
    config = {
        "step": {"rate": None},
        "observation": {"cam": {"topic": "cam", **keys}},
        "action": "action",
    } | (more or {})
    bench = Bench(path, config)
    try:
        for n, image in enumerate(images):
            bench.play([(n, "cam", image), (n + 0.5, "action", number(n))])
        bench.rows()
    finally:
        bench.recorder.destination.close()
    return bench, ReplayBuffer.open(path)


def store_of(buffer):
    return getattr(buffer.schema.observation["cam"], "store", "raw")


@pytest.mark.parametrize("keys", [{}, {"store": "jpeg", "resize": [16, 24]}])
def test_a_jpeg_is_kept_as_it_was_sent(path, keys):
    messages = [sent(n, "rgb8; jpeg compressed bgr8") for n in range(4)]
    batch = Sampler(record(path, messages, **keys)[1], encoded=True).sample(20)
    expected = [messages[int(n)].data.tobytes() for n in batch["action"].ravel()]
    assert batch["observation.cam"].tolist() == expected


@pytest.mark.parametrize(
    ("make", "keys", "store"),
    [
        (sent, {"resize": [8, 12]}, "raw"),
        (sent, {"store": "raw"}, "raw"),
        (sent, {"store": "lossless", "crop": [0, 0, 8, 8]}, "lossless"),
        (
            lambda n: compressed_image(picture(n)[..., ::-1], "JPEG", "rgb8; jpeg compressed rgb8"),
            {},
            "raw",
        ),
        (lambda n: compressed_image(picture(n), "PNG", "png"), {}, "raw"),
        (lambda n: raw_image(picture(n), "rgb8"), {}, "raw"),
        (lambda n: raw_image(picture(n)[..., ::-1], "bgr8"), {"store": "jpeg"}, "jpeg"),
    ],
)
def test_nothing_is_made_lossy_unless_the_config_says_so(path, make, keys, store):
    _, buffer = record(path, [make(n) for n in range(4)], **keys)
    assert store_of(buffer) == store
    assert (
        np.abs(
            stored(buffer)["cam"][:, 2, 2] - np.array([picture(n)[0, 0] for n in range(3)], int)
        ).max()
        < 4
    )


def test_depth_is_exact(path):
    images = np.random.default_rng(0).integers(1 << 16, size=(3, 9, 9), dtype=np.uint16)
    _, buffer = record(path, [raw_image(each, "16UC1") for each in images], store="lossless")
    assert (store_of(buffer), stored(buffer)["next_cam"].tolist()) == (
        "lossless",
        images[1:].tolist(),
    )


@pytest.mark.parametrize("at", [0, 3])
def test_a_broken_frame_costs_only_the_steps_that_it_is_in(path, at):
    messages = [sent(n) for n in range(8)]
    messages[at].data = messages[at].data[:-9]
    bench, buffer = record(path, messages)
    assert stored(buffer)["action"].ravel().tolist() == [
        n for n in range(7) if n not in (at - 1, at)
    ]
    assert "cam: the image cannot be decoded" in bench.warnings[0]


def test_a_png_among_jpegs_is_not_made_lossy(path):
    messages = [
        sent(0),
        sent(1),
        sent(2),
        compressed_image(picture(3), "PNG", "png"),
        sent(4),
        sent(5),
    ]
    bench, buffer = record(path, messages)
    assert stored(buffer)["action"].ravel().tolist() == [0, 1, 4]
    assert "add `store: jpeg`" in bench.warnings[0]


def test_a_buffer_of_raw_frames_goes_on_with_them(path):
    record(path, [compressed_image(picture(n), "PNG", "png") for n in range(2)])
    _, buffer = record(path, [sent(5), sent(6)])
    assert store_of(buffer) == "raw"
    assert (stored(buffer)["next_cam"][1] == Image.open(io.BytesIO(sent(6).data))).all()
    with pytest.raises(InvalidInputError, match="store raw in the buffer, but jpeg in the config"):
        record(path, [], store="jpeg")


def test_a_computed_reward_sees_the_stored_pixels(path):
    images = np.random.default_rng(0).integers(256, size=(3, 16, 16, 3), dtype=np.uint8)
    reward = {"reward": {"expression": "sum(next.cam)"}}
    rows = stored(record(path, [raw_image(i, "rgb8") for i in images], reward, store="jpeg")[1])
    assert rows["reward"].tolist() == rows["next_cam"].sum((1, 2, 3)).tolist()
