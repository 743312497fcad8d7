"""A buffer node in its own process, and plain rclpy publishers to talk to it."""

import json
import os
import signal
import subprocess
import uuid

import pytest
from rclpy.qos import QoSProfile
from rclpy.utilities import get_rmw_implementation_identifier
from std_msgs.msg import Bool, Float32, Float32MultiArray
from std_srvs.srv import Trigger

from replay_buffer_ros import ReplayBuffer, ReplayClient
from replay_buffer_ros.nodes.demo.supervisor import local_environment
from replay_buffer_ros.nodes.runtime import Runtime
from replay_buffer_ros.nodes.service.caller import Caller

from support.buffers import stored
from support.processes import COMMAND, PROJECT_ROOT, server_of, wait_for

needs_fast_dds = pytest.mark.skipif(
    "fastrtps" not in get_rmw_implementation_identifier(), reason="it is about Fast DDS itself"
)
DEFAULT_TOPICS = {
    "state": Float32MultiArray,
    "action": Float32MultiArray,
    "reward": Float32,
    "collision": Bool,
    "terminated": Bool,
}


def prepare_for_cameras():
    """For a script: keep DDS to this host, and give it the profile for large messages."""
    environment, profile = local_environment(), PROJECT_ROOT / "config/fastdds_large_messages.xml"
    os.environ.clear()
    os.environ.update(environment)
    for name in ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE"):
        os.environ[name] = str(profile)


class Rig:
    def __init__(self, directory):
        self.namespace = f"/test_{uuid.uuid4().hex[:8]}"
        self.directory, self.path = directory, directory / "buffer"
        self.runtime = Runtime("robot", namespace=self.namespace)
        self.node = self.runtime.node
        self.caller = Caller("replay_buffer", self.namespace)
        self.publishers, self.clients, self.process, self._killed = {}, [], None, set()

    def start(self, config=None, *ros_args):
        arguments = ["--path", self.path]
        if config is not None:
            (self.directory / "config.yaml").write_text(json.dumps(config))
            arguments += ["--config", self.directory / "config.yaml"]
        return self.launch(*arguments, "--ros-args", *ros_args)

    def _listeners(self):
        found = map(self.node.get_subscriptions_info_by_topic, self.publishers)
        return [{bytes(each.endpoint_gid) for each in topic} for topic in found]

    def launch(self, *arguments):
        self._killed = set().union(*self._listeners())  # they stay listed for a while
        with (self.directory / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "record", *arguments, "-r", f"__ns:={self.namespace}"],
                stdout=log,
                stderr=log,
            )
        wait_for(
            lambda: "recording to" in self.log or self.process.poll() is not None, "the node", 200
        )
        assert self.process.poll() is None, self.log
        return self

    @property
    def server_pid(self):
        return server_of(self.process.pid)

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def advertise(self, topics=DEFAULT_TOPICS, wait=True, **qos):
        for name, kind in topics.items():
            self.publishers[name] = self.node.create_publisher(
                kind, name, QoSProfile(depth=1000, **qos)
            )
        if wait:
            self.wait_until_heard()
        return self

    def wait_until_heard(self):
        wait_for(
            lambda: all(p.get_subscription_count() for p in self.publishers.values()),
            "subscriptions",
        )
        if self._killed:
            wait_for(lambda: all(each - self._killed for each in self._listeners()), "the new node")
        self.status()  # a round trip, by which the node has matched our publishers too

    def publish(self, topic, value):
        kind = self.publishers[topic].msg_type
        if not isinstance(value, kind):
            value = kind(
                data={Float32MultiArray: [float(value)], Float32: float(value)}.get(kind, value)
            )
        self.publishers[topic].publish(value)

    def steps(self, first, last, collisions=(), reset=True):
        """Publish states `first` to `last`, each with a reward and an action of its number."""
        if reset:
            self.publish("state", first)
        for state in range(first + 1, last + 1):
            self.publish("action", state)
            self.publish("reward", state)
            self.publish("collision", state in collisions)
            self.publish("terminated", False)
            self.publish("state", state)

    def call(self, name, kind=Trigger, /, **fields):
        return self.caller.call(kind, name, kind.Request(**fields), 60)

    def status(self):
        return self.caller.status(60)

    def wait_for_steps(self, count):
        wait_for(
            lambda: self.status()["steps"] >= count, lambda: f"{count} steps: {self.status()}", 30
        )

    def client(self, **options):
        self.clients.append(ReplayClient(self.node, **{"timeout": 60} | options))
        return self.clients[-1]

    def stop(self, *signals):
        for number in signals or [signal.SIGINT]:
            self.process.send_signal(number)
        assert self.process.wait(60) == 0, self.log
        assert "Traceback" not in self.log

    def rows(self):
        columns = stored(ReplayBuffer.open(self.path)).items()
        return {name: (c[:, 0] if c.shape[1:] == (1,) else c).tolist() for name, c in columns}

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
        for each in (*self.clients, self.caller, self.runtime):
            each.close()
