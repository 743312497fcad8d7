"""Reverb, in the environment that its TensorFlow needs. It times itself when asked on stdin."""

import json
import subprocess
import sys
import time

import numpy as np
import reverb
import tensorflow as tf

CAPACITY = 20_000  # inserts are slow, and Reverb's time for a batch does not depend on its size


def serve():
    selectors = reverb.selectors.Uniform(), reverb.selectors.Fifo()
    server = reverb.Server(
        [reverb.Table("steps", *selectors, CAPACITY, reverb.rate_limiters.MinSize(1))]
    )
    print(server.port, flush=True)
    sys.stdin.read()


def fill(observation, address="localhost", *prefix):
    """`prefix` runs the learner on another host, from which the server is at `address`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], **pipes) as server:
        port = server.stdout.readline().strip()
        client = reverb.Client(f"localhost:{port}")
        random = np.random.default_rng(0)
        specs = [*observation.values(), *observation.values(), ("float32", (8,)), ("float32", ())]
        with client.trajectory_writer(1) as writer:
            for _ in range(CAPACITY):
                writer.append([(256 * random.random(shape)).astype(kind) for kind, shape in specs])
                writer.create_item("steps", 1.0, [column[-1] for column in writer.history])
        subprocess.run(
            [*prefix, sys.executable, __file__, "measure", json.dumps(specs), f"{address}:{port}"]
        )
        server.kill()


def measure(specs, address):
    dataset = reverb.TrajectoryDataset(
        address,
        "steps",
        dtypes=tuple(tf.as_dtype(kind) for kind, _ in specs),
        shapes=tuple(tf.TensorShape(shape) for _, shape in specs),
        max_in_flight_samples_per_worker=512,
    )
    batches = dataset.batch(256).as_numpy_iterator()
    for line in sys.stdin:
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < float(line) or not calls:
            next(batches)
            calls += 1
        print(elapsed / calls, flush=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        serve()
    elif sys.argv[1] == "measure":
        measure(json.loads(sys.argv[2]), sys.argv[3])
    else:
        fill(json.loads(sys.argv[1]), *sys.argv[2:])
