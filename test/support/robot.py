"""A robot for RobotEnv, on a thread. Its state says what it last executed, and in which episode."""

import threading
import time
from contextlib import contextmanager

from geometry_msgs.msg import Twist
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Bool, Float64MultiArray
from std_srvs.srv import Trigger

from replay_buffer_ros.nodes.runtime import Runtime

from support.buffers import photo

HUMAN = 0.75
CONFIG = {
    "step": {"by": "env", "rate": 20},
    "observation": {"state": {"topic": "state", "max_age": 1}},
    "action": {"topic": "cmd", "fields": ["linear.x", "angular.z"], "bounds": [[-1, 1], [-2, 2]]},
    "reward": {"expression": "next.state[2] + 10 * success"},
    "events": {"success": {"by": "operator"}},
    "episode": {"reset_service": "reset"},
}
HELPED = CONFIG | {
    "observation": CONFIG["observation"] | {"camera": {"topic": "camera", "max_age": 1}},
    "intervention": {
        "control": "helping",
        "proposal": {"topic": "proposal", "fields": ["linear.x", "angular.z"]},
    },
}


class Robot:
    """The state is the episode, the commands so far, and the last one's `linear.x`."""

    def __init__(self, namespace, subscriptions=None, hz=200):
        self.runtime = Runtime("machine", namespace=namespace)
        self.node = node = self.runtime.node
        self.heard, self.episode, self.speed = [], 0, 0.0
        self.is_alive, self.is_helped = True, lambda: False
        self.while_resetting = lambda: None
        kinds = {
            "state": Float64MultiArray, "camera": CompressedImage, "helping": Bool,
            "terminated": Bool,
        }  # fmt: skip
        self.out = {name: node.create_publisher(kind, name, 100) for name, kind in kinds.items()}
        self.subscriptions = [
            node.create_subscription(kind, name, lambda m, n=name: self._hear(n, m), 1000)
            for name, kind in ({"cmd": Twist} if subscriptions is None else subscriptions).items()
        ]
        if "proposal" in (subscriptions or ()):
            self.out["cmd"] = node.create_publisher(Twist, "cmd", 100)
        node.create_service(Trigger, "reset", self._reset)
        node.create_timer(1 / hz, self._sense)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._spin)
        self._thread.start()

    def _spin(self):
        while not self._stopping.is_set():
            self.runtime.executor.spin_once(0.02)

    def _hear(self, topic, message):
        self.heard.append((topic, message))
        if topic == "proposal":
            self.out["helping"].publish(Bool(data=(is_helped := self.is_helped())))
            if is_helped:
                (message := Twist()).linear.x = HUMAN
            self.out["cmd"].publish(message)
        self.speed = message.linear.x if isinstance(message, Twist) else 0.0

    def _reset(self, _, response):
        time.sleep(0.02)  # as a real one takes time, in which old states are still on their way
        self.while_resetting()
        self.episode, response.success = self.episode + 1, True
        return response

    def _sense(self):
        if self.is_alive:
            self.out["state"].publish(
                Float64MultiArray(data=[self.episode, len(self.heard), self.speed])
            )
            self.out["camera"].publish(
                CompressedImage(format="jpeg", data=photo(2 * len(self.heard))[0])
            )

    @property
    def twists(self):
        return [(each.linear.x, each.angular.z) for _, each in self.heard]

    def close(self):
        self._stopping.set()
        self._thread.join()
        self.runtime.close()


@contextmanager
def running(*arguments, **options):
    robot = Robot(*arguments, **options)
    try:
        yield robot
    finally:
        robot.close()
