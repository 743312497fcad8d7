"""One batch from another process: our node, a bare rclpy reply of the same size, and Reverb."""

import array
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE

from benchmarks.timing import compare, duration, heading, medians, private_bytes, row
from benchmarks.workloads import PIXELS, VECTOR
from replay_buffer_ros import ReplayClient
from replay_buffer_ros.nodes.interfaces import Sample
from replay_buffer_ros.nodes.runtime import Runtime


@contextmanager
def process(*command, **options):
    with subprocess.Popen(command, text=True, stderr=subprocess.DEVNULL, **options) as child:
        try:
            yield child
        finally:
            child.terminate()


class Reverb:
    """Frozen between its rounds, or its streaming ahead would run in the others' time."""

    def __init__(self, child):
        self._child = child

    def measure(self, seconds):
        self.thaw()
        print(seconds, file=self._child.stdin, flush=True)
        result = float(self._child.stdout.readline())
        os.killpg(self._child.pid, signal.SIGSTOP)
        return result

    def thaw(self):
        os.killpg(self._child.pid, signal.SIGCONT)


def serve_bare_replies():
    """Reply with as many bytes as `batch_size` says, made beforehand."""
    replies = {}

    def reply(request, response):
        if (size := request.batch_size) not in replies:
            replies[size] = array.array("B", bytes(size))
        response.batch.data = replies[size]
        return response

    with Runtime("bare", start_parameter_services=False) as runtime:
        runtime.node.create_service(Sample, "bare", reply)
        runtime.executor.spin()


def run(directory):
    heading("Operation", "Ours", "Others (their time ÷ ours)")
    workloads = {"vector": VECTOR, "pixels": PIXELS}
    for name, workload in workloads.items():
        workload.fill(directory / name).close()
    (config := directory / "config.yaml").write_text("serve: {vector: vector, pixels: pixels}")
    node = ["-m", "replay_buffer_ros", "record", "--config", config, "--path", directory / "live"]
    with (
        process(sys.executable, *node) as recorder,
        process(sys.executable, "-m", __name__),
        Runtime("caller", start_parameter_services=False) as runtime,
    ):
        bare = runtime.node.create_client(Sample, "bare")
        bare.wait_for_service(60)

        def bare_reply(size):
            future = bare.call_async(Sample.Request(batch_size=size))
            runtime.executor.spin_until_future_complete(future, 5)

        for name, workload in workloads.items():
            with ExitStack() as stack:
                client = partial(ReplayClient, buffers=[name], timeout=120)
                wire, local = (stack.enter_context(client(local=each)) for each in (False, True))
                for _ in range(1000):  # each process checks a row when it first uses it
                    local.sample(256)
                size = sum(column.nbytes for column in wire.sample(256).values())
                others = {"bare reply": partial(bare_reply, size)} | reverb(stack, workload)
                compare(f"Over the wire, {name}", {"ours": partial(wire.sample, 256)} | others)
                compare(f"Same host, {name}", {"ours": partial(local.sample, 256)} | others)
        other_calls()
        after_a_kill(recorder)


def reverb(stack, workload):
    if not (python := os.environ.get("REVERB_PYTHON")):
        return {}
    command = (python, Path(__file__).with_name("reverb_peer.py"), json.dumps(workload.observation))
    child = subprocess.Popen(
        command, text=True, stdin=PIPE, stdout=PIPE, stderr=subprocess.DEVNULL, process_group=0
    )
    peer = Reverb(stack.enter_context(child))
    stack.callback(peer.thaw)
    return {"Reverb": peer}


def other_calls():
    with (
        ReplayClient(buffers=["vector"], local=False) as wire,
        ReplayClient(buffers=["vector"], prioritized=True) as prioritised,
    ):
        calls = {
            "Over the wire, batch 1": partial(wire.sample, 1),
            "Over the wire, batch 4,096": partial(wire.sample, 4096),
            "Over the wire, 8 batches of 256 in one call": partial(wire.sample_many, 256, 8),
            "Same host, prioritised sample and update": lambda: prioritised.update_priorities(
                (batch := prioritised.sample(256))["id"], abs(batch["reward"])
            ),
        }
        for name, time in medians(calls).items():
            row(name, duration(time), "")


def after_a_kill(recorder):
    """Until DDS gives up on a killed learner, the node keeps replies for it."""
    learner = (
        "from replay_buffer_ros import ReplayClient as C; c = C(buffers=['pixels'], local=False); "
        "c.sample(256); c.sample(256); print(flush=True); input()"
    )
    with process(sys.executable, "-c", learner, stdin=PIPE, stdout=PIPE) as killed:
        killed.stdout.readline()
        killed.kill()
    with ReplayClient(buffers=["pixels"], local=False) as successor:
        for _ in range(120):
            successor.sample(256)
    server = int(Path(f"/proc/{recorder.pid}/task/{recorder.pid}/children").read_text())
    for name, pid in (("recorder", recorder.pid), ("server", server)):
        memory = f"{private_bytes(pid) / 1e6:.0f} MB"
        row(
            f"Private memory of the {name} after a killed learner and 120 pixel batches", memory, ""
        )


if __name__ == "__main__":
    serve_bare_replies()
