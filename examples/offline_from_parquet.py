"""Fitted Q iteration on a gridworld's Parquet export, with only NumPy and pyarrow.

$ replay-buffer demo --world ward --steps 3000 --rate 0 --path ward.zarr
$ replay-buffer export ward.zarr --out ward.parquet
$ python examples/offline_from_parquet.py ward.parquet
"""

import argparse

import numpy as np
import pyarrow.parquet as pq

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("parquet")
parser.add_argument("--gamma", type=float, default=0.95)
parser.add_argument("--sweeps", type=int, default=300)
arguments = parser.parse_args()

table = pq.read_table(arguments.parquet)


def column(name):
    return np.array(table[name].to_pylist())


state = column("observation.state").astype(int)  # [row, column]
next_state = column("next_observation.state").astype(int)
action = column("action").astype(int).ravel()
reward = column("reward")
# Only termination ends the future. A truncated episode would have gone on.
discount = arguments.gamma * ~column("terminated")
# Collisions are kept for ever and other steps are not; these weights undo that bias.
weight = column("inclusion_weight")

shape = (*np.maximum(state, next_state).max(axis=0) + 1, 4)
entry = np.ravel_multi_index((*state.T, action), shape)


def sum_by_entry(values):
    return np.bincount(entry, values, np.prod(shape)).reshape(shape)


visits = sum_by_entry(weight)
tried = visits > 0
known = tried.any(axis=2)
value = np.zeros(shape[:2])
for _ in range(arguments.sweeps):
    target = reward + discount * value[tuple(next_state.T)]
    # Offline, nothing can correct a guess, so an action that was never tried is never chosen.
    q = np.divide(sum_by_entry(weight * target), visits, np.full(shape, -np.inf), where=tried)
    value = np.where(known, q.max(axis=2), 0)

start = state[column("step") == 1][0]
print(f"From {len(table):,} steps, the start is worth {value[tuple(start)]:.2f}. The policy:")
for row in np.where(known, np.array(list("^>v<"))[q.argmax(axis=2)], "."):
    print(*row)
