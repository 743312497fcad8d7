"""The vector workload against every peer."""

from functools import partial

from benchmarks import peers
from benchmarks.learners import beside_a_writer
from benchmarks.timing import compare, heading
from benchmarks.workloads import VECTOR
from replay_buffer_ros import ReplayBuffer, Sampler


def run(directory):
    heading("Operation", "Ours", "Others (their time ÷ ours)")
    VECTOR.fill(directory / "ours").close()
    stores = {
        "cpprb": peers.cpprb_buffer(VECTOR),
        "SB3": peers.sb3_buffer(VECTOR),
        "Tianshou": peers.tianshou_buffer(VECTOR),
        "TorchRL": peers.torchrl_buffer(VECTOR, directory / "torchrl"),
    }
    samplers = {name: store.sample for name, store in stores.items()}
    samplers["np.take"] = peers.bare_take(VECTOR)
    with beside_a_writer(directory / "ours") as buffer:
        samplers |= {"ours": Sampler(buffer).sample, "zarr": peers.plain_zarr(buffer)}
        compare("Uniform, batch 256", {n: partial(f, 256) for n, f in samplers.items()})
    with ReplayBuffer.open(directory / "ours", "a") as buffer:
        add_one(buffer, stores)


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
