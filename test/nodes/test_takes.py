"""An operator's services, and robots that restart or are ambiguous, on real DDS."""

import itertools
import json
import time

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import Bool, Float32MultiArray

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.nodes.interfaces import Named, SetProvenance
from replay_buffer_ros.nodes.runtime import Runtime
from replay_buffer_ros.store import read_manifest

from support.processes import wait_for
from support.ros import DEFAULT_TOPICS

ARM = {
    "observation": {"state": {"topic": "state", "max_age": 5}},
    "action": "action",
    "events": {"success": "success"},
    "reward": {"expression": "success"},
    "episode": {"start": "manual", "terminate_on": ["success"]},
}
ARM_TOPICS = {"state": Float32MultiArray, "action": Float32MultiArray, "success": Bool}


def where(rows, name, column="next_state"):
    return list(itertools.compress(rows[column], rows[name]))


def drive(rig, seconds, command=None):
    """The sleeps are the robot's pace."""
    for _ in range(round(seconds * 50)):
        rig.publish("state", command or 0)
        if command is not None:
            rig.publish("action", command)
        time.sleep(0.02)


def test_running_episodes_by_hand(rig):
    config = {"step": {"rate": None}, "episode": {"start": "manual"}}
    rig.start(config | {"rare": {"before": 1, "after": 0}}).advertise()
    assert not rig.call("mark", Named).success
    assert not rig.call("terminate_episode").success
    rig.steps(0, 3)
    assert rig.call("start_episode").success
    rig.steps(10, 13)
    assert rig.call("mark", Named, name="odd noise").message.startswith("event name 'odd noise'")
    assert "so far are protected" in rig.call("mark", Named, name="odd").message
    assert read_manifest(rig.path).open_incident  # in the commit, while step 13 waits for an end
    assert rig.call("set_provenance", SetProvenance, key="self", value="fetch").success
    rig.steps(13, 14, reset=False)
    assert rig.call("terminate_episode").success
    assert not rig.call("terminate_episode").success
    rig.steps(14, 16, reset=False)
    rig.call("start_episode")
    rig.steps(20, 22)
    assert rig.call("discard_episode").message.startswith("episode 1 ")
    rig.call("pause")
    rig.call("start_episode")
    rig.steps(30, 32)
    assert rig.status()["state"] == "paused"
    rig.call("resume")
    rig.steps(40, 42)
    rig.call("end_episode")
    assert json.loads(rig.call("snapshot", Named, name="v1").message)["transitions"] == 8
    assert not rig.call("snapshot", Named, name="../v2").success
    rows = rig.rows()
    assert (
        rows["next_state"] == rows["action"] == rows["reward"] == [11, 12, 13, 14, 21, 22, 41, 42]
    )
    assert (where(rows, "rare"), where(rows, "terminated")) == ([11, 12, 13], [14])
    assert where(rows, "odd") == [13]
    batch = rig.client(snapshot="v1", where={"self": "fetch"}).sample(200)
    assert set(batch["reward"]) == {14, 41, 42}
    assert not rig.status()["dropped"]


def test_an_end_by_hand_goes_to_the_last_command_and_a_discard_takes_the_whole_take(rig):
    rig.start(ARM).advertise(ARM_TOPICS)
    ends = [("terminate_episode", {}), ("mark", {"name": "success"}), ("discard_episode", {})]
    for take, (service, fields) in enumerate(ends, 1):
        assert rig.call("start_episode").success
        for command in (take, None, take, None):
            drive(rig, 0.4, command)
        assert rig.call(service, *[Named] * len(fields), **fields).success
        drive(rig, 0.4, -1)
    rig.stop()
    rows = rig.rows()
    assert where(rows, "terminated", "action") == [1, 2]
    assert where(rows, "reward", "action") == [2]
    assert set(rows["action"]) == {1, 2, 3}
    assert (
        ReplayBuffer.open(rig.path).info()["discarded_episodes"]
        == len(
            {
                episode
                for episode, action in zip(rows["episode"], rows["action"], strict=True)
                if action == 3
            }
        )
        > 1
    )


def test_a_mark_flags_the_last_step_before_the_call_and_outlives_a_kill(rig):
    rig.start({"step": {"rate": None, "outcome": "before_state"}}).advertise().steps(0, 20)
    rig.wait_for_steps(20)
    assert rig.call("mark", Named, name="odd").success
    rig.process.kill()
    rig.process.wait()
    assert where(rig.rows(), "odd") == [20]


def test_a_late_reward_is_named_with_its_line_in_the_log_the_status_and_the_diagnostics(rig):
    reports = []
    rig.node.create_subscription(
        DiagnosticArray, "/diagnostics", lambda m: reports.extend(m.status), 10
    )
    rig.start().advertise()
    states = itertools.count()

    def step_and_look():
        rig.publish("state", state := next(states))
        rig.publish("action", state)
        time.sleep(0.05)  # the reward node's lag, and then the rest of the period
        rig.publish("reward", state)
        time.sleep(0.05)
        rig.runtime.executor.spin_once(0)
        return [
            v.value for r in reports for v in r.values if v.key == "advice" and r.level == r.WARN
        ]

    for text in (wait_for(step_and_look, "the advice")[0], rig.status()["advice"][0], rig.log):
        assert "write `reward: {topic: reward, delay: 0." in text


@pytest.mark.parametrize("trigger", ["state", None])
def test_no_row_crosses_a_restart_of_the_environment(rig, trigger):
    rig.start({"step": {"trigger": trigger}, "reward": None})
    rig.advertise({name: DEFAULT_TOPICS[name] for name in ("state", "action")})
    for first in (0, 1000):
        if first:  # the old publisher stays listed, as a killed one does
            rig.advertise({"state": DEFAULT_TOPICS["state"]})
        for state in range(first, first + 50):
            rig.publish("state", state)
            rig.publish("action", state)
            time.sleep(0.02)
    rig.stop()
    rows = rig.rows()
    assert {
        (x // 1000, y // 1000) for x, y in zip(rows["state"], rows["next_state"], strict=True)
    } == {(0, 0), (1, 1)}


def test_a_press_ends_when_the_bumpers_node_restarts(rig):
    config = ARM | {"events": {"bump": "bump"}, "reward": None, "episode": {}}
    rig.start(config).advertise({name: ARM_TOPICS[name] for name in ("state", "action")})
    with Runtime("bumper", namespace=rig.namespace) as first:
        bump = first.node.create_publisher(Bool, "bump", 10)
        wait_for(bump.get_subscription_count, "the recorder")
        rig.status()
        for value in (False, True):
            bump.publish(Bool(data=value))
        drive(rig, 0.6, 1)
        with Runtime("bumper", namespace=rig.namespace) as second:
            wait_for(second.node.create_publisher(Bool, "bump", 10).get_subscription_count, "it")
            wait_for(
                lambda: (
                    drive(rig, 0.4, 2) or (rig.status()["steps"] > 5 and not rig.rows()["bump"][-1])
                ),
                "the press to end",
                15,
            )
    assert any(rig.rows()["bump"])
