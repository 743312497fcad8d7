"""Encoded frames, checked against Pillow's decoding and the pixels that went in."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from replay_buffer_ros import Camera, ReplayBuffer, Sampler
from replay_buffer_ros.errors import DamagedBufferError, InvalidInputError
from replay_buffer_ros.files import tree_bytes
from replay_buffer_ros.store import repair

from support.buffers import add_steps, photo, protected_states, states, stored
from support.disks import on_a_small_disk

SCALAR = ("float32", ())
RARE = {"before": 2, "after": 1}


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def noise(seed, shape=(48, 64, 3)):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def record(path, camera, images, **settings):
    with ReplayBuffer.create(path, {"cam": camera}, SCALAR, **settings) as buffer:
        buffer.start_episode({"cam": images[0]})
        for number, image in enumerate(images[1:], 1):
            buffer.add(0, float(number), {"cam": image})
    return ReplayBuffer.open(path)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("uint16", (9, 7)), ("float32", (9, 7)), ("uint8", (9, 7, 4)), ("bool", (2, 3))],
)
def test_lossless_frames_come_back_bit_for_bit(path, dtype, shape):
    size = np.dtype(dtype).itemsize * np.prod(shape)
    images = [
        (noise(n, size) % (2 if dtype == "bool" else 255)).view(dtype).reshape(shape)
        for n in range(4)
    ]
    rows = stored(record(path, Camera(shape, "lossless", dtype), images))
    assert rows["next_cam"].tobytes() == np.array(images[1:]).tobytes()


@pytest.mark.parametrize("shape", [(48, 64, 3), (48, 64), (48, 64, 1)])
def test_pixels_become_a_jpeg_close_to_them(path, shape):
    smooth = np.resize(
        np.add.outer(np.arange(48), np.arange(64)).astype(np.uint8)[..., None], (48, 64, 1)
    )
    image = (smooth + np.array([0, 40, 90], np.uint8)[: np.prod(shape[2:], dtype=int)]).reshape(
        shape
    )
    sampler = Sampler(record(path, Camera(shape, "jpeg"), [image, image]))
    assert np.abs(sampler.sample(1)["observation.cam"][0].astype(int) - image).max() < 6


def test_jpegs_are_kept_as_sent_and_a_repeated_one_once(path):
    sent = [jpeg(noise(n), progressive=n % 2, subsampling=n % 3) for n in range(200)]
    sent[3] = sent[3][:-2] + b"padding from a USB camera" + sent[3][-2:]
    twice = [each for each in sent for _ in range(2)]
    buffer = record(path, Camera((48, 64, 3), "jpeg"), twice, capacity=400)
    batch = Sampler(buffer, encoded=True).sample(2000)
    assert batch["next_observation.cam"].tolist() == [twice[int(n)] for n in batch["reward"]]
    assert tree_bytes(path / "ring_frames") < 1.15 * sum(map(len, sent))
    assert (stored(buffer)["cam"][6] == np.asarray(Image.open(io.BytesIO(sent[3])))).all()


GOOD = jpeg(noise(0))


@pytest.mark.parametrize("store", ["jpeg", "lossless", "raw"])
@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (b"", "cannot be decoded"),
        (b"\x89PNG" + bytes(99), "cannot be decoded"),
        (GOOD[: len(GOOD) // 2], "cannot be decoded.*Premature end"),
        (GOOD[:900] + GOOD[1500:], "cannot be decoded"),
        (jpeg(noise(0, (64, 48, 3))), r"shape \(64, 48, 3\)"),
        (jpeg(noise(0, (48, 64))), r"shape \(48, 64\)"),
        (noise(0) / 255, "uint8 cannot store"),
    ],
    ids=range(7),
)
def test_a_bad_frame_is_refused_and_nothing_is_stored(path, store, image, cause):
    with ReplayBuffer.create(
        path, {"cam": Camera((48, 64, 3), store)}, SCALAR, capacity=9
    ) as buffer:
        buffer.start_episode({"cam": GOOD})
        with pytest.raises(InvalidInputError, match=f"'cam'.*{cause}"):
            buffer.add(0, 0.0, {"cam": image})
        with pytest.raises(InvalidInputError, match=f"image 1 of .*{cause}"):
            buffer.add_episode({"cam": [GOOD, image]}, [0], [0])
        buffer.add(0, 1.0, {"cam": GOOD})
        buffer.add_episode({"cam": [GOOD, GOOD]}, [0], [2])
        rows = stored(buffer)
        assert rows["reward"].tolist() == [1, 2]
        assert (rows["next_cam"] == np.asarray(Image.open(io.BytesIO(GOOD)))).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (((8, 8), "jpeg", "uint16"), "store it as lossless"),
        (((8, 8, 4), "jpeg"), "1 or 3 channels"),
        (((8,),), "a height and a width"),
        (((8, 8), "jpg"), "did you mean 'jpeg'"),
        (((8, 8), "jpeg", "uint8", 0), "quality"),
    ],
)
def test_an_impossible_camera_is_refused(arguments, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Camera(*arguments)


@pytest.mark.usefixtures("manual_commits")
@pytest.mark.parametrize("retention", ["fifo", "reservoir"])
def test_frames_follow_their_rows_and_leave_the_disk_with_them(make, path, retention):
    rare = RARE | {"capacity": 12}
    buffer = make(cameras=True, capacity=10, retention=retention, rare=rare, chunk_rows=8)
    sizes = []
    for start in range(0, 1200, 100):
        add_steps(buffer, start, start + 40, {start + 9: "bump"})
        buffer.flush()
        if not start:
            early, _ = states(buffer), buffer.snapshot("early")
        assert len(protected_states(buffer)) == min(4 + start // 25, 12)
        assert len(states(buffer)) >= 10
        sizes.append(tree_bytes(path / "ring_frames") + tree_bytes(path / "rare_frames"))
    assert max(sizes) < 110 * len(photo(99)[0])
    assert states(ReplayBuffer.open(path, snapshot="early")) == early
    assert buffer.verify() == []


def test_a_byte_budget_counts_the_frames_as_they_are(path):
    dark, busy, budget = np.zeros((48, 64, 3), np.uint8), noise(0), 3_000_000
    with ReplayBuffer.create(
        path, {"cam": Camera(busy.shape)}, SCALAR, max_bytes=budget, rare=RARE, chunk_rows=16
    ) as buffer:
        buffer.start_episode({"cam": dark})
        for number in range(1, 1500):
            image = (dark if number < 600 else busy) + np.uint8(number % 256)
            buffer.add(0, float(number), {"cam": image}, events=["bump"] * (number % 400 == 0))
            if number % 20 == 0:
                assert tree_bytes(path) <= budget
            assert number > 600 or len(buffer) == number
    rewards = stored(ReplayBuffer.open(path))["reward"]
    assert {400, 800, 1200, 1499} <= set(rewards)
    assert len(rewards) * busy.nbytes > budget / 2


def outgrow_the_estimate(disk):
    sent = [jpeg(noise(n, (120, 160, 3)), quality=100, subsampling=0) for n in range(2)]
    buffer = record(disk / "buffer", Camera((120, 160, 3), "jpeg"), sent * 500)
    assert stored(buffer)["reward"][-1] == 999
    assert len(buffer) > 100


def test_frames_far_larger_than_expected_do_not_fill_a_disk(tmp_path):
    assert "gets a capacity of" in on_a_small_disk(outgrow_the_estimate, tmp_path, "24m")


@pytest.mark.parametrize("region", ["ring_frames", "rare_frames"])
def test_a_damaged_frame_is_named_and_repair_saves_the_others(make, path, tmp_path, region):
    with make(cameras=True, capacity=10, rare=RARE, chunk_rows=4) as buffer:
        add_steps(buffer, 0, 40, {9: "bump"})
        before = states(buffer)
    hit = 35 if region == "ring_frames" else 7
    start = ReplayBuffer.open(path).view().read("frame_starts", np.array([hit]))[0, 1]
    number, offset = divmod(start + 9, (chunks := [*(path / region).glob("c.*")])[0].stat().st_size)
    content = np.memmap(chunks[0].with_name(f"c.{number}"), np.uint8)
    content[offset] ^= 1
    buffer = ReplayBuffer.open(path)
    with pytest.raises(DamagedBufferError, match=f"observation/depth with id {hit} in"):
        Sampler(buffer).sample(500)
    assert len(Sampler(buffer, observations=["x", "photo"]).sample(500)["id"]) == 500
    assert "1 rows fail" in buffer.verify()[0]
    assert repair(path, tmp_path / "new").lost
    repaired = ReplayBuffer.open(tmp_path / "new")
    assert states(repaired) == [each for each in before if each not in (hit, hit + 1)]
    assert repaired.verify() == []


@pytest.mark.usefixtures("manual_commits")
def test_a_copy_that_lacks_new_frames_opens_as_it_was_before_them(make, path, tmp_path):
    add_steps(buffer := make(cameras=True, capacity=99), 0, 5)
    buffer.commit()
    shutil.copytree(path / "ring_frames", tmp_path / "copy/ring_frames")
    add_steps(buffer, 10, 15)
    others = shutil.ignore_patterns("ring_frames")
    shutil.copytree(path, tmp_path / "copy", ignore=others, dirs_exist_ok=True)
    assert states(ReplayBuffer.open(tmp_path / "copy")) == [1, 2, 3, 4, 5]
    buffer.commit()
    shutil.copytree(path, tmp_path / "copy", ignore=others, dirs_exist_ok=True)
    with pytest.raises(DamagedBufferError, match="copied while it was recorded"):
        ReplayBuffer.open(tmp_path / "copy")
