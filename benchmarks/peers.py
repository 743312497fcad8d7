"""Each peer, filled with a workload through its public API."""

import logging

import cpprb
import gymnasium
import numpy as np
import tianshou.data
import torch
import torchrl.data
import zarr
from stable_baselines3.common import buffers as sb3
from tensordict import TensorDict

torch.set_num_threads(1)
logging.getLogger("torchrl").setLevel(logging.WARNING)


def cpprb_buffer(workload, kind=cpprb.ReplayBuffer, **options):
    first = next(workload.transitions())
    spec = {name: {"shape": v.shape[1:] or 1, "dtype": v.dtype} for name, v in first.items()}
    spec["done"]["dtype"] = np.float32
    buffer = kind(workload.capacity, spec, **options)
    for columns in workload.transitions():
        buffer.add(**columns)
        buffer.on_episode_end()
    return buffer


def _observations(workload, columns, prefix=""):
    values = {name: columns[prefix + name] for name in workload.observation}
    return values if len(values) > 1 else values["state"]


def sb3_step(workload, columns, i):
    step = {name: values[i : i + 1] for name, values in columns.items()}
    seen = (_observations(workload, step), _observations(workload, step, "next_"))
    return (*seen, step["act"], step["rew"], step["done"], [{}])


def sb3_buffer(workload, kind=None, **options):
    def box(dtype, shape):
        return gymnasium.spaces.Box(0, 255, shape, np.dtype(dtype))

    spaces = {name: box(*spec) for name, spec in workload.observation.items()}
    space = gymnasium.spaces.Dict(spaces) if len(spaces) > 1 else spaces["state"]
    kind = kind or (sb3.DictReplayBuffer if len(spaces) > 1 else sb3.ReplayBuffer)
    buffer = kind(
        workload.capacity, space, box("float32", (workload.action_size,)), "cpu", **options
    )
    for columns in workload.transitions():
        for i in range(workload.episode_length):
            buffer.add(*sb3_step(workload, columns, i))
    return buffer


def tianshou_batch(workload, columns):
    return tianshou.data.Batch(
        obs=_observations(workload, columns),
        obs_next=_observations(workload, columns, "next_"),
        act=columns["act"],
        rew=columns["rew"],
        terminated=columns["done"],
        truncated=np.zeros_like(columns["done"]),
        done=columns["done"],
    )


def tianshou_buffer(workload, kind=tianshou.data.ReplayBuffer, **options):
    buffer = kind(workload.capacity, **options)
    for columns in workload.transitions():
        batch = tianshou_batch(workload, columns)
        episode = tianshou.data.ReplayBuffer.from_data(
            *(
                batch[key]
                for key in ("obs", "act", "rew", "terminated", "truncated", "done", "obs_next")
            )
        )
        buffer.update(episode)
    return buffer


def tensors(columns):
    values = {name: torch.from_numpy(np.ascontiguousarray(v)) for name, v in columns.items()}
    return TensorDict(values, batch_size=[len(columns["rew"])])


def torchrl_buffer(workload, directory):
    storage = torchrl.data.LazyMemmapStorage(workload.capacity, scratch_dir=directory)
    buffer = torchrl.data.TensorDictReplayBuffer(storage=storage)
    for columns in workload.transitions():
        buffer.extend(tensors(columns))
    return buffer


def plain_zarr(buffer):
    """Return a function that samples our own arrays through zarr-python."""
    root, random = zarr.open_group(buffer.path, mode="r"), np.random.default_rng(0)
    arrays = {name: root[f"ring/{name}"] for name in buffer.schema.values}

    def sample(size):
        rows = random.integers(1, len(buffer), size)
        following = [array.oindex[rows] for array in arrays.values()]
        return following + [a.oindex[rows - 1] for n, a in arrays.items() if n.startswith("obs")]

    return sample


def bare_take(workload):
    """Return a function that only copies rows out of NumPy arrays in memory."""
    parts, random = list(workload.transitions()), np.random.default_rng(0)
    columns = [np.concatenate([part[name] for part in parts]) for name in parts[0]]

    def sample(size):
        rows = random.integers(workload.capacity, size=size)
        return [np.take(column, rows, axis=0) for column in columns]

    return sample
