"""Record a busy robot beside a learner that samples flat out, freezing the node once a minute.

python test/support/robot_load.py 600
"""

import signal
import sys
import tempfile
import threading
import time
from array import array
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from geometry_msgs.msg import Twist
from sensor_msgs.msg import Image, Imu, JointState, LaserScan

from replay_buffer_ros import ReplayBuffer

from support.buffers import stored
from support.processes import python_process, resources
from support.ros import Rig, prepare_for_cameras

RATES = {"joints": 500, "imu": 200, "scan": 10, "left": 30, "right": 30, "cmd": 20}
KINDS = {
    "joints": JointState,
    "imu": Imu,
    "scan": LaserScan,
    "left": Image,
    "right": Image,
    "cmd": Twist,
}
CONFIG = {
    "observation": {
        "joints": {"topic": "joints"},
        "imu": {"topic": "imu", "fields": ["angular_velocity.x"]},
        "scan": {"topic": "scan"},
        **{side: {"topic": side, "resize": [84, 84]} for side in ("left", "right")},
    },
    "action": {"topic": "cmd", "fields": ["linear.x"]},
}
LEARNER = """if True:
    import sys, replay_buffer_ros
    client = replay_buffer_ros.ReplayClient(server=sys.argv[1], timeout=60, random_shift=4)
    while True:
        client.sample(256)"""


def message(topic, number, frames):
    """Each message carries its number; a frame carries it modulo 256."""
    if topic == "joints":
        return JointState(name=list("abcdefg"), position=[float(number)] * 7)
    if topic == "scan":
        return LaserScan(range_max=1e9, ranges=array("f", [number + 1] * 360))
    if KINDS[topic] is Image:
        return frames[number % 256]
    filled = KINDS[topic]()
    (filled.angular_velocity if topic == "imu" else filled.linear).x = float(number)
    return filled


def publish(rig, seconds):
    """Return, by topic, the times just before and just after each message was published."""
    frames = [
        Image(
            height=480, width=640, step=1920, encoding="rgb8", data=array("B", bytes([n]) * 921_600)
        )
        for n in range(256)
    ]
    times, start = {topic: [] for topic in RATES}, time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        for topic, rate in RATES.items():
            if (number := len(times[topic])) <= elapsed * rate:
                made, before = message(topic, number, frames), time.time_ns()
                rig.publishers[topic].publish(made)
                times[topic].append((before, time.time_ns()))
        time.sleep(0.0005)
    return {topic: np.array(each) for topic, each in times.items()}


def check(rows, times):
    assert (np.diff(rows["stamp_ns"]) == 10**8).all(), "a step is missing"
    assert len(set(rows["episode"])) == 1
    newest = {}
    for topic in CONFIG["observation"]:
        numbers = rows[topic].reshape(len(rows[topic]), -1)[:, 0].astype(int) - (topic == "scan")
        ticks = rows["stamp_ns"] - 10**8
        # A message that was being published at the tick may count on either side of it.
        latest, earliest = (
            times[topic][:, side].searchsorted(ticks, "right") - 1 for side in (0, 1)
        )
        modulus = 256 if KINDS[topic] is Image else 1 << 62
        assert ((numbers == latest % modulus) | (numbers == earliest % modulus)).all(), topic
        newest[topic] = times[topic][np.where(numbers == latest % modulus, latest, earliest), 0]
    # The command is the first after the newest observed message, or the last before the tick.
    answers, seen = rows["action"][:, 0].astype(int), np.max(list(newest.values()), axis=0)
    assert (times["cmd"][answers, 0] > seen).all()
    assert (times["cmd"][np.maximum(answers - 1, 0), 0] <= ticks)[answers > 0].all()


def run(seconds, directory):
    rig, usage, done = Rig(directory), [], threading.Event()

    def watch():
        while not done.wait(min(60, seconds / 3)):
            usage.append(resources(rig.process.pid))
            rig.process.send_signal(signal.SIGSTOP)
            time.sleep(1)
            rig.process.send_signal(signal.SIGCONT)

    try:
        rig.start(CONFIG).advertise(KINDS)
        with python_process(LEARNER, f"{rig.namespace}/replay_buffer") as learner:
            (watcher := threading.Thread(target=watch)).start()
            try:
                times = publish(rig, seconds)
                assert learner.poll() is None, "the learner failed"
            finally:
                done.set()
                watcher.join()
                learner.kill()
        status = rig.status()
        rig.stop()
        print(rig.log[-1500:], *usage, status, sep="\n")
    finally:
        rig.close()
    check(rows := stored(ReplayBuffer.open(rig.path)), times)
    assert len(rows["id"]) >= 10 * seconds - 3
    print(f"{len(rows['id'])} steps, none lost or mispaired")


if __name__ == "__main__":
    prepare_for_cameras()
    with tempfile.TemporaryDirectory() as scratch:
        run(float(sys.argv[1]), Path(scratch))
