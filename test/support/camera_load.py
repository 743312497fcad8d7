"""Record real frames at 30 Hz: three JPEG cameras as sent, or two raw ones encoded at 10 Hz.

python test/support/camera_load.py DIRECTORY_OF_JPEGS jpeg|raw 600
"""

import sys
import tempfile
import time
from array import array
from pathlib import Path

import numpy as np
import simplejpeg

sys.path.insert(0, str(Path(__file__).parents[1]))

from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Float32

from replay_buffer_ros import ReplayBuffer

from support.processes import resources
from support.ros import Rig, prepare_for_cameras

HZ, CYCLE = 30, 120


def messages(directory, kind):
    """Return each frame's message, and the bytes that must be stored for it."""
    sent = [file.read_bytes() for file in sorted(directory.glob("*.jpg"))[:CYCLE]]
    if kind == "jpeg":
        return [CompressedImage(format="jpeg", data=array("B", each)) for each in sent], sent
    images = [simplejpeg.decode_jpeg(each) for each in sent]
    shape = {"height": 480, "width": 640, "step": 1920, "encoding": "rgb8"}
    stored = [simplejpeg.encode_jpeg(each, 90, colorsubsampling="420") for each in images]
    return [Image(**shape, data=array("B", each.tobytes())) for each in images], stored


def publish(rig, cameras, frames, seconds):
    """Return, by frame and camera, the times just before and just after it was published."""
    times, start = np.zeros((int(seconds * HZ), len(cameras), 2), np.int64), time.monotonic()
    for number in range(len(times)):
        time.sleep(max(start + number / HZ - time.monotonic(), 0))
        for at, camera in enumerate(cameras):
            before = time.time_ns()
            rig.publishers[camera].publish(frames[(number + 40 * at) % CYCLE])
            times[number, at] = before, time.time_ns()
        rig.publish("action", number)
        if number % (60 * HZ) == 10 * HZ:
            print(resources(rig.process.pid), flush=True)
    return times


def run(directory, kind, seconds, scratch):
    frames, expected = messages(directory, kind)
    cameras, rate = (["a", "b", "c"], HZ) if kind == "jpeg" else (["a", "b"], 10)
    keys = {} if kind == "jpeg" else {"store": "jpeg"}
    config = {
        "step": {"rate": rate},
        "observation": {name: {"topic": name, **keys} for name in cameras},
        "action": {"topic": "action", "when_silent": "hold"},
    }
    rig = Rig(scratch)
    try:
        rig.start(config).advertise(dict.fromkeys(cameras, type(frames[0])) | {"action": Float32})
        times = publish(rig, cameras, frames, seconds)
        rig.stop()
        print(rig.log[-700:])
    finally:
        rig.close()
    view = ReplayBuffer.open(rig.path).view()
    rows = np.concatenate([*view.transitions(view.kept)])
    ticks = view.read("stamp_ns", rows)
    assert (np.diff(ticks) == round(1e9 / rate)).all(), "a step is missing"
    assert len(rows) >= rate * seconds - 3
    for at, camera in enumerate(cameras):
        # A frame that was being published at the tick may count on either side of it.
        newest = [times[:, at, side].searchsorted(ticks, "right") - 1 + 40 * at for side in (0, 1)]
        for frame, *numbers in zip(
            view.frames(f"observation/{camera}", rows), *newest, strict=True
        ):
            assert bytes(frame) in [expected[number % CYCLE] for number in numbers]
    print(f"{len(rows)} steps, none lost, each with the right frames")


if __name__ == "__main__":
    prepare_for_cameras()
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), Path(scratch))
