"""Mirrors across a link of 20 Mbit/s. Run it as root, under `unshare --net`.

python test/support/mirror_load.py cameras DIRECTORY_OF_JPEGS  # lag, bytes, and batches a second
python test/support/mirror_load.py chaos 200                   # kills and cuts
python test/support/mirror_load.py fleet 600                   # eight robots, for so many seconds
python test/support/mirror_load.py arm                         # the example's learner over there
"""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1]))

from std_msgs.msg import Float32

from replay_buffer_ros import ReplayBuffer, RobotEnv
from replay_buffer_ros.export.parquet import export_parquet

from support import camera_load, env_load
from support.hosts import ADDRESS, other_host
from support.processes import COMMAND, PROJECT_ROOT, python_process, resources
from support.robot import HELPED
from support.ros import Rig

RATE = 20_000_000
MEASURING = """if True:
    import sys, time
    import numpy as np
    from benchmarks.timing import compare
    from replay_buffer_ros import ReplayBuffer, ReplayClient, Sampler
    server, mirror, source = sys.argv[1:]
    options = {"resize": {"a": (64, 64)}, "observations": ["a"]}
    with ReplayClient(server=server, mirror=mirror, timeout=60, **options) as client:
        client.sample(1)
        while (client.status()["mirrors"][0]["lag"] or 9) > 0.5:  # the robot began before it
            time.sleep(0.1)
        copy, ages, lags = ReplayBuffer.open(mirror), [], []
        print(flush=True)
        for _ in range(1200):
            view = copy.view()
            ages.append(time.time() - view.read("stamp_ns", np.array([view.end - 1]))[0] / 1e9)
            lags.append(client.status()["mirrors"][0]["lag"])
            time.sleep(0.05)
        worst = f"behind the buffer by {max(lags):.2f} s at most, the robot by {max(ages):.2f} s"
        print(worst, flush=True)
        local = Sampler(ReplayBuffer.open(source), **options)
        for line in sys.stdin:
            both = {"ours": lambda: client.sample(256), "local": lambda: local.sample(256)}
            compare(line.strip(), both)"""
LEARNING = """if True:
    import sys, time
    from replay_buffer_ros import ReplayClient
    _, mirror, *servers = sys.argv
    with ReplayClient(server=servers, mirror=mirror, prioritized=True, timeout=60) as client:
        for number, batch in enumerate(client.batches(256)):
            client.update_priorities(batch["id"], batch["reward"] % 7)
            assert (batch["observation.state"][:, 0] + 1 == batch["reward"]).all()
            time.sleep(0.01)
            if number % 5000 == 4999:
                mirrors = client.status()["mirrors"]
                lag = max(each["lag"] for each in mirrors)
                robots, steps = len(set(batch["id"] >> 56)), [each["steps"] for each in mirrors]
                print(f"{robots} robots in a batch; {steps} steps; lag {lag:.2f} s", flush=True)"""


def repeating(stack, work, seconds):
    def repeat():
        for number in itertools.count():
            if done.wait(max(start + number * seconds - time.monotonic(), 0)):
                return
            work(number)

    done, start = threading.Event(), time.monotonic()
    (thread := threading.Thread(target=repeat)).start()
    stack.callback(thread.join)
    stack.callback(done.set)


def stored_bytes(path):
    view = ReplayBuffer.open(path).view()
    return view.frames_end + view.end * view.schema.column_bytes


def cameras(scratch, host, stack, directory):
    frames, _ = camera_load.messages(Path(directory), "jpeg")
    config = {
        "observation": {"a": "a", "b": "b"},
        "action": {"topic": "action", "when_silent": "hold"},
    }
    rig = stack.enter_context(closing(Rig(scratch))).start(config)
    rig.advertise({"a": type(frames[0]), "b": type(frames[0]), "action": Float32})

    def publish(number):
        for at, camera in enumerate("ab"):
            rig.publish(camera, frames[(number + 40 * at) % len(frames)])
        rig.publish("action", number)

    repeating(stack, publish, 0.1)
    arguments = (f"{rig.namespace}/replay_buffer", scratch / "mirror", rig.path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": PROJECT_ROOT}
    with python_process(MEASURING, *arguments, prefix=host.prefix, **pipes) as learner:
        learner.stdout.readline()
        sent, stored = host.bytes(), stored_bytes(rig.path)
        print(learner.stdout.readline(), end="")
        sent, stored = host.bytes() - sent, stored_bytes(rig.path) - stored
        print(f"{sent / stored:.3f} times the stored bytes crossed ({stored / 1e6:.0f} MB)")
        for what in ("20 Mbit/s", "No limit"):
            print(what, file=learner.stdin, flush=True)
            print(learner.stdout.readline(), end="")
            if python := os.environ.get("REVERB_PYTHON"):
                print(f"Reverb: {time_reverb(python, host):.4f} s a batch", flush=True)
            if what != "No limit":
                host.unlimit()
    print("dropped:", rig.status()["dropped"])


def time_reverb(python, host):
    peer, pipes = [python, PROJECT_ROOT / "benchmarks/reverb_peer.py"], {"stdin": -1, "stdout": -1}
    spec = json.dumps({"a": ["uint8", [64, 64, 3]]})
    with subprocess.Popen(
        [*peer, spec, ADDRESS, *host.prefix], text=True, stderr=-3, **pipes
    ) as child:
        return float(child.communicate("1\n10\n")[0].split()[-1])


def chaos(scratch, host, stack, count):
    config = HELPED | {
        "step": {"by": "env", "rate": 10},
        "buffer": {"capacity": 60},
        "rare": {"before": 3, "after": 2},
        "episode": {"reset_service": "reset", "max_steps": 70},
    }
    rig, chance = stack.enter_context(closing(Rig(scratch))).start(config), random.Random(0)
    (file := scratch / "env.yaml").write_text(json.dumps(config))
    command = [*host.prefix, *COMMAND, "mirror", "--server", f"{rig.namespace}/replay_buffer"]
    command += ["--path", mirror := scratch / "mirror"]
    follower, tally = subprocess.Popen(command, stdout=subprocess.DEVNULL), {}

    def trouble():
        nonlocal follower
        for _ in range(int(count)):
            time.sleep(chance.uniform(0, 3))
            kind = chance.choice(["mirror"] * 4 + ["link"] * 4 + ["server", "recorder"])
            tally[kind] = tally.get(kind, 0) + 1
            if kind == "mirror":
                assert follower.poll() is None
                follower.kill()
                follower.wait()
                follower = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            elif kind == "link":
                host.limit(8)
                time.sleep(chance.choice([0.1, 0.3, 0.3, 1, 4]))
                host.limit(RATE)
            elif kind == "server":
                with suppress(ValueError):  # it has not been restarted yet
                    os.kill(rig.server_pid, signal.SIGKILL)
            else:
                rig.process.kill()
                rig.process.wait()
                rig.start(config)
            with suppress(OSError, ValueError):
                ReplayBuffer.open(rig.path).label(0, trouble=sum(tally.values()))

    with (
        python_process(env_load.ROBOT, rig.namespace, stdin=subprocess.PIPE),
        RobotEnv(file, namespace=rig.namespace, timeout=90) as env,
    ):
        (troubling := threading.Thread(target=trouble)).start()
        steps = dropped = 0
        while troubling.is_alive():
            made, lost = env_load.drive(env, 50, lambda _: None)
            steps, dropped = steps + len(made), dropped + lost
    follower.terminate()
    follower.wait()
    subprocess.run([*command, "--once"], check=True)
    rig.stop()
    for path in (rig.path, mirror):
        export_parquet(path, path.with_suffix(".parquet"))
    source, copy = (pq.read_table(each.with_suffix(".parquet")) for each in (rig.path, mirror))
    assert source.equals(copy)
    assert ReplayBuffer.open(mirror).verify() == []
    assert ReplayBuffer.open(rig.path).view().recorded == steps
    print(
        f"{tally}: {len(copy):,} rows are the same; all {steps:,} steps stored, {dropped} dropped"
    )


def fleet(scratch, host, stack, seconds):
    rigs = []
    for number in range(8):
        (directory := scratch / str(number)).mkdir()
        rigs.append(rig := stack.enter_context(closing(Rig(directory))))
        rig.start({"step": {"rate": None}, "buffer": {"capacity": 1000}}).advertise()
    repeating(stack, lambda n: [rig.steps(n, n + 1, reset=not n) for rig in rigs], 0.1)
    servers = [f"{rig.namespace}/replay_buffer" for rig in rigs]
    with python_process(LEARNING, scratch / "fleet", *servers, prefix=host.prefix) as learner:
        for _ in range(int(seconds) // 60):
            time.sleep(60)
            print(
                "learner",
                resources(learner.pid),
                "a server",
                resources(rigs[0].server_pid),
                flush=True,
            )
        assert learner.poll() is None
        learner.terminate()
    print("dropped:", [rig.status()["dropped"] for rig in rigs])


def arm(scratch, host, stack):
    example, place = PROJECT_ROOT / "examples/arm", ["--ros-args", "-r", "__ns:=/arm"]
    for command in (
        [*COMMAND, "record", "--config", example / "arm.yaml", "--path", scratch / "arm.zarr"],
        [sys.executable, example / "robot.py"],
        [*host.prefix, sys.executable, example / "learner.py", f"--mirror={scratch}/mirror"],
    ):
        stack.callback(stack.enter_context(subprocess.Popen([*command, *place])).terminate)
    subprocess.run([sys.executable, example / "actor.py", *place], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, other_host() as host, ExitStack() as stack:
        host.limit(RATE)
        scenario = {each.__name__: each for each in (cameras, chaos, fleet, arm)}[sys.argv[1]]
        scenario(Path(scratch), host, stack, *sys.argv[2:])
