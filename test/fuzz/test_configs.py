"""Configs, and the expressions in them."""

import json
import math
import operator

import numpy as np
import pytest
from ruamel.yaml import YAML

from replay_buffer_ros.config import loader
from replay_buffer_ros.config.expression import Expression
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.recording.expected_schema import expect_schema
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.store.format.journal import plain_json

from support.processes import PROJECT_ROOT

EVERY_KEY = """\
buffer: {path: a, capacity: 9, retention: fifo, seed: 1, max_bytes: 1e9, min_free_bytes: 0}
step: {rate: 5, trigger: scan, clock: header, lateness: 1, burst: 0.1, outcome: after_state}
observation:
  scan: &scan {topic: /scan, fields: ["ranges[::2]"], no_return: 9, bounds: [0, 9], shape: [4]}
  both: [*scan, {<<: *scan, topic: rear, dtype: float32, max_age: 1}]
  cam: {topic: cam, resize: [8, 8]}
action: {topic: go, joints: [a, 2], when_silent: hold, timeout: 1}
events: {bump: {topic: bump, fields: left, hold: 1}, near: {when: "min(scan) < bump"}}
reward: {topic: reward, when_silent: zero, version: 1.10}
episode: {terminated: done, truncate_on: near, max_steps: 9, start_topic: {topic: begin}}
rare: {before: 1, after: 1, max_length: 9, capacity: 99, events: [bump]}
provenance: {day: 2026-11-01, noise: [0.1, {seed: 007}]}
meaning: two
serve: {demos: ./demos}
msg_paths: [types]
"""
TEXTS = [EVERY_KEY, *(f.read_text() for f in sorted(PROJECT_ROOT.glob("config/*.yaml")))]
SYNTAX = [
    *(f" !!{tag} " for tag in ("set", "int", "float", "bool", "binary", "omap", "pairs", "null")),
    *(" !!timestamp ", " !!merge ", " !!python/name:os.getcwd ", " &scan ", " *scan ", "<<: "),
    *("? ", "- ", ": ", "[", "{", "}", ",", "'", '"\\U', "|\n", "\n", "\t", "\n---\n", "~", "="),
    *("%YAML 1.1\n---\n", "%YAML 1.3\n---\n", "0x", "0o", "_", ".nan", "1e999", "2026-13-01"),
]


@pytest.fixture
def loads(tmp_path, monkeypatch):
    """Whether a config loads. If it does, all that happens before the first message must work."""
    monkeypatch.setattr(loader, "_code_revision", lambda _: None)
    file = tmp_path / "config.yaml"

    def loads(content):
        file.write_bytes(content)
        try:
            config = loader.load_config(file)
        except InvalidInputError as error:
            message = str(error)
        else:
            Recorder(config, None, print)
            expect_schema(config)
            plain_json("provenance", config.run_provenance())
            plain_json("definitions", config.definitions())
            return True
        assert message.startswith(str(file))
        assert message.isprintable(), message
        return False

    return loads


def test_configs_with_wrong_values(fuzz, loads):
    documents = [json.loads(json.dumps(YAML().load(text), default=str)) for text in TEXTS]

    def case(chance):
        document = chance.changed(chance.choice([documents[0], chance.choice(documents)]))
        text = json.dumps(document).replace("NaN", ".nan").replace("Infinity", ".inf")
        return loads(text.encode())

    fuzz(case, quick=60)


@pytest.mark.filterwarnings("ignore::ruamel.yaml.error.YAMLWarning")
def test_configs_with_wrong_syntax(fuzz, loads):
    def case(chance):
        words = chance.choice([EVERY_KEY, chance.choice(TEXTS)]).split(" ")
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(words))
            words[at] = chance.choice(SYNTAX) + chance.choice(["", words[at], chance.choice(words)])
        content = " ".join(words).encode()
        return loads(chance.spliced(content) if chance.random() < 0.3 else content)

    fuzz(case, quick=60)


STEP = {
    "observation": {"x": np.uint8([1, 2, 200]), "format": np.float32([-0.5])},
    "action": np.int8([-3, 0]),
    "next_observation": {"x": np.uint8([0, 5, 100]), "format": np.float32([4])},
    "events": {"hit": True, "miss": False},
}
TERMS = {"x[0]": 1, "x[-1]": 200, "next.x[1]": 5, "next.format[0]": 4, "action[0]": -3, "hit": 1}
TERMS |= {"miss": 0, "0.25": 0.25, "3": 3, "True": 1, "sum(x > 1)": 2, "any(action)": 1}
TERMS |= {"mean(x[:2])": 1.5, "max(x[x < 9])": 2, "sum((x > 0) + (x > 1))": 5, "min(-x)": -200}
FORMS = {
    "({} + {})": operator.add,
    "({} - {})": operator.sub,
    "({} * {})": operator.mul,
    "({} / {})": operator.truediv,
    "({} < {})": operator.lt,
    "({} # a remark\n >= {})": operator.ge,
    "({} and {})": lambda a, b: a and b,
    "({} if {} else 2)": lambda a, b: a if b else 2,
    "(-{} + (not {}))": lambda a, b: -a + (not b),
    "min({}, {})": min,
    "max({}, {})": max,
    "abs({} - {})": lambda a, b: abs(a - b),
    "clip({}, -9, 9 + {} ** 2)": lambda a, b: min(max(a, -9), 9 + b**2),
    "norm({}, {})": lambda a, b: math.sqrt(a * a + b * b),
    "(exp({} > 0) * {})": lambda a, b: float(np.exp(float(a > 0))) * b,
}
WORDS = [b"(", b")", b",", b".", b"[", b"**", b"//", b"'a'", b"1j", b"1if ", b"lambda:", b"*x"]


def formula(chance, depth):
    """Return an expression's text, and its value in plain Python."""
    if not depth or chance.random() < 0.2:
        return chance.choice(list(TERMS.items()))
    form, function = chance.choice(list(FORMS.items()))
    (left, a), (right, b) = formula(chance, depth - 1), formula(chance, depth - 1)
    if function is operator.truediv and not b:
        return left, a
    return form.format(left, right), function(a, b)


def test_expressions(fuzz):
    def case(chance):
        text, expected = formula(chance, 3)
        value = Expression(text, STEP["observation"], STEP["events"])(**STEP)
        assert float(value) == pytest.approx(float(expected)), text
        spoilt = chance.spliced(text.encode(), WORDS).decode(errors="surrogateescape")
        try:
            Expression(spoilt, STEP["observation"], STEP["events"])
        except InvalidInputError:
            return False
        return True

    fuzz(case, quick=300)
