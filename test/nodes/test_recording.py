"""The buffer node with plain publishers, on real DDS."""

import itertools
import signal
import time

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PointStamped
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Bool, Float32, Float32MultiArray, String

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.nodes.recorder.listener import Listener
from replay_buffer_ros.steps.arrival import THIS_HOST, Arrivals
from replay_buffer_ros.steps.timeline import Timeline

from support.buffers import stored
from support.messages import build, write_bag
from support.processes import run_cli, wait_for
from support.ros import DEFAULT_TOPICS, needs_fast_dds

LOCKSTEP = {"step": {"rate": None}}


def assert_paired(rows, following):
    assert rows["next_state"] == rows["action"] == rows["reward"] == list(following)
    assert rows["state"] == [state - 1 for state in following]


def test_every_order_of_a_burst_gives_the_same_rows(rig):
    rig.start(LOCKSTEP).advertise()
    orders = list(itertools.permutations(["state", "reward", "collision", "terminated"]))
    for episode, order in enumerate(orders):
        rig.publish("state", first := 10 * episode)
        for state in (first + 1, first + 2):
            rig.publish("action", state)
            values = {
                "state": state,
                "reward": state,
                "collision": state % 2 == 1,
                "terminated": state % 2 == 0,
            }
            for topic in order:
                rig.publish(topic, values[topic])
    rig.wait_for_steps(48)
    rig.stop()
    assert_paired(
        rows := rig.rows(), [10 * episode + step for episode in range(24) for step in (1, 2)]
    )
    assert rows["collision"] == [True, False] * 24
    assert rows["terminated"] == [False, True] * 24


@pytest.mark.parametrize("signals", [[signal.SIGINT] * 2, [signal.SIGTERM]])
def test_steps_published_just_before_a_signal_are_stored(rig, signals):
    rig.start(LOCKSTEP).advertise().steps(0, 30)
    rig.stop(*signals)
    assert_paired(rig.rows(), range(1, 31))


@pytest.mark.long
def test_a_frozen_node_changes_no_row(rig):
    rig.start(LOCKSTEP).advertise().steps(0, 10)
    rig.wait_for_steps(10)
    rig.process.send_signal(signal.SIGSTOP)
    for state in range(10, 110):
        rig.steps(state, state + 1, reset=False)
        time.sleep(0.01)  # the robot's pace, which makes the freeze last a second
    rig.process.send_signal(signal.SIGCONT)
    rig.wait_for_steps(110)
    assert_paired(rig.rows(), range(1, 111))


def test_best_effort_late_and_latched_publishers(rig):
    latched = {"terminated": Bool, "goal": Float32, "version": String}
    rig.advertise(latched, wait=False, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    for topic, value in (("terminated", True), ("goal", 7), ("version", String(data="v3"))):
        rig.publish(topic, value)
    rig.start(
        {
            "step": {"rate": None, "trigger": "state"},
            "observation": {"state": "state", "goal": "goal"},
            "action": "action",
            "reward": "reward",
            "labels": {"policy_version": "version"},
        }
    )
    fleeting = {name: DEFAULT_TOPICS[name] for name in ("state", "action", "reward")}
    rig.advertise(fleeting, reliability=ReliabilityPolicy.BEST_EFFORT)
    topics = lambda: rig.status()["topics"]  # noqa: E731
    wait_for(
        lambda: all(topics()[f"{rig.namespace}/{n}"]["messages"] for n in ("goal", "version")),
        "latches",
    )
    rig.publish("state", 0)
    for state in range(1, 11):
        for topic in ("action", "reward", "state"):
            rig.publish(topic, state)
    rig.wait_for_steps(10)
    assert_paired(rows := rig.rows(), range(1, 11))
    assert (rows["goal"], rows["terminated"]) == ([7] * 10, [False] * 10)
    assert ReplayBuffer.open(rig.path).provenance["policy_version"] == "v3"


def test_a_misspelt_topic_is_named_in_the_log_the_status_and_the_diagnostics(rig):
    reports = []
    rig.node.create_subscription(
        DiagnosticArray, "/diagnostics", lambda m: reports.extend(m.status), 10
    )
    rig.advertise({"joint_states": JointState}, wait=False)
    rig.start({"observation": {"q": "joint_sates"}, "action": "joint_states"})
    here = rig.namespace
    hint = f"nothing publishes {here}/joint_sates; did you mean '{here}/joint_states'?"
    wait_for(lambda: hint in rig.log, "the warning")
    assert (
        hint
        in run_cli("status", "--node", f"{rig.namespace}/replay_buffer", "--timeout", 60).stdout
    )

    def diagnosed():
        rig.runtime.executor.spin_once(0.1)
        return [report for report in reports if hint in [each.value for each in report.values]]

    assert wait_for(diagnosed, "the diagnostics")[0].level == reports[0].WARN
    rig.stop()
    assert not rig.path.exists()


@needs_fast_dds
def test_publishers_on_this_host_are_known_to_share_our_clock(rig):
    rig.advertise({"state": Float32}, wait=False)
    arrivals = Arrivals(None, None, 0)
    listener = Listener(rig.node, arrivals, ["state"], Timeline(Config.model_validate({})))
    wait_for(lambda: listener.discover() or arrivals.topics, "the publisher")
    arrivals.watch("local", THIS_HOST)
    assert arrivals.topics["state"].host is arrivals.topics["local"].host


def test_simulated_time(rig):
    config = {"observation": {"x": "x"}, "action": "cmd"}
    rig.start(config, "-p", "use_sim_time:=true")
    rig.advertise({"x": Float32, "cmd": Float32})
    clock = rig.node.create_publisher(Clock, "/clock", 100)
    wait_for(
        lambda: "/clock" in rig.status()["topics"] and clock.get_subscription_count(), "the clock"
    )
    rig.wait_until_heard()
    for value in (-1, 100, 101, 102, 0, 1, 2):
        if value >= 0:
            (message := Clock()).clock.sec, message.clock.nanosec = value // 10, value % 10 * 10**8
            clock.publish(message)
        rig.publish("x", value)
        rig.publish("cmd", value)
    rig.stop()
    rows = rig.rows()
    assert rows["x"] == rows["action"] == [100, 101, 0, 1]
    assert rows["truncated"] == [False, True, False, True]


def fields(message):
    values = {name: getattr(message, name) for name in message.get_fields_and_field_types()}
    return {
        k: fields(v) if hasattr(v, "get_fields_and_field_types") else v for k, v in values.items()
    }


def test_header_mode_gives_the_same_rows_live_as_from_a_bag(rig, tmp_path):
    messages = []
    for number in range(300):
        joints = JointState(name=["b", "a"], position=[number, -number + 0.5])
        frame = Image(
            height=4, width=4, step=12, encoding="bgr8", data=bytes([number % 256, 0, 9] * 16)
        )
        command = PointStamped()
        command.point.x = float(number)
        for topic, message, every, delay in (
            ("q", joints, 1, 0),
            ("cam", frame, 3, 1),
            ("cmd", command, 10, 2),
        ):
            if number % every == 0:
                stamp = 50 * 10**9 + number * 10**7 + delay * 10**6
                message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp, 10**9)
                messages.append((stamp / 1e9 + delay / 50, topic, message))
    config = {
        "step": {"clock": "header"},
        "observation": {"q": "q", "cam": {"topic": "cam", "resize": [2, 2]}},
        "action": "cmd",
    }
    kinds = {topic: type(message) for _, topic, message in messages}
    rig.start(config).advertise(kinds)
    for _, topic, message in messages:
        rig.publish(topic, message)
    rig.stop()
    recorded = [
        (
            at,
            f"/{topic}",
            build(f"{m.__module__.partition('.')[0]}/{type(m).__name__}", **fields(m)),
        )
        for at, topic, m in messages
    ]
    bag = write_bag(tmp_path / "bag", recorded)
    assert (
        run_cli(
            "import", bag, "--config", tmp_path / "config.yaml", "--path", tmp_path / "imported"
        ).returncode
        == 0
    )
    live, imported = (stored(ReplayBuffer.open(each)) for each in (rig.path, tmp_path / "imported"))
    assert live["stamp_ns"].tolist() == list(range(502 * 10**8, 530 * 10**8, 10**8))
    assert all(np.array_equal(live[name], imported[name]) for name in imported)


def test_bad_messages_cost_their_steps_and_not_the_node(rig):
    rig.start(LOCKSTEP).advertise().steps(0, 3)
    for state in ([float("nan")], [], [1.0, 2.0]):
        rig.publish("action", 0)
        rig.publish("reward", 0)
        rig.publish("state", Float32MultiArray(data=state))
    rig.steps(10, 13)
    rig.wait_for_steps(6)
    assert_paired(rig.rows(), [1, 2, 3, 11, 12, 13])
    assert sum(rig.status()["dropped"].values()) == 4
    noted = lambda: sum(ReplayBuffer.open(rig.path).info()["dropped_steps"].values())  # noqa: E731
    wait_for(lambda: noted() == 4, "the counts to be safe from a kill", 30)
