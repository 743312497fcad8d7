"""RobotEnv on real DDS, against a robot that reports what it was sent."""

import json
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from gymnasium.utils.env_checker import check_env
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float32MultiArray, Float64, Int32
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory

from replay_buffer_ros import ReplayBuffer, RobotEnv
from replay_buffer_ros.errors import InvalidInputError, NotReadyError, ServiceTimeoutError
from replay_buffer_ros.nodes.service.caller import Caller

from support import env_load
from support.buffers import stored
from support.processes import python_process, wait_for
from support.robot import CONFIG, running


@pytest.fixture
def namespace():
    return f"/env_{uuid.uuid4().hex[:8]}"


@pytest.fixture
def open_env(tmp_path, namespace):
    def open_env(config=CONFIG, **options):
        (tmp_path / "env.yaml").write_text(json.dumps(config))
        return RobotEnv(
            tmp_path / "env.yaml", **{"record": False, "namespace": namespace} | options
        )

    return open_env


@pytest.fixture
def robot(namespace):
    with running(namespace) as robot:
        yield robot


def assert_sent(robot, *twists):
    wait_for(lambda: len(robot.heard) >= len(twists), "the commands")
    assert robot.twists == [*twists]


def test_every_row_is_what_went_in_and_came_out_though_the_recorder_is_killed(tmp_path):
    assert "rows are exact after 1 kills" in env_load.run(tmp_path, 30, 110, 1)


def test_only_the_clipped_actions_are_sent_and_a_stop_at_each_end(open_env, robot):
    with open_env(CONFIG | {"episode": {"reset_service": "reset", "max_steps": 2}}) as env:
        assert (env.action_space.low.tolist(), env.action_space.high.tolist()) == ([-1, -2], [1, 2])
        with pytest.raises(InvalidInputError, match="call reset first"):
            env.step([0, 0])
        assert env.reset()[0]["state"][0] == 1
        for wrong, cause in (
            ([0, np.nan], "not finite"),
            ([np.inf, 0], "not finite"),
            ([0], "shape"),
        ):
            with pytest.raises(InvalidInputError, match=cause):
                env.step(wrong)
        assert env.step([5, -5])[4]["action"].tolist() == [1, -2]
        assert env.step([0.25, 0])[3]
        assert env.reset()[0]["state"][0] == 2
        env.step([0.5, 0])
        env.reset()
        env.step([0.75, 0])
    assert_sent(robot, (1, -2), (0.25, 0), (0, 0), (0.5, 0), (0, 0), (0.75, 0), (0, 0))


def test_each_kind_of_message_in_one_action(open_env, namespace):
    kinds = {
        "a": TwistStamped, "b": Float64, "c": Int32, "d": Float32MultiArray, "e": JointState,
        "f": JointTrajectory,
    }  # fmt: skip
    keys = {
        "a": {"fields": ["linear"], "frame": "base"},
        "d": {"shape": 2},
        "e": {"joints": ["q", "p"], "fields": ["velocity"]},
        "f": {"joints": ["z"], "type": "trajectory_msgs/msg/JointTrajectory"},
    }
    action = [{"topic": name, "bounds": [-20, 20], **keys.get(name, {})} for name in kinds]
    with running(namespace, kinds) as robot:
        with open_env(CONFIG | {"action": action}) as env:
            env.reset()
            with pytest.raises(InvalidInputError, match="int64 cannot store"):
                env.step(np.full(10, 0.5))
            assert env.step(np.arange(1, 11))[4]["action"].tolist() == [*range(1, 11)]
        wait_for(lambda: len(robot.heard) == 7, "the commands and one stop")
        first, stop = (each for name, each in robot.heard if name == "a")
        got = dict(robot.heard)
    assert (first.twist.linear.z, first.header.frame_id, stop.twist) == (3, "base", Twist())
    assert first.header.stamp.sec
    assert (got["b"].data, got["c"].data, got["d"].data.tolist()) == (4, 5, [6, 7])
    assert (got["e"].name, got["e"].velocity.tolist(), len(got["e"].position)) == (
        ["q", "p"],
        [8, 9],
        0,
    )
    (point,) = got["f"].points
    assert (point.positions.tolist(), point.time_from_start.nanosec) == ([10], 50_000_000)


@pytest.mark.parametrize(
    ("kind", "keys", "cause"),
    [
        (Twist, {"bounds": None}, "needs finite `bounds`"),
        (Twist, {"bounds": [[0, 1]] * 3}, "takes 6 numbers, but bounds has 3"),
        (PoseStamped, {}, "only a Twist"),
        (Float32MultiArray, {}, "give its `shape`"),
        (JointState, {}, "list its `joints`"),
    ],
)
def test_an_action_that_leaves_something_open_is_refused(open_env, namespace, kind, keys, cause):
    with running(namespace, {"cmd": kind}) as robot, pytest.raises(InvalidInputError, match=cause):
        open_env(CONFIG | {"action": {"topic": "cmd", "bounds": [0, 1]} | keys})
    assert not robot.heard


def test_a_dead_sensor_truncates_and_no_episode_starts_without_it(open_env, robot):
    with open_env(CONFIG | {"observation": {"state": {"topic": "state", "max_age": 0.3}}}) as env:
        env.reset()
        robot.is_alive, sent = False, 1
        while not (outcome := env.step([0.5, 0]))[3]:
            sent += 1
        assert "state was silent" in outcome[4]["problem"]
        env._timeout = 0.2
        with pytest.raises(NotReadyError, match="state was silent"):
            env.reset()
        env._timeout, robot.is_alive = 30, True
        env.reset()
        robot.is_alive = False
        wait_for(lambda: env._senses.steps.line.now[0] > env._due + 4e8, "the policy to be slow")
        *_, truncated, info = env.step([1, 1])
        assert (truncated, info["late"], env.late_steps > 0) == (True, True, True)
    assert_sent(robot, *[(0.5, 0)] * sent, (0, 0))


def test_a_missing_subscriber_is_named(open_env, robot):
    with pytest.raises(NotReadyError, match="nothing subscribes to /env_.*/elsewhere"):
        open_env(CONFIG | {"action": CONFIG["action"] | {"topic": "elsewhere"}}, timeout=0.2)
    with open_env() as env:
        env.reset()
        robot.node.destroy_subscription(robot.subscriptions[0])
        problem = wait_for(lambda: env.step([0, 0])[4].get("problem"), "the truncation")
        assert "nothing subscribes" in problem


def test_an_end_from_the_robot_terminates(open_env, robot):
    with open_env() as env:
        env.reset()
        wait_for(robot.out["terminated"].get_subscription_count, "the subscription")
        robot.node.create_timer(0.13, lambda: robot.out["terminated"].publish(Bool(data=True)))
        while not any((outcome := env.step([0.5, 0]))[2:4]):
            pass
        assert outcome[2:4] == (True, False)


@pytest.mark.parametrize("case", ["between steps", "and a pause", "before the first step"])
def test_nothing_is_sent_after_an_end_that_came_while_the_policy_was_thinking(
    open_env, robot, case
):
    with open_env() as env:
        env.reset()
        wait_for(robot.out["terminated"].get_subscription_count, "the subscription")
        if has_moved := case != "before the first step":
            env.step([0.5, 0])
        robot.out["terminated"].publish(Bool(data=True))
        wait_for(env._steps.reported_end, "the end to arrive")
        if case == "and a pause":
            assert env._calls._call("pause", "").result(30) == "paused"
            assert_sent(robot, (0.5, 0), (0, 0))
        *_, terminated, truncated, info = env.step([1, 1])
        assert (terminated, truncated) == (has_moved, not has_moved)
        assert not has_moved or info["action"].tolist() == [0.5, 0]
    assert_sent(robot, *[(0.5, 0), (0, 0)] * has_moved)


def test_a_pause_stops_the_robot_at_once_and_holds_through_a_reset(open_env, robot, namespace):
    with (
        open_env() as env,
        closing(Caller("replay_buffer", namespace)) as operator,
        ThreadPoolExecutor() as actor,
    ):

        def call(name):
            assert operator.call(Trigger, name, Trigger.Request(), 30).success

        env.reset()
        env.step([0.5, 0])
        call("pause")
        assert_sent(robot, (0.5, 0), (0, 0))
        assert env.step([1, 1])[2:] == (
            False,
            True,
            {"problem": "paused", "events": [], "late": False},
        )
        call("resume")
        robot.while_resetting = lambda: call("pause")
        resetting = actor.submit(env.reset)
        wait_for(lambda: robot.episode == 2, "the reset")
        seen = env._steps.line.now[0]
        wait_for(lambda: env._steps.line.now[0] > seen + 3e8, "fresh observations")
        assert not resetting.done()
        call("resume")
        assert resetting.result()[0]["state"][0] == 2
    assert_sent(robot, (0.5, 0), (0, 0))


def test_a_proposal_in_another_order_does_not_inherit_bounds(open_env):
    proposal = {"topic": "proposal", "fields": ["angular.z", "linear.x"]}
    with pytest.raises(InvalidInputError, match="proposal needs finite `bounds`"):
        open_env(CONFIG | {"intervention": {"control": "helping", "proposal": proposal}})


def test_a_flag_that_nobody_publishes_is_named(open_env, robot, caplog):
    with open_env(CONFIG | {"events": CONFIG["events"] | {"bump": "helpng"}}):
        wait_for(lambda: "nothing publishes" in caplog.text, "the warning")
    assert "helping" in caplog.text


POLICY = """if True:
    import sys
    from replay_buffer_ros import RobotEnv
    env = RobotEnv(sys.argv[1], record=False, namespace=sys.argv[2])
    env.reset()
    env.step([0.5, 0])
    while sys.argv[3] == "Ctrl-C":
        env.step([0.5, 0])
    1 / 0"""


@pytest.mark.parametrize("mishap", ["ZeroDivisionError", "Ctrl-C"])
def test_the_robot_stops_when_the_policy_does(tmp_path, namespace, robot, mishap):
    (file := tmp_path / "env.yaml").write_text(json.dumps(CONFIG))
    with python_process(POLICY, file, namespace, mishap, stderr=subprocess.PIPE) as policy:
        if mishap == "Ctrl-C":
            wait_for(lambda: len(robot.heard) > 2, "commands")
            policy.send_signal(signal.SIGINT)
        last_line = policy.communicate()[1].splitlines()[-1]
    assert last_line.startswith(mishap.replace("Ctrl-C", "KeyboardInterrupt"))
    wait_for(lambda: robot.twists[-1] == (0, 0), "the stop")
    assert set(robot.twists[:-1]) == {(0.5, 0)}


@pytest.mark.filterwarnings("ignore::UserWarning")  # advice on unbounded and unscaled spaces
def test_gymnasiums_checker_and_stock_sac(open_env, robot):
    with open_env() as env:
        check_env(env, skip_render_check=True)
        sb3 = pytest.importorskip("stable_baselines3", reason='needs pip install ".[sb3]"')
        model = sb3.SAC("MultiInputPolicy", env, buffer_size=99, learning_starts=9, batch_size=8)
        assert model.learn(20)._n_updates == 11


def test_an_operator_judges_takes_and_an_outage_loses_nothing(rig, open_env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rig.start(CONFIG)
    options = {"record": True, "namespace": rig.namespace}
    with pytest.raises(InvalidInputError, match="step.rate was 20.0 and is now 5.0"):
        open_env(CONFIG | {"step": {"by": "env", "rate": 5}}, **options)
    with running(rig.namespace), ThreadPoolExecutor() as operator:
        with open_env(**options) as earlier:
            earlier.set_provenance(policy_version=7)
            earlier.reset()
            earlier.step([0, 0])
        env, ends = open_env(max_outage=2, **options), []
        for service in ("succeed_episode", "fail_episode", "discard_episode"):
            env.reset()
            env.step([0, 0])
            reply = operator.submit(rig.call, service)
            while not any((outcome := env.step([0, 0]))[2:4]):
                pass
            assert reply.result().success
            ends.append(outcome[1:4])
        assert ends == [(10, True, False), (0, True, False), (0, False, True)]
        listed = ReplayBuffer.open(rig.path).episodes()[1:]
        assert "policy_version" not in ReplayBuffer.open(rig.path).provenance
        assert [(each["return"], each["labels"]) for each in listed] == [
            (10, {"success": True}), (0, {"success": False}), (0, {"discard": True})
        ]  # fmt: skip
        rig.stop()
        env.reset()
        steps = []
        with pytest.raises(ServiceTimeoutError, match="max_outage, 2 s"):
            steps.extend(iter(lambda: env.step([0.5, 0])[1], None))
        env._timeout = 0
        with pytest.raises(ServiceTimeoutError, match=f"last {len(steps)} steps.*saved in"):
            env.close()
    (rescued,) = tmp_path.glob("unsent-*.zarr")
    assert stored(ReplayBuffer.open(rescued))["reward"].tolist() == steps


def test_a_discard_that_the_recorder_never_got_is_named_on_close(rig, open_env):
    rig.start(CONFIG)
    with running(rig.namespace):
        env = open_env(CONFIG, record=True, namespace=rig.namespace)
        env.reset()
        env.step([0, 0])
        wait_for(lambda: not env._courier._waiting, "the step to be stored")
        rig.stop()
        env._calls._call("discard", "")
        env._timeout = 0
        with pytest.raises(ServiceTimeoutError, match="labels {'discard': True}"):
            env.close()


def test_a_reset_stops_the_robot_even_if_it_raises(open_env, robot, monkeypatch):
    with open_env() as env:
        env.reset()
        env.step([0.5, 0])
        monkeypatch.setattr(env, "_check_usable", lambda: 1 / 0)  # as after a long outage
        with pytest.raises(ZeroDivisionError):
            env.reset()
        assert_sent(robot, (0.5, 0), (0, 0))
