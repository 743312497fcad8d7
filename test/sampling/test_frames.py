"""Batches of encoded frames equal those of raw columns that hold the same pixels."""

import numpy as np
import pytest
from PIL import Image

from replay_buffer_ros import Camera, ReplayBuffer, Sampler
from replay_buffer_ros.errors import DamagedBufferError, InvalidInputError

from support.buffers import add_steps, assert_frames, depth, photo

SCALAR = ("int64", ())


@pytest.fixture
def both(make, tmp_path):
    """The same steps with encoded frames and with raw ones."""
    settings = {"capacity": 30, "rare": {"before": 3, "after": 1}, "chunk_rows": 4}
    spec = {"x": SCALAR, "photo": ("uint8", (16, 24, 3)), "depth": ("uint16", (8, 12))}
    encoded = make(cameras=True, **settings)
    with ReplayBuffer.create(tmp_path / "raw", spec, SCALAR, **settings) as raw:
        for start in range(0, 500, 100):
            add_steps(encoded, start, start + 12, {start + 6: "bump"})
            states = np.arange(start, start + 13)
            frames = {"photo": [photo(n)[1] for n in states], "depth": [*map(depth, states)]}
            events = {"bump": states[1:] == start + 6}
            raw.add_episode({"x": states, **frames}, 2 * states[1:], states[1:], events=events)
        encoded.end_episode()
        encoded.flush()
        yield encoded, raw


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, values in theirs.items():
        assert (ours[key].dtype, ours[key].shape) == (values.dtype, values.shape), key
        assert (ours[key] == values).all(), key


def brightness(steps):
    return steps["next_observation.photo"].mean((1, 2, 3))


@pytest.mark.parametrize("cache_bytes", [None, 0, 30_000])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_step": 3, "frame_stack": 3, "random_shift": 2},
        {"sequence_length": 4, "frame_stack": 2, "padding": "edge", "random_crop": (6, 9)},
        {"episodes": True, "normalize": True},
        {"n_step": 2, "reward_fn": brightness, "random_shift": 1, "images": ["photo", "depth"]},
    ],
    ids=range(5),
)
def test_every_option_works_with_any_cache(both, options, cache_bytes):
    encoded, raw = both
    ours, theirs = (Sampler(each, seed=1, cache_bytes=cache_bytes, **options) for each in both)
    for size in (1, 3, 40, 2, 3, 3, 40):
        assert_same(ours.sample(size), theirs.sample(size))
    mixed, plain = (Sampler([first, raw], seed=2, **options) for first in (encoded, raw))
    assert_same(mixed.sample(20), plain.sample(20))


def test_resized_frames_are_pillows_and_the_same_with_or_without_the_cache(both):
    resize = {"photo": (15, 20), "depth": (4, 4)}
    cached, uncached, raw = (
        Sampler(buffer, seed=0, resize=resize, cache_bytes=size)
        for buffer, size in ((both[0], None), (both[0], 0), (both[1], None))
    )
    for _ in range(3):
        assert_same(batch := cached.sample(50), uncached.sample(50))
        assert (batch["observation.depth"] == raw.sample(50)["observation.depth"]).all()
    for at, state in enumerate(batch["observation.x"]):
        expected = Image.fromarray(photo(state)[1]).resize((20, 15), Image.Resampling.BOX)
        assert (batch["observation.photo"][at] == expected).all()
        assert (batch["observation.depth"][at] == depth(state)[1::2, 1::3]).all()


def test_each_frame_is_decoded_once_and_the_cache_keeps_to_its_size(make, monkeypatch):
    add_steps(buffer := make(cameras=True, capacity=100), 0, 60)
    decoded, decode = [], Camera.decode
    monkeypatch.setattr(Camera, "decode", lambda *all: decoded.append(1) or decode(*all))
    sampler, small = Sampler(buffer, seed=0), Sampler(buffer, seed=0, cache_bytes=20_000)
    for _ in range(50):
        sampler.sample(32)
    assert len(decoded) == 2 * 61
    for start in range(100, 1100, 100):
        add_steps(buffer, start, start + 60)
        for each in (sampler, small) * 10:
            assert_frames(each.sample(3), "next_observation.")
    blocks = small._engine.gatherer._frames._filler._cache._blocks.values()
    assert 10_000 < sum(block.nbytes for each in blocks for block in each) <= 20_000


def test_encoded_batches_hold_the_jpegs_and_decode_the_rest(both):
    batch = Sampler(both[0], encoded=True, frame_stack=3).sample(50)
    stacks = (batch[f"observation{key}"] for key in (".x", ".photo", ".depth", "_mask"))
    for state, data, pixels, real in zip(*(each.reshape(150, -1) for each in stacks), strict=True):
        assert data.item() == (photo(state.item())[0] if real else b"")
        assert (pixels == depth(state.item()).ravel() * real).all()


def test_observations_lets_buffers_be_mixed_that_share_only_those(both, make, tmp_path):
    add_steps(blind := make("blind"), 1000, 1005)
    with pytest.raises(InvalidInputError, match="differ: observation.photo"):
        Sampler([both[0], blind])
    batch = Sampler([both[0], blind], observations=["x"], shares=[1, 1]).sample(40)
    assert [key for key in batch if "observation" in key] == ["observation.x", "next_observation.x"]
    assert (batch["observation.x"] >= 1000).sum() == 20
    spec, white = {"photo": Camera((32, 32, 3))}, np.full((2, 32, 32, 3), 255, np.uint8)
    with ReplayBuffer.create(tmp_path / "large", spec, SCALAR, capacity=9) as large:
        large.add_episode({"photo": white}, [0], [-1])
        options = {"observations": "photo", "resize": {"photo": (8, 8)}, "shares": [1, 1]}
        batch = Sampler([both[0], large], **options).sample(40)
    assert ((batch["observation.photo"] == 255).all((1, 2, 3)) == (batch["reward"] == -1)).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resize": {"foto": (4, 4)}}, "did you mean 'photo'"),
        ({"resize": {"x": (4, 4)}}, "is no image"),
        ({"resize": (4, 4)}, "must map observations"),
        ({"resize": {"photo": 4}}, "must be a list"),
        ({"resize": {"photo": (4, 99_999)}}, "over the limit"),
        ({"observations": []}, "at least one"),
        ({"observations": ["y"]}, "unknown observation"),
        ({"encoded": True, "random_shift": 1}, "stays encoded"),
        ({"cache_bytes": -1}, "at least 0"),
    ],
)
def test_wrong_options_are_refused(make, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Sampler(make(cameras=True, capacity=9), **options)


def test_a_frame_that_cannot_be_decoded_is_named_and_leaves_nothing_in_the_cache(make, monkeypatch):
    add_steps(buffer := make(cameras=True, capacity=9), 0, 3)
    with monkeypatch.context() as patch:  # as another program might have written it
        patch.setattr(Camera, "encode", lambda *_: b"no image")
        add_steps(buffer, 10, 11)
    sampler = Sampler(buffer, seed=0)
    for _ in range(2):
        with pytest.raises(DamagedBufferError, match="with id [45] cannot be decoded"):
            sampler.sample(99)
    buffer.discard_episode()
    assert_frames(sampler.sample(99), "observation.")
