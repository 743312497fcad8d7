"""LeRobot's loaders, in the environment that they need. They time themselves when asked to."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot_lancedb import LeRobotLanceDataset, convert_to_lance
from PIL import Image
from torchvision.transforms import v2

CAMERA, FPS, NAME = "observation.images.cam", 30, "local/frames"


def build(frames, root):
    features = {
        CAMERA: {
            "dtype": "video",
            "shape": (480, 640, 3),
            "names": ["height", "width", "channels"],
        },
        "action": {"dtype": "float32", "shape": (8,), "names": None},
    }
    dataset = LeRobotDataset.create(NAME, FPS, features, root / "video", streaming_encoding=True,
                                    encoder_drop_on_full=False)  # fmt: skip
    for number, file in enumerate(sorted(frames.glob("*.jpg")), 1):
        pixels = np.asarray(Image.open(file))
        dataset.add_frame({CAMERA: pixels, "action": np.zeros(8, np.float32), "task": "look"})
        if number % 250 == 0:
            dataset.save_episode()
    dataset.finalize()
    convert_to_lance(NAME, root / "lance", src_root=root / "video", progress=False)


def loader(root, layout, side, workers, batch_size):
    options = {
        "delta_timestamps": {CAMERA: [0, 1 / FPS]},  # the observation and the next one
        "return_uint8": True,
        "image_transforms": v2.Resize((side, side)) if side else None,
    }
    if layout == "video":
        dataset = LeRobotDataset(NAME, root / "video", **options)
    else:
        dataset = LeRobotLanceDataset(root=root / "lance", **options)
    sampler = torch.utils.data.RandomSampler(dataset, True, 1 << 40)
    context = "spawn" if workers else None
    return iter(
        torch.utils.data.DataLoader(
            dataset,
            batch_size,
            sampler=sampler,
            num_workers=workers,
            multiprocessing_context=context,
        )
    )


def measure(root, layout, side, workers, batch_size):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    batches = loader(Path(root), layout, int(side), int(workers), int(batch_size))
    for _ in sys.stdin:
        for _ in range(2 * int(workers)):  # these were fetched while others were timed
            next(batches)
        start = time.perf_counter()
        for _ in range(6):
            next(batches)
        seconds = (time.perf_counter() - start) / 6
        time.sleep(2 * int(workers) * seconds)  # for the workers to come to rest
        print(seconds, file=answers, flush=True)


if __name__ == "__main__":
    build(*map(Path, sys.argv[2:])) if sys.argv[1] == "build" else measure(*sys.argv[1:])
