import subprocess

import numpy as np
import pytest

from replay_buffer_ros.config.expression import Expression
from replay_buffer_ros.config.loader import load_config
from replay_buffer_ros.errors import InvalidInputError, NotFoundError

from support.processes import PROJECT_ROOT

CLEAN = """\
buffer: {capacity: 1000000}
observation:
  scan: {topic: /scan, fields: [ranges], max_age: 0.5}
action: {topic: /cmd_vel}
events:
  near: {when: "min(next.scan) < 0.15"}
reward: {expression: "-near"}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "röbot.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "röbot.yaml")

    return load


@pytest.mark.parametrize(
    "file", sorted((PROJECT_ROOT / "config").glob("*.yaml")), ids=lambda f: f.name
)
def test_the_shipped_configs_load(file):
    assert load_config(file).observation


def test_record_yaml_spells_out_the_defaults():
    written, default = load_config(PROJECT_ROOT / "config/record.yaml"), load_config(None)
    assert written.model_dump(exclude={"buffer", "rare", "provenance"}) == default.model_dump(
        exclude={"buffer", "rare", "provenance"}
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("1000000", "1e6"), "utf-8"),
        (CLEAN.replace("1000000", "1_000_000"), "utf-8"),
        (CLEAN.replace("[ranges]", "ranges") + "rare: ~\nepisode:\n", "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, text, encoding):
    assert load(text, encoding) == load(CLEAN)


def test_the_leading_slash_does_not_change_the_meaning(load):
    assert load(CLEAN.replace(" /", " ")).definitions() == load(CLEAN).definitions()


def test_paths_start_from_home_or_the_file(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/robot")
    config = load("buffer: {path: ~/données}\nmsg_paths: ./types")
    assert (str(config.buffer.path), config.msg_paths) == (
        "/home/robot/données",
        [tmp_path / "types"],
    )


def test_the_revision_of_the_configs_repository_is_provenance(load, tmp_path):
    assert "code_revision" not in load(CLEAN).provenance
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for arguments in (
        ["init"],
        ["commit", "--allow-empty", "-m", "a"],
        ["tag", "-a", "v7", "-m", "a"],
    ):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    assert load(CLEAN).provenance["code_revision"] == "v7"


def test_a_reward_changes_its_definition_with_the_event_that_it_reads(load):
    def definition(text):
        return load(text).run_provenance()["reward_definition"]

    assert definition(CLEAN) == "-near; near = min(next.scan) < 0.15"
    assert definition(CLEAN.replace("events:", "events:\n  other: /bump")) == definition(CLEAN)


def test_labels_stay_as_they_were_typed(load):
    config = load("provenance: {version: 1.10, robot: 007, day: 2026-11-01, seed: 3, noise: 0.1}")
    assert config.provenance == {
        "version": "1.10",
        "robot": "007",
        "day": "2026-11-01",
        "seed": 3,
        "noise": 0.1,
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "max_age",
            "maxage",
            r"line 3 \(observation.scan.maxage\): unknown key 'maxage'; did you mean 'max_age'",
        ),
        ("  scan: {topic", "#", "line 2.*expected keys"),
        ("action:", "actoin:", "line 4.*did you mean 'action'"),
        ("action: {topic: /cmd_vel}\n", "", "'action' is missing"),
        ("1000000", "1.000.000", "line 1.*valid integer"),
        ("1000000", "1,000,000", "line 1"),
        ("1000000", "true", "line 1.*expected a number"),
        ("0.5", "0,5", "line 3"),
        ("/cmd_vel", "/cmd vel", "line 4.*not a ROS topic name"),
        ("[ranges]", '["ranges[0"]', "line 3.*not a field path"),
        ("next.scan", "next.scna", "line 6.*did you mean 'scan'"),
        ("-near", "__import__('os').getcwd()", "line 7.*not allowed"),
        ("-near", "scan.tofile", "line 7.*not allowed"),
        ("reward:", "action: {topic: /a}\nreward:", "line 7.*duplicate key"),
        ("  scan", "\tscan", "line 3"),
        ("-near", "abs(near, scan)", "line 7.*abs takes 1 argument"),
        ("-near", "mean(scan[0], near)", "line 7.*mean takes 1 argument"),
        ("-near", "max()", "line 7.*max takes 1 or more"),
        ("max_age: 0.5", "no_return: .inf", "line 3.*finite number"),
        ("max_age", '"a\\nb"', "line 3.*unknown key"),
        ("capacity: 1000000", "min_free_bytes: true", "line 1.*expected a number"),
        ("capacity: 1000000", "path: ~nobody-here/a", "line 1.*no home directory ~nobody-here"),
        ("capacity: 1000000", 'path: "a\\0"', "line 1.*not a path"),
        ("capacity: 1000000", 'seed: !!int ""', "not YAML text"),
        ('0.15"}', '0.15", hold: 1}', r"line 6 \(events.near.hold\): hold has no effect"),
        ('0.15"}', '0.15", delay: 0}', "line 6.*delay has no effect"),
        ('near"}', 'near", fields: [a]}', "line 7.*fields has no effect"),
        ('near"}', 'near", when_silent: zero}', "line 7.*when_silent has no effect"),
        ("reward:", "episode: {terminated: {topic: t, hold: 1}}\nreward:", "line 7.*hold has no"),
        ("/cmd_vel", "/cmd_vel, timeout: 1", "line 4.*only a held command times out"),
        ("/cmd_vel", "/cmd_vel, delay: 0.1", "line 4.*with step.by: action"),
        ("reward:", "step: {by: action, trigger: scan}\nreward:", "line 7.*trigger has no effect"),
        ("reward:", "rare: {events: 5}\nreward:", "line 7.*event name 5"),
        ("reward:", "rare: {before: -1}\nreward:", "line 7.*rare.before must be"),
        ("reward:", "episode: {terminate_on: [naer]}\nreward:", "line 7.*did you mean 'near'"),
    ],
)
def test_a_mistake_gets_one_line_that_names_its_place(load, old, new, message):
    with pytest.raises(InvalidInputError, match=message) as raised:
        load(CLEAN.replace(old, new))
    assert "\n" not in str(raised.value)


def test_a_directory_is_no_config(tmp_path):
    with pytest.raises(NotFoundError):
        load_config(tmp_path)


def test_an_observation_named_like_a_label_keeps_its_numbers(load):
    config = load("action: a\nobservation: {joints: {topic: j, joints: [01], bounds: [0, .inf]}}")
    (part,) = config.observation["joints"]
    assert (part.joints, part.bounds) == (["01"], [(0, np.inf)])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(x[0] > 0) + (x[1] > 0)", 2),
        ("-(x[0] > 0) - any(x)", -2),
        ("sum((x > 0) + (x > 1))", 3),
        ("x[(x[0] > 0) * 1] + sum(x[x > 1], 0)", 4),
        ("x[0]  # progress\n- 10  # the cost of a step", -9),
        ("+".join("1" * 300), 300),
    ],
)
def test_expressions_mean_what_they_do_in_python(text, value):
    observation = {"x": np.uint8([1, 2])}
    assert Expression(text, observation, ())(observation, None, observation, {}) == value


def test_the_order_of_outcomes_is_provenance(load):
    orders = ("auto", "before_state", "after_state")
    found = [load(f"step: {{outcome: {each}}}").run_provenance()["pairing"] for each in orders]
    assert [each.split("; ")[1] for each in found] == [
        "reward delay 0.02 (burst)",
        "reward delay 0",
        "reward delay to the next state",
    ]
