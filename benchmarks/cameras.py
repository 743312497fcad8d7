"""Real VGA frames: their size on disk, and batches of them against LeRobot's loaders.

CAMERA_FRAMES names a directory of consecutive *.jpg frames and 16-bit *.png depth images.
LEROBOT_PYTHON names a Python that has lerobot and lerobot-lancedb 0.2.
"""

import os
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import Remote, compare, duration, heading, row, seconds
from replay_buffer_ros import Camera, ReplayBuffer, Sampler
from replay_buffer_ros.files import tree_bytes

BATCH, SIDE = 32, 128
PEER = Path(__file__).with_name("lerobot_peer.py")


def record(path, camera, images):
    """Return the buffer, and the seconds that a step took."""
    action = np.zeros(8, np.float32)
    with ReplayBuffer.create(
        path, {"cam": camera}, ("float32", (8,)), capacity=len(images)
    ) as buffer:
        buffer.start_episode({"cam": images[0]})
        taken = seconds(lambda: [buffer.add(action, 0.0, {"cam": each}) for each in images[1:]])
    return ReplayBuffer.open(path), taken / (len(images) - 1)


def sizes(directory, frames):
    sent = [file.read_bytes() for file in sorted(frames.glob("*.jpg"))]
    colour, depth = (
        [np.asarray(Image.open(file)) for file in sorted(frames.glob(pattern))]
        for pattern in ("*.jpg", "*.png")
    )
    heading("Frames", "On disk, each", "Against what came", "`add`")
    for number, (what, camera, images) in enumerate(
        [
            ("JPEG, kept as sent", Camera((480, 640, 3), "jpeg"), sent),
            ("Colour as `jpeg`", Camera((480, 640, 3), "jpeg"), colour),
            ("Colour as `lossless`", Camera((480, 640, 3)), colour),
            ("Depth as `lossless`", Camera((480, 640), dtype="uint16"), depth),
        ]
    ):
        buffer, step = record(directory / str(number), camera, images)
        size, given = tree_bytes(buffer.path), sum(memoryview(each).nbytes for each in images)
        row(what, f"{size / len(images) / 1e3:.0f} kB", f"{size / given:.3f}×", duration(step))
    small = [np.asarray(Image.fromarray(each).resize((SIDE, SIDE))) for each in colour]
    return ReplayBuffer.open(directory / "0"), record(
        directory / "raw", ("uint8", (SIDE, SIDE, 3)), small
    )[0]


def peers(stack, directory, side):
    if not (python := os.environ.get("LEROBOT_PYTHON")):
        return {}
    return {
        f"{name} with {workers} workers": stack.enter_context(
            Remote([python, PEER, directory, layout, str(side), str(workers), str(BATCH)])
        )
        for name, layout in (("LeRobot's video", "video"), ("lerobot-lancedb's JPEG", "lance"))
        for workers in (0, 2)
    }


def run(directory):
    if not (frames := os.environ.get("CAMERA_FRAMES")):
        print("Not run: set CAMERA_FRAMES.")
        return
    encoded, raw = sizes(directory, Path(frames))
    if python := os.environ.get("LEROBOT_PYTHON"):
        subprocess.run([python, PEER, "build", frames, directory], check=True, capture_output=True)
    print()
    heading(f"Batch of {BATCH}", "Ours", "Others (their time ÷ ours)")
    with ExitStack() as stack:
        ours = {"ours": partial(Sampler(encoded, cache_bytes=0).sample, BATCH)}
        compare("640×480, no cache", ours | peers(stack, directory, 0), rounds=3)
    resize = {"cam": (SIDE, SIDE)}
    (warm := Sampler(encoded, resize=resize)).sample(20 * len(encoded))
    with ExitStack() as stack:
        ours = {
            "ours": partial(warm.sample, BATCH),
            "our raw columns": partial(Sampler(raw).sample, BATCH),
            "no cache": partial(Sampler(encoded, resize=resize, cache_bytes=0).sample, BATCH),
        }
        compare(f"{SIDE}×{SIDE}, warm cache", ours | peers(stack, directory, SIDE), rounds=3)
    larger = {
        "ours": partial(warm.sample, 256),
        "our raw columns": partial(Sampler(raw).sample, 256),
    }
    compare("The same, batch of 256", larger)
    compare("Still encoded", {"ours": partial(Sampler(encoded, encoded=True).sample, BATCH)})
