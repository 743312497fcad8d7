"""The vector workload in one process, against every peer."""

from functools import partial

import cpprb
import numpy as np
import tianshou.data
from stable_baselines3.common.buffers import NStepReplayBuffer

from benchmarks import peers
from benchmarks.timing import compare, heading
from benchmarks.workloads import VECTOR
from replay_buffer_ros import Sampler


def run(directory):
    heading("Operation", "Ours", "Others (their time ÷ ours)")
    with VECTOR.fill(directory / "ours") as buffer:
        stores = {
            "cpprb": peers.cpprb_buffer(VECTOR),
            "SB3": peers.sb3_buffer(VECTOR),
            "Tianshou": peers.tianshou_buffer(VECTOR),
            "TorchRL": peers.torchrl_buffer(VECTOR, directory / "torchrl"),
        }
        samplers = {name: store.sample for name, store in stores.items()}
        samplers |= {"np.take": peers.bare_take(VECTOR), "zarr": peers.plain_zarr(buffer)}
        samplers["ours"] = Sampler(buffer).sample
        for size in (256, 32):
            compare(f"Uniform, batch {size}", {n: partial(f, size) for n, f in samplers.items()})
        prioritised(buffer)
        three_steps(buffer)
        add_one(buffer, stores)


def prioritised(buffer):
    errors = np.random.default_rng(0).random(256)
    ours = Sampler(buffer, prioritized=True)
    by_cpprb = peers.cpprb_buffer(VECTOR, cpprb.PrioritizedReplayBuffer, alpha=0.6)
    by_tianshou = peers.tianshou_buffer(
        VECTOR, tianshou.data.PrioritizedReplayBuffer, alpha=0.6, beta=0.4
    )
    rounds = {
        "ours": lambda: ours.update_priorities(ours.sample(256)["id"], errors),
        "cpprb": lambda: by_cpprb.update_priorities(by_cpprb.sample(256, 0.4)["indexes"], errors),
        "Tianshou": lambda: by_tianshou.update_weight(by_tianshou.sample(256)[1], errors),
    }
    compare("Prioritised sample and update", rounds)


def three_steps(buffer):
    folded = {"size": 3, "gamma": 0.99, "rew": "rew", "next": "next_state"}
    stores = {
        "ours": Sampler(buffer, n_step=3),
        "cpprb": peers.cpprb_buffer(VECTOR, Nstep=folded),
        "SB3": peers.sb3_buffer(VECTOR, NStepReplayBuffer, n_steps=3),
    }
    compare("3-step", {name: partial(store.sample, 256) for name, store in stores.items()})


def add_one(buffer, stores):
    columns = next(VECTOR.transitions())
    step = {name: values[0] for name, values in columns.items()}
    buffer.start_episode({"state": step["state"]})
    adds = {
        "ours": partial(buffer.add, step["act"], 1.0, {"state": step["next_state"]}),
        "cpprb": partial(stores["cpprb"].add, **step),
        "SB3": partial(stores["SB3"].add, *peers.sb3_step(VECTOR, columns, 0)),
        "Tianshou": partial(stores["Tianshou"].add, peers.tianshou_batch(VECTOR, columns)[0]),
        "TorchRL": partial(stores["TorchRL"].add, peers.tensors(columns)[0]),
    }
    compare("Add one", adds)
