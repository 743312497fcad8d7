"""Every limit refuses what is past it, and lets large real inputs through, under a memory cap.

Run with `-rP` to see how long each took.
"""

import io
import json
import os
import re
import struct
import subprocess
import time
import uuid
import zlib
from pathlib import Path

import numpy as np
from fuzz.memory import memory_capped
from PIL import Image

from replay_buffer_ros import ReplayBuffer, Sampler, files
from replay_buffer_ros.config.loader import load_config
from replay_buffer_ros.config.signals import Signal
from replay_buffer_ros.errors import ReplayBufferError, UnusableError
from replay_buffer_ros.nodes.interfaces import Sample, raise_reported
from replay_buffer_ros.nodes.service.served_buffers import ServedBuffers
from replay_buffer_ros.nodes.service.serving import Samplers
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.store.format import manifest

from support.messages import build
from support.processes import python_process

SPARE_BYTES = 400 << 20
BYTE = ("uint8", ())
FITS = None


def config(text):
    Path("config.yaml").write_text(text)
    load_config("config.yaml")


def signal(keys):
    config(f"action: {{topic: a, {keys}}}")


def reward(expression):
    config(f"reward: {{expression: '{expression}'}}")


def entries(count, value):
    return "{" + ", ".join(f"n{n}: {value}" for n in range(count)) + "}"


def aliases(first, form):
    return form.format(f"&a0 {first}") + "".join(
        form.format(f"&a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}") for n in range(12)
    )


def raw(height, width, encoding, pixel_bytes, sent=None, size=(84, 84)):
    step = width * pixel_bytes
    message = build("sensor_msgs/Image", height=height, width=width, step=step, encoding=encoding)
    message.data = np.zeros(height * step if sent is None else sent, np.uint8)
    read(message, size)


def read(message, size):
    Extractor("camera", Signal(topic="camera", resize=size))([Message("camera", 0, message)])


def compressed(content, size=(84, 84)):
    data = np.frombuffer(content, np.uint8)
    read(build("sensor_msgs/CompressedImage", data=data), size)


def png(height, width, *chunks):
    """A PNG that announces its size, and has pixels only if they are given."""
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in (header, *chunks, b"IDAT", b"IEND")
    )


def jpeg(height, width):
    Image.new("L", (width, height)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def create(observation=BYTE, count=1, **settings):
    names = {f"x{n}": observation for n in range(count)}
    return ReplayBuffer.create(uuid.uuid4().hex, names, BYTE, **settings)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def open_with(**changes):
    with create() as buffer:
        document = json.loads((file := buffer.path / "zarr.json").read_bytes())
    attributes = document["attributes"] | changes
    attributes["checksum"] = manifest._checksum(attributes)
    file.write_text(json.dumps({"attributes": attributes}))
    ReplayBuffer.open(buffer.path)


def open_root_of(size):
    (buffer := create()).close()
    os.truncate(file := buffer.path / "zarr.json", size)
    try:
        ReplayBuffer.open(buffer.path)
    finally:
        file.unlink()


def sample(size=1, count=1, buffers=1, **options):
    Sampler([ReplayBuffer.open("camera")] * buffers, **options).sample_many(size, count)


def request(size=1, count=1, **description):
    samplers = Samplers(ServedBuffers({"live": "camera"}).open, print)
    asked = Sample.Request(sampler=json.dumps(description), batch_size=size, count=count)
    raise_reported(samplers.sample(asked, Sample.Response()))


# What is tried, and a part of the refusal.
LIMITS = {
    "config bytes": (lambda: config("#" * 300_000), "262,144 bytes"),
    "config nesting": (lambda: config("meaning: " + "[" * 101 + "]" * 101), "more than 100 deep"),
    "config of dashes": (lambda: config("- " * 100_000), "more than 100 deep"),
    "alias of itself": (lambda: config("a: &a [*a]"), "more than 100 deep"),
    "aliases in values": (lambda: config(aliases("{a: 1}", "- {}\n")), "100,000 values"),
    "aliases in keys": (lambda: config(aliases("{a: 1}", "? {}\n")), "100,000 values"),
    "aliases of a text": (
        lambda: config(f"provenance: {{a: &a {'x' * 50_000}, b: [{'*a,' * 200}]}}"),
        "4,194,304 characters",
    ),
    "digits": (lambda: config(f"buffer: {{capacity: {'9' * 5000}}}"), "4300 digits"),
    "observations in a config": (
        lambda: config(f"action: a\nobservation: {entries(257, 'a')}"),
        "at most 256",
    ),
    "events in a config": (lambda: config(f"events: {entries(31, 'a')}"), "at most 30"),
    "rate": (lambda: config("step: {rate: 10001}"), "10000"),
    "lateness": (lambda: config("step: {lateness: 61}"), "60"),
    "shape in a config": (lambda: signal("shape: [100000, 100000]"), "67,108,864"),
    "resize": (lambda: signal("resize: [8193, 1]"), "8192"),
    "field path": (lambda: signal(f"fields: {'a.' * 250}a"), "500 characters"),
    "expression length": (lambda: reward("1" * 2001), "2000 characters"),
    "expression depth": (lambda: reward("1+" * 900 + "1"), "300 operations"),
    "expression brackets": (lambda: reward("(" * 900 + "1" + ")" * 900), "too many nested"),
    "a sum of 100 terms": (lambda: reward("0.1 * state[0] + " * 99 + "1"), FITS),
    "raw pixels": (lambda: raw(60_000, 60_000, "mono8", 1, sent=9), "40,000,000 pixels"),
    "raw pixels not sent": (lambda: raw(6000, 6000, "64FC4", 32, sent=9), "only 9 bytes"),
    "one column of pixels": (lambda: raw(40_000_000, 1, "mono8", 1), "too long to resize"),
    "a 4K YUV image": (lambda: raw(2160, 3840, "yuyv", 2), FITS),
    "PNG pixels": (lambda: compressed(png(8000, 8000)), "40,000,000 pixels"),
    "PNG of billions": (lambda: compressed(png(60_000, 60_000)), "exceeds limit"),
    "PNG text": (
        lambda: compressed(png(1, 1, b"zTXta\0\0" + zlib.compress(bytes(2 << 20)))),
        "too large",
    ),
    "an 8K JPEG": (lambda: compressed(jpeg(4320, 7680), size=None), FITS),
    "bytes of a value": (lambda: create(("float32", (4096, 4097))), "67,108,864"),
    "axes": (lambda: create(("uint8", (1,) * 64)), "number of axes"),
    "observations": (lambda: create(count=257), "limit of 256"),
    "extras": (lambda: create(extras={f"e{n}": BYTE for n in range(257)}), "limit of 256"),
    "name": (lambda: create(extras={"e" * 65: BYTE}), "at most 64"),
    "capacity": (lambda: create(capacity=2**36 + 1), "68,719,476,736"),
    "mapped chunks": (lambda: create(("uint8", (2160, 3840, 3)), capacity=10**6), "be mapped"),
    "before": (lambda: create(rare={"before": 10**6 + 1}), "1,000,000"),
    "after": (lambda: create(rare={"after": 10**6 + 1}), "1,000,000"),
    "event classes": (lambda: create().declare_events([f"e{n}" for n in range(33)]), "of 32"),
    "provenance bytes": (lambda: create(provenance={"a": "x" * 2**20}), "1,048,576"),
    "provenance nesting": (lambda: create(provenance={"a": nested(100)}), "limit of 100"),
    "rows on opening": (lambda: open_with(ring={"first": 0, "end": 2**40}), "ring.end"),
    "chunks on opening": (lambda: open_with(journal={"end": 2**39}), "journal cannot hold"),
    "bytes of the root": (lambda: open_root_of(8 << 30), "too large to read"),
    "batch size": (lambda: sample(2**20 + 1), "1,048,576"),
    "batches": (lambda: sample(1024, 1025), "limit of 1,024"),
    "batch bytes": (lambda: sample(2**20), "2,000,000,000"),
    "stacked sequences": (lambda: sample(frame_stack=10**5, sequence_length=10**5), "2,000,000,0"),
    "bytes of a text column": (lambda: request(1000, options={"columns": ["task"]}), "268,435,456"),
    "returns of whole episodes": (lambda: sample(4096, n_step=100_000), FITS),
    "buffers": (lambda: sample(buffers=129), "limit of 128"),
    **{
        option: (lambda option=option: sample(**{option: 100_001}), "100,000")
        for option in ("n_step", "frame_stack", "action_chunk", "sequence_length", "random_shift")
    },
    "priority": (
        lambda: Sampler(ReplayBuffer.open("camera")).update_priorities([1], [1e31]),
        r"1e\+30",
    ),
    "reply bytes": (lambda: request(10_000), "268,435,456"),
    "batches in a reply": (lambda: request(1, 2**16 + 1), "65,536"),
    "buffers in a request": (lambda: request(buffers=["live@v1"] * 20_000), "limit of 128"),
    "description": (lambda: request(name="x" * 2**18), "262,144"),
    "a filter of 1000 hashes": (
        lambda: request(options={"where": {"robot": [f"{n:064}" for n in range(1000)]}}),
        "holds 0 transitions where",
    ),
}


def try_limits():
    """Print a line for each limit, and return those with the wrong outcome."""
    files.sync = lambda _: None
    camera = {"cam": ("uint8", (84, 84, 3))}
    labels = {"robot": 1, "task": "x" * 200_000}
    with ReplayBuffer.create("camera", camera, BYTE, capacity=9, provenance=labels) as buffer:
        buffer.add_episode({"cam": np.zeros((3, 84, 84, 3))}, [0, 0], [0, 0])
        buffer.snapshot("v1")
    wrong = []
    with memory_capped(SPARE_BYTES):
        for name, (attempt, refusal) in LIMITS.items():
            began = time.perf_counter()
            try:
                attempt()
                right, outcome = refusal is FITS, "fits"
            except Exception as error:
                right = isinstance(error, ReplayBufferError | UnusableError)
                right, outcome = right and refusal and re.search(refusal, str(error)), repr(error)
            print(f"{1000 * (time.perf_counter() - began):7.1f} ms  {name}: {outcome:.200}")
            wrong += [] if right else [name]
    return wrong


def test_limits(tmp_path):
    code = "from fuzz.test_limits import try_limits; print(try_limits())"
    with python_process(code, cwd=tmp_path, stdout=subprocess.PIPE) as child:
        print(output := child.stdout.read())
    assert output.splitlines()[-1:] == ["[]"]
