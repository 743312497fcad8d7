"""A planar arm in real time, as a plain ROS node, and a script that stands in for a person.

It knows nothing of the buffer. The helper shows the first episodes, and later takes over for a
moment whenever the policy stops getting closer.
"""

import argparse
import io
import time
from collections import deque
from contextlib import suppress

import numpy as np
import rclpy
from geometry_msgs.msg import PointStamped, TransformStamped
from PIL import Image, ImageDraw
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CompressedImage, JointState
from std_msgs.msg import Bool, Float32MultiArray
from std_srvs.srv import Trigger

from replay_buffer_ros.nodes.compat.interface_build import provide_tf_messages

provide_tf_messages()  # only a pip install lacks them
from tf2_msgs.msg import TFMessage  # noqa: E402

JOINTS = ["shoulder", "elbow", "wrist"]
FRAMES = ["base", "upper_arm", "forearm", "tool"]
LINKS = np.array([0.4, 0.3, 0.2])
HOME = np.array([0.3, 1.1, 0.8])
WATCHDOG_S = 0.25
PATIENCE, TAKEOVER = 6, 4  # in commands


def corners(angles):
    """The base, and the end of each link."""
    headings = np.cumsum(angles)
    reach = LINKS[:, None] * np.column_stack((np.cos(headings), np.sin(headings)))
    return np.vstack(([0, 0], np.cumsum(reach, axis=0)))


class Arm(Node):
    def __init__(self, seed, demonstrations, helps):
        super().__init__("arm")
        self.random, self.demonstrations, self.helps = (
            np.random.default_rng(seed),
            demonstrations,
            helps,
        )
        self.episode = -1
        self.moved = self.commanded = time.monotonic()
        self.reset()
        kinds = {
            "joint_states": JointState, "tf": TFMessage, "target": PointStamped,
            "camera/compressed": CompressedImage, "velocities": Float32MultiArray, "helping": Bool,
        }  # fmt: skip
        self.out = {name: self.create_publisher(kind, name, 10) for name, kind in kinds.items()}
        self.create_subscription(Float32MultiArray, "policy/velocities", self.on_proposal, 1)
        self.create_service(Trigger, "reset", self.on_reset)
        self.create_timer(1 / 50, self.move)
        self.create_timer(1 / 15, self.photograph)

    def reset(self):
        self.angles = HOME + self.random.uniform(-0.3, 0.3, 3)
        self.target = corners(HOME + self.random.uniform(-0.8, 0.8, 3))[-1]
        self.velocities, self.command = np.zeros(3), np.zeros(3)
        self.distances, self.helping = deque(maxlen=PATIENCE), 0

    def on_reset(self, request, response):
        self.episode += 1
        self.reset()
        response.success = True
        return response

    def on_proposal(self, proposal):
        points = corners(self.angles)
        error = self.target - points[-1]
        self.distances.append(np.linalg.norm(error))
        is_stuck = len(self.distances) == PATIENCE and self.distances[-1] > 0.9 * self.distances[0]
        if self.episode < self.demonstrations or (self.helps and is_stuck):
            self.helping = TAKEOVER
        command = np.array(proposal.data)
        self.out["helping"].publish(Bool(data=self.helping > 0))
        if self.helping:
            self.helping -= 1
            self.distances.clear()
            jacobian = (points[-1] - points[:-1])[:, ::-1].T * [[-1], [1]]
            command = jacobian.T @ np.linalg.solve(
                jacobian @ jacobian.T + 0.01 * np.eye(2), 5 * error
            )
            command = command / max(1, abs(command).max()) + self.random.normal(0, 0.1, 3)
        self.command, self.commanded = command.clip(-1, 1), time.monotonic()
        self.out["velocities"].publish(Float32MultiArray(data=self.command.tolist()))

    def move(self):
        time.sleep(self.random.uniform(0, 0.004))  # a driver's jitter
        now = time.monotonic()
        elapsed, self.moved = min(now - self.moved, 0.1), now
        wanted = self.command * (now - self.commanded < WATCHDOG_S)
        self.velocities += (wanted - self.velocities) * min(elapsed / 0.04, 1)
        self.angles += self.velocities * elapsed
        joints, target, links = JointState(name=JOINTS), PointStamped(), TFMessage()
        joints.position = (self.angles + self.random.normal(0, 0.001, 3)).tolist()
        joints.header.stamp = target.header.stamp = self.get_clock().now().to_msg()
        target.point.x, target.point.y = self.target.tolist()
        for parent, child, angle, length in zip(
            FRAMES, FRAMES[1:], self.angles, LINKS, strict=False
        ):
            link = TransformStamped(child_frame_id=child)
            link.header.frame_id, link.header.stamp = parent, joints.header.stamp
            place, turn = link.transform.translation, link.transform.rotation
            place.x, place.y = length * np.cos(angle), length * np.sin(angle)
            turn.z, turn.w = np.sin(angle / 2), np.cos(angle / 2)
            links.transforms.append(link)
        for name, message in (("joint_states", joints), ("tf", links), ("target", target)):
            self.out[name].publish(message)

    def photograph(self):
        image, file = Image.new("RGB", (128, 128), "white"), io.BytesIO()
        x, y = 64 + self.target * [64, -64]
        ImageDraw.Draw(image).ellipse((x - 3, y - 3, x + 3, y + 3), "red")
        ImageDraw.Draw(image).line(
            (64 + corners(self.angles) * [64, -64]).ravel().tolist(), "navy", 3
        )
        image.save(file, "JPEG")
        self.out["camera/compressed"].publish(CompressedImage(format="jpeg", data=file.getvalue()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alone", action="store_true", help="no demonstrations and no takeovers")
    arguments, _ = parser.parse_known_args()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    with suppress(KeyboardInterrupt):
        rclpy.spin(Arm(arguments.seed, 0 if arguments.alone else 5, not arguments.alone))
