"""The adapters, against what their users would otherwise call."""

from functools import partial

import gymnasium
from torch.utils.data import DataLoader

from benchmarks import peers
from benchmarks.timing import compare, heading
from benchmarks.workloads import PIXELS, VECTOR, Workload
from replay_buffer_ros import Sampler
from replay_buffer_ros.adapters import DiskReplayBuffer, RecordToBuffer, ReplayDataset


def run(directory):
    heading("Operation", "Ours", "Others (their time ÷ ours)")
    for name, full in (("vectors", VECTOR), ("pixels", PIXELS)):
        workload = Workload(full.observation, full.capacity // 10)
        data_loader(name, workload, directory / name)
        stable_baselines(name, workload, directory / f"sb3-{name}")
    with RecordToBuffer(gymnasium.make("CartPole-v1"), directory / "cartpole") as recorded:
        steps = {"ours": stepping(recorded), "unrecorded": stepping(gymnasium.make("CartPole-v1"))}
        compare("`RecordToBuffer`, a CartPole step", steps)


def data_loader(name, workload, path):
    with workload.fill(path) as buffer:
        for workers in (0, 2):
            loader = DataLoader(ReplayDataset(path, 256), batch_size=None, num_workers=workers)
            calls = {"ours": iter(loader).__next__, "Sampler": partial(Sampler(buffer).sample, 256)}
            compare(f"`DataLoader` with {workers} workers, {name}", calls)


def stable_baselines(name, workload, path):
    stores = {
        "ours": peers.sb3_buffer(workload, DiskReplayBuffer, path=path),
        "SB3": peers.sb3_buffer(workload),
    }
    samples = {owner: partial(store.sample, 256) for owner, store in stores.items()}
    compare(f"`DiskReplayBuffer.sample`, {name}", samples)
    columns = next(workload.transitions())
    # Going from a state to itself continues the episode, however often it is added.
    columns |= {f"next_{key}": columns[key] for key in workload.observation}
    step = peers.sb3_step(workload, columns, 0)
    adds = {owner: partial(store.add, *step) for owner, store in stores.items()}
    compare(f"`DiskReplayBuffer.add`, {name}", adds)
    stores["ours"].close()


def stepping(env):
    def step():
        if any(env.step(0)[2:4]):
            env.reset()

    env.reset(seed=0)
    return step
