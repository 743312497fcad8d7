"""How long a learner on a GPU waits for batches of two 128x128 cameras, against peers."""

import time

import numpy as np
import torch

from benchmarks.timing import duration, heading, row
from replay_buffer_ros import Camera, ReplayBuffer, Sampler
from replay_buffer_ros.adapters import tensor_batches

STEPS, BATCH, UPDATES, UPDATE_S = 20_000, 256, 300, 0.010
SHAPE, CAMERAS = (128, 128, 3), ("wrist", "front")


def ours(directory, frames, camera):
    spec = dict.fromkeys(CAMERAS, camera)
    with ReplayBuffer.create(directory, spec, ("float32", (8,)), capacity=STEPS) as buffer:
        buffer.add_episode(dict.fromkeys(CAMERAS, frames), np.zeros((STEPS, 8)), np.zeros(STEPS))
    sampler = Sampler(ReplayBuffer.open(directory))
    for _ in range(6 * STEPS // BATCH):  # the first use of each row is slower
        sampler.sample(BATCH)
    return tensor_batches(sampler, BATCH, "cuda")


def columns(frames):
    sides = {"": frames[:-1], "next_": frames[1:]}
    images = {side + name: each for side, each in sides.items() for name in CAMERAS}
    return images | {"action": np.zeros((STEPS, 8), np.float32)}


def cpprb_batches(frames):
    import cpprb

    given = columns(frames)
    buffer = cpprb.ReplayBuffer(
        STEPS, {k: {"shape": v.shape[1:], "dtype": v.dtype} for k, v in given.items()}
    )
    buffer.add(**given)
    while True:
        yield {
            key: torch.as_tensor(each, device="cuda") for key, each in buffer.sample(BATCH).items()
        }


def torchrl_batches(frames):
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

    storage = LazyTensorStorage(STEPS)
    buffer = TensorDictReplayBuffer(storage=storage, batch_size=BATCH, pin_memory=True, prefetch=2)
    buffer.extend(TensorDict({k: torch.from_numpy(v) for k, v in columns(frames).items()}, [STEPS]))
    while True:
        yield buffer.sample().to("cuda", non_blocking=True)


def turn_time(batches, update):
    """The seconds of one turn of a learner's loop."""
    for number in range(UPDATES + 20):
        if number == 20:
            start = time.perf_counter()
        update(next(batches))
    return (time.perf_counter() - start) / UPDATES


def run(directory):
    if not torch.cuda.is_available():
        print("Not run: there is no GPU.")
        return
    ramp = np.add.outer(np.arange(128), np.arange(128)).astype(np.uint8)[..., None].repeat(3, 2)
    frames = ramp + np.arange(STEPS + 1).astype(np.uint8)[:, None, None, None]
    weights, rounds = torch.randn(2048, 2048, device="cuda"), 100

    def update(_):
        for _ in range(rounds):
            result = weights @ weights
        result.sum().item()  # as reading the loss does

    for _ in range(2):
        rounds = round(rounds * UPDATE_S / turn_time(iter(int, 1), update))
    alone = turn_time(iter(int, 1), update)
    print(f"{torch.cuda.get_device_name()}; an update alone takes {duration(alone)}\n")
    heading("Source", "A turn", "Waiting")
    for name, batches in {
        "`tensor_batches`, raw": lambda: ours(directory / "raw", frames, ("uint8", SHAPE)),
        "`tensor_batches`, JPEG": lambda: ours(directory / "jpeg", frames, Camera(SHAPE, "jpeg")),
        "TorchRL, pinned and prefetching": lambda: torchrl_batches(frames),
        "cpprb": lambda: cpprb_batches(frames),
    }.items():
        turn = turn_time(source := batches(), update)
        source.close()
        row(name, duration(turn), f"{1 - alone / turn:.1%}")
