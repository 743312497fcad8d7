"""Publishers that disagree with each other, or with us, about a topic."""

import subprocess
from contextlib import ExitStack

import pytest
from geometry_msgs.msg import Twist, TwistStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Bool, Float32

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.nodes.recorder import listener
from replay_buffer_ros.nodes.runtime import Runtime
from replay_buffer_ros.steps.items import Handover, Loss
from replay_buffer_ros.steps.timeline import Timeline

from support.processes import python_process, wait_for

LATCHED = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)

# Announces another hash for Float32, as it would if built from an edited Float32.msg.
EDITED_DEFINITION = """
import ctypes, sys, time
from std_msgs.msg import Float32
from replay_buffer_ros.nodes.runtime import Runtime

Float32.__class__.__import_type_support__()
get_hash = ctypes.CDLL("libstd_msgs__rosidl_generator_c.so").std_msgs__msg__Float32__get_type_hash
get_hash.restype = ctypes.c_void_p
with open("/proc/self/mem", "r+b") as memory:
    memory.seek(get_hash(None) + 1)
    memory.write(b"edited")
runtime = Runtime("driver", namespace=sys.argv[1])
publisher = runtime.node.create_publisher(Float32, "x", 10)
while True:
    publisher.publish(Float32(data=1.0))
    time.sleep(0.01)
"""


class Ear:
    """A listener to the topic `x`, in place of whose `Arrivals` this collects the items."""

    def __init__(self, node):
        self.items = []
        line = Timeline(Config.model_validate({"observation": {"x": "x"}, "action": "a"}))
        self.listener = listener.Listener(node, self, ["x"], line)
        self.topic = self.listener.topics["x"]
        self.handovers = []

    def push(self, item):
        if type(item) is Handover:
            self.handovers.append(item)
        else:
            self.items.append(item)

    def watch(self, topic, host):
        pass

    def receive(self, message, *details):
        self.items.append(message)

    def until(self, condition, what):
        wait_for(lambda: self.listener.discover() or self.listener.drain() or condition(), what)


@pytest.fixture
def ear(rig):
    return Ear(rig.node)


@pytest.fixture
def new_node(rig):
    """Within one process, Fast DDS may miss a subscription that replaces one it has not seen."""
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(Runtime(name, namespace=rig.namespace)).node


def test_messages_built_from_another_definition_are_never_decoded(rig, ear):
    with python_process(EDITED_DEFINITION, rig.namespace, stdin=subprocess.DEVNULL) as driver:
        try:
            ear.until(lambda: len(ear.items) > 3, "messages")
        finally:
            driver.kill()
    assert type(ear.items[-1]) is Loss
    for message in (item for item in ear.items if type(item) is not Loss):
        with pytest.raises(UnusableError, match="another definition of std_msgs/msg/Float32"):
            _ = message.content
    assert "build both from the same" in ear.listener.problems()["x"]


def test_of_two_types_the_one_that_the_robot_hears_is_recorded(ear, new_node):
    new_node("teleop").create_publisher(Twist, "x", 10)
    ear.until(lambda: ear.topic.inbox.subscription, "the first publisher")
    planner = (node := new_node("planner")).create_publisher(TwistStamped, "x", 10)
    ear.until(lambda: ear.topic.doubt and node.count_subscribers("x"), "the second publisher")
    assert "only geometry_msgs/msg/Twist is recorded" in ear.listener.problems()["x"]
    new_node("base").create_subscription(TwistStamped, "x", print, 10)
    ear.until(lambda: planner.publish(TwistStamped()) or ear.items, "a command")
    assert type(ear.items[0].content) is TwistStamped
    assert not ear.listener.problems()


def test_a_latched_goal_is_heard_beside_a_volatile_publisher_and_only_once(rig, ear, new_node):
    script, viewer = new_node("script"), new_node("viewer")
    latched = script.create_publisher(Float32, "x", LATCHED)
    latched.publish(Float32(data=1.0))
    volatile = viewer.create_publisher(Float32, "x", 10)
    wait_for(lambda: rig.node.count_publishers("x") == 2, "both publishers")
    ear.listener.discover()
    wait_for(volatile.get_subscription_count, "the volatile publisher to be heard from the start")
    ear.until(lambda: ear.items, "the latched goal")
    ear.until(lambda: volatile.publish(Float32(data=2.0)) or len(ear.items) > 1, "a new goal")
    restarted = new_node("script").create_publisher(Float32, "x", LATCHED)
    restarted.publish(Float32(data=2.5))
    ear.until(lambda: ear.items[-1].content.data == 2.5, "a goal that was latched later")
    viewer.destroy_publisher(volatile)
    ear.until(lambda: ear.topic.offer.latched, "the viewer to leave")
    latched.publish(Float32(data=3.0))
    ear.until(lambda: ear.items[-1].content.data == 3, "the last goal")
    goals = [message.content.data for message in ear.items]
    assert goals == [1, *[2] * (len(goals) - 3), 2.5, 3]
    assert all(message.latched for message in ear.items)


def test_a_type_that_cannot_be_loaded_counts_as_lost_messages(ear, new_node, monkeypatch):
    new_node("bumper").create_publisher(Bool, "x", 10)
    monkeypatch.delattr("std_msgs.msg.Bool")
    ear.until(lambda: ear.items, "the loss")
    assert [type(item) for item in ear.items] == [Loss]
    assert "source the workspace that has it" in ear.listener.problems()["x"]


def test_only_a_namesake_takes_over_from_a_publisher_that_is_still_listed(ear, new_node):
    def press(publisher):
        ear.items.clear()
        ear.until(lambda: publisher.publish(Bool(data=True)) or ear.items, "a press")
        return ear.items[0].senders

    first = press((bumper := new_node("bumper")).create_publisher(Bool, "x", 10))
    bumper.create_publisher(Bool, "x", 10)
    new_node("viewer").create_publisher(Bool, "x", 10)
    ear.until(lambda: len(ear.topic.roster.live) == 3, "more publishers")
    assert len(first & ear.topic.roster.live) == 1
    before = ear.topic.roster.live
    assert not ear.handovers
    restarted = new_node("bumper").create_publisher(Bool, "x", 10)
    ear.until(lambda: ear.handovers, "the restart")
    assert first.isdisjoint(ear.handovers[0].live)
    assert press(restarted) & ear.handovers[0].live - before
