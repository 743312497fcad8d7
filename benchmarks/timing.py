"""Time calls in interleaved rounds, so that a busy moment hits every contender alike."""

import statistics
import subprocess
import time
from pathlib import Path

ROUNDS = 9
ROUND_S = 0.15


class Remote(subprocess.Popen):
    """A contender in another process, which answers a duration with its seconds per call."""

    def __init__(self, command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        super().__init__(command, text=True, **pipes, **options)

    def measure(self, duration):
        print(duration, file=self.stdin, flush=True)
        return float(self.stdout.readline())


def _seconds_per_call(function, duration):
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < duration or not calls:
        function()
        calls += 1
    return elapsed / calls


def medians(contenders, rounds=ROUNDS):
    """Return each contender's median seconds per call. One may be a self-timing `Remote`."""

    def measure(contender, duration):
        if hasattr(contender, "measure"):
            return contender.measure(duration)
        return _seconds_per_call(contender, duration)

    for contender in contenders.values():
        measure(contender, 0)  # compiles
        measure(contender, 3 * ROUND_S)
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            times[name].append(measure(contender, ROUND_S))
    return {name: statistics.median(each) for name, each in times.items()}


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def private_bytes(process="self"):
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


def duration(value):
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if value * scale < 999.5:
            return f"{value * scale:.3g} {unit}"
    return f"{value:.3g} s"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def compare(operation, contenders, rounds=ROUNDS):
    """Print our time, then each other contender's with its ratio to ours."""
    times = medians(contenders, rounds)
    ours = times.pop("ours")
    others = sorted(times.items(), key=lambda each: each[1])
    row(
        operation,
        duration(ours),
        ", ".join(f"{n} {duration(t)} ({t / ours:.2f}×)" for n, t in others),
    )
