"""The pixel workload in one process, against every peer."""

from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.timing import compare, heading, row
from benchmarks.workloads import PIXELS
from replay_buffer_ros import Sampler
from replay_buffer_ros.files import tree_bytes

PAD = 4


def pad_and_crop(images, random):
    padded = np.pad(images, ((0, 0), (PAD, PAD), (PAD, PAD), (0, 0)), mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:3], (1, 2))
    top, left = random.integers(2 * PAD + 1, size=(2, len(images)))
    return windows.transpose(0, 1, 2, 4, 5, 3)[np.arange(len(images)), top, left]


def run(directory):
    heading("Operation", "Ours", "Others (their time ÷ ours)")
    with PIXELS.fill(directory / "ours") as buffer:
        samplers = {
            "ours": Sampler(buffer).sample,
            "cpprb": peers.cpprb_buffer(PIXELS).sample,
            "SB3": peers.sb3_buffer(PIXELS).sample,
            "Tianshou": peers.tianshou_buffer(PIXELS).sample,
            "TorchRL": peers.torchrl_buffer(PIXELS, directory / "torchrl").sample,
            "np.take": peers.bare_take(PIXELS),
        }
        compare("Uniform", {name: partial(sample, 256) for name, sample in samplers.items()})
        random = np.random.default_rng(0)

        def shifted_by_numpy():
            batch = samplers["cpprb"](256)
            return [pad_and_crop(batch[key], random) for key in ("image", "next_image")]

        shifted = partial(Sampler(buffer, random_shift=PAD).sample, 256)
        compare(
            "Random shift of both frames", {"ours": shifted, "cpprb and NumPy": shifted_by_numpy}
        )
        ours, theirs = tree_bytes(buffer.path), tree_bytes(directory / "torchrl")
        row(
            "Disk",
            f"{ours / 1e9:.2f} GB",
            f"TorchRL {theirs / 1e9:.2f} GB (ours is {ours / theirs:.2f}×)",
        )
