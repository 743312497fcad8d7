"""Deep Q-learning with prioritised replay from a running buffer node, in NumPy.

It learns a gridworld from steps that another policy took. Record some, serve them, and learn:

$ replay-buffer demo --world ward --steps 3000 --rate 0 --path ward.zarr
$ replay-buffer record --path ward.zarr --meaning "gridworld ward" --config config/sim.yaml
$ python examples/neural_on_service.py  # in another terminal
"""

import argparse
from itertools import islice

import numpy as np

from replay_buffer_ros import ReplayClient

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--server", default="replay_buffer", help="the buffer node")
parser.add_argument("--buffer", default="live", help="or a name from the config's `serve`")
parser.add_argument("--updates", type=int, default=2000)
parser.add_argument("--gamma", type=float, default=0.95)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

BATCH_SIZE, HIDDEN, LEARNING_RATE, TARGET_PERIOD = 256, 64, 0.01, 40
SIDE = 8  # the longest side of a world

random = np.random.default_rng(arguments.seed)
network = [random.normal(0, 0.5, (2 * SIDE, HIDDEN)), random.normal(0, 0.1, (HIDDEN, 4))]
moments = [np.zeros((2, *layer.shape)) for layer in network]


def forward(layers, state):
    """From [row, column] to the one-hot inputs, the hidden units and the four action values."""
    inputs = np.eye(SIDE)[state.astype(int)].reshape(-1, 2 * SIDE)
    hidden = np.maximum(inputs @ layers[0], 0)
    return inputs, hidden, hidden @ layers[1]


def adam(gradients, update):
    rate = LEARNING_RATE * (1 - update / arguments.updates)
    for layer, gradient, (mean, square) in zip(network, gradients, moments, strict=True):
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient**2 - square)
        layer -= rate * mean / (np.sqrt(square) + 1e-8)


with ReplayClient(
    server=arguments.server,
    buffers=[arguments.buffer],
    name="neural",
    prioritized=True,
    beta_batches=arguments.updates // 2,  # from then on, the weights undo the priorities in full
    min_size=2000,
    gamma=arguments.gamma,
    seed=arguments.seed,
) as client:
    # The next batches are fetched while this one is learnt from.
    batches = client.batches(BATCH_SIZE, per_call=4)
    for update, batch in enumerate(islice(batches, arguments.updates)):
        if update % TARGET_PERIOD == 0:
            frozen = [layer.copy() for layer in network]
        _, _, next_q = forward(frozen, batch["next_observation.state"])
        # `discount` is gamma, and 0 after termination.
        target = batch["reward"] + batch["discount"] * next_q.max(axis=1)

        inputs, hidden, q = forward(network, batch["observation.state"])
        taken = np.eye(4)[batch["action"].astype(int).ravel()]
        error = (q * taken).sum(axis=1) - target
        client.update_priorities(batch["id"], np.abs(error) + 0.1)

        d_q = taken * (batch["weight"] * error)[:, None] / batch["weight"].sum()
        d_hidden = d_q @ network[1].T * (hidden > 0)
        adam([inputs.T @ d_hidden, hidden.T @ d_q], update)
    batches.close()
    shape = client.statistics()["observation.state"]["max"].astype(int) + 1

_, _, q = forward(network, np.array(list(np.ndindex(*shape))))
print(f"After {arguments.updates:,} updates, the policy:")
for row in np.array(list("^>v<"))[q.argmax(axis=1)].reshape(shape):
    print(*row)
