"""What `inspect` drafts, checked by the rows that it gives."""

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer

from support.buffers import stored
from support.messages import build, header, number, stream, vector, with_types, write_bag

POINT = "trajectory_msgs/JointTrajectoryPoint"
TYPES = with_types(
    fc__Position="uint64 timestamp\nfloat32 x\nfloat32 speed_limit",
    fc__Setpoint="uint64 timestamp\nfloat32[3] position\nfloat32[2] yaw",
    control_msgs__JointJog="string[] joint_names\nfloat64[] displacements\nfloat64[] velocities",
    control_msgs__JointTrajectoryControllerState=f"string[] joint_names\n{POINT} reference",
)


def joints(names, position):
    return build("sensor_msgs/JointState", name=names, position=[position] * len(names))


def every(topic, make, lag=0.001, hz=50):
    return stream(topic, hz, 100 + lag, 104, make)


ARM = every("/joint_states", lambda t: joints("ab", t - 0.1))


@pytest.fixture
def drafted(cli, load, tmp_path, path):
    def drafted(*topics):
        bag = write_bag(tmp_path / "bag", [each for topic in topics for each in topic], types=TYPES)
        printed = cli("inspect", bag)
        load(bag, config=printed.out)
        return stored(ReplayBuffer.open(path)), printed.out + printed.err

    return drafted


def test_every_command_topic_is_taken_once(drafted):
    def twist(x):
        return lambda t: build("geometry_msgs/Twist", linear={"x": x, "y": float(102 < t < 102.03)})

    rows, said = drafted(
        ARM,
        every("/left/commands", lambda _: vector(1, 2), 0.004),
        every("/right/commands", lambda _: vector(3, 4), 0.005),
        every("/gripper-2/command", lambda _: number(5), 0.006),
        every("/cmd_vel", twist(6.0), 0.007),
        every("/cmd_vel_nav", twist(7.0), 0.007),
        every("/joy", lambda _: build("sensor_msgs/Joy", axes=[1]), 0.007),
    )
    assert rows["action"][0].tolist() == [6, 0, 0, 5, 1, 2, 3, 4]
    assert "/cmd_vel_nav: it seems to command the same as /cmd_vel" in said
    assert "/joy: it may be a command" in said


def test_an_arm_that_only_repeats_the_action_is_no_observation(drafted):
    rows, said = drafted(
        ARM,
        every("/handle/joint_states", lambda t: joints("ab", round(t - 0.002, 3)), 0.002),
        every("/commands", lambda t: vector(*[round(t - 0.003, 3)] * 2), 0.003),
    )
    assert rows["joint_states"].shape[1] == 2
    assert (rows["joint_states"] < rows["action"] - 0.05).all()
    assert "/handle/joint_states: it repeats the action" in said


def test_timestamps_and_unset_fields_are_left_out(drafted):
    position = lambda t: build("fc/Position", TYPES, timestamp=10**15, x=t, speed_limit=np.inf)  # noqa: E731
    target = build("fc/Setpoint", TYPES, timestamp=10**15, position=[1, 2, 3], yaw=[np.nan, 4])
    rows, _ = drafted(
        every("/fmu/out/position", position), every("/fmu/in/setpoint", lambda _: target, 0.01)
    )
    assert rows["action"][0].tolist() == [1, 2, 3, 4]
    assert rows["position"].shape[1] == 1


def test_an_imu_without_orientation_and_a_jog_of_one_joint_at_a_time(drafted):
    imu = build("sensor_msgs/Imu", orientation_covariance=[-1] + [0] * 8)
    jog = lambda t: build("control_msgs/JointJog", TYPES, joint_names="ab"[t > 102], velocities=[1])  # noqa: E731
    rows, _ = drafted(every("/imu", lambda _: imu), every("/delta_joint_cmds", jog, 0.005))
    assert rows["imu"].shape[1] == 6
    assert rows["action"].tolist() == [[1, 0]] * 20 + [[0, 1]] * 18


def test_a_controllers_set_point_is_preferred_to_its_plan(drafted):
    def state(t):
        return build(
            "control_msgs/JointTrajectoryControllerState",
            TYPES,
            joint_names="ab",
            reference={"positions": [t, t]},
        )

    plan = build(
        "trajectory_msgs/JointTrajectory", joint_names="ab", points=[{"positions": [0, 0]}]
    )
    rows, said = drafted(
        ARM, every("/arm/controller_state", state, 0.002), [(100, "/arm/joint_trajectory", plan)]
    )
    assert (rows["action"] > rows["joint_states"]).all()
    assert "/arm/joint_trajectory: it seems to command the same" in said


def test_the_draft_says_what_it_cannot_settle(drafted):
    def twist(t):
        return build(
            "geometry_msgs/TwistStamped",
            header=header(t) | {"frame_id": "base" if t < 102 else "tool"},
        )

    link = {"header": {"frame_id": "odom"}, "child_frame_id": "base"}
    rows, said = drafted(
        ARM,
        every("/twist_cmds", twist, 0.005),
        every("/tf", lambda _: build("tf2_msgs/TFMessage", transforms=[link])),
    )
    assert len(rows["id"]) == 20
    assert "this draft drops 18 steps and keeps 20" in said
    assert "sent frame 'tool', but 'base' is stored" in said
    assert "{tf: [PARENT, CHILD]} with two of base, odom" in said
