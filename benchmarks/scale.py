"""Large buffers: many incidents, ten times the usual capacity, snapshots and a cold cache."""

import os
import statistics
import subprocess
import sys
from ctypes import CDLL, c_size_t, c_void_p
from mmap import MADV_DONTNEED

import numpy as np

from benchmarks.timing import duration, heading, medians, private_bytes, row, seconds
from benchmarks.wide import drawing
from benchmarks.workloads import PIXELS, VECTOR, Workload
from replay_buffer_ros import ReplayBuffer, Sampler

LIBC = CDLL(None)


def drop_from_cache(path):
    for file in (each for each in path.rglob("*") if each.is_file()):
        with file.open("rb") as content:
            os.posix_fadvise(content.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def command(*arguments):
    return lambda: subprocess.run(
        [sys.executable, "-m", "replay_buffer_ros", *arguments],
        stdout=subprocess.DEVNULL,
        check=True,
    )


def check_every_row(sampler):
    """A process checks each row's checksum when it first uses it."""
    for _ in range(1500):
        sampler.sample(256)


def measure(path):
    buffer = ReplayBuffer.open(path)
    info = buffer.info()
    figures = {"Size": f"{info['bytes'] / 1e9:.2f} GB"}
    figures["Open"] = duration(seconds(lambda: len(ReplayBuffer.open(path))))
    figures["Snapshot"] = duration(seconds(lambda: buffer.snapshot("v1")))
    figures["Bytes it adds"] = f"{(buffer.info()['bytes'] - info['bytes']) / 1e6:.0f} MB"
    figures["Open it"] = duration(seconds(lambda: len(ReplayBuffer.open(path, snapshot="v1"))))
    buffer.delete_snapshot("v1")
    figures["`verify`"] = duration(seconds(buffer.verify))
    figures["The first 1,500 batches"] = duration(seconds(lambda: check_every_row(Sampler(buffer))))
    before = private_bytes()
    prioritised = drawing(buffer, 256, prioritized=True)
    figures["First prioritised batch"] = duration(seconds(prioritised))
    figures["Its private memory"] = f"{(private_bytes() - before) / 1e6:.0f} MB"
    calls = {
        "Batch 256": drawing(buffer, 256),
        "Batch 256, half rare": drawing(buffer, 256, rare_fraction=0.5),
        "Prioritised round": prioritised,
        "`info`": command("info", path),
        "`--help`": command("--help"),
    }
    return figures | {name: duration(time) for name, time in medians(calls, 5).items()}


def measure_cold(path):
    drop_from_cache(path)
    sampler = Sampler(ReplayBuffer.open(path))
    first = seconds(lambda: sampler.sample(256))
    return {
        "Cold cache: first batch": duration(first),
        "Cold cache: the next 100": duration(
            seconds(lambda: [sampler.sample(256)["id"] for _ in range(100)])
        ),
    }


def measure_uncached(path):
    """As if the buffer were far larger than memory: each batch finds an empty cache.

    The last batches count, by when the sampler has noticed.
    """
    sampler, times = Sampler(buffer := ReplayBuffer.open(path)), []
    check_every_row(sampler)
    placement = buffer.view().placement
    for _ in range(100):
        for column in (*placement.ring.values(), *placement.rare.values()):
            for chunk in column.chunks.values() if column.field.shape else ():
                LIBC.madvise(c_void_p(chunk.ctypes.data), c_size_t(chunk.nbytes), MADV_DONTNEED)
        drop_from_cache(path)
        times.append(seconds(lambda: sampler.sample(256)))
    return {"Batch 256, no vector or image cached": duration(statistics.median(times[-9:]))}


def run(directory):
    often = {"collision": np.arange(1000) % 40 == 25}
    cases = {
        "100,000 incidents": lambda path: Workload({"state": ("float32", (16,))}, 4_000_000).fill(
            path, often, capacity=1_000_000
        ),
        "15 million vectors": Workload(VECTOR.observation, 15_000_000).fill,
        "100,000 images": PIXELS.fill,
    }
    results = []
    for number, fill in enumerate(cases.values()):
        fill(path := directory / str(number)).close()
        drawing(ReplayBuffer.open(path), 1, prioritized=True)()  # loads the kernels
        results.append(measure(path) | measure_cold(path) | measure_uncached(path))
    heading("", *cases)
    for name in results[0]:
        row(name, *(result[name] for result in results))
