"""Run the policy on the robot, and take new weights from the learner between episodes."""

import argparse
import signal
import sys
import time
from collections import deque
from pathlib import Path

import numpy as np
import rclpy
import torch
from policy import WEIGHTS_QOS, WEIGHTS_TOPIC, features, new_policy
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import Float32MultiArray

from replay_buffer_ros import RobotEnv

NOISE, WINDOW, GOAL = 0.15, 20, 0.9

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--seconds", type=float, default=300, help="of robot time, at most")
arguments, _ = parser.parse_known_args()
torch.manual_seed(arguments.seed)
random, policy, version = np.random.default_rng(arguments.seed), new_policy(), 0


def on_weights(message):
    global version
    torch.nn.utils.vector_to_parameters(torch.tensor(message.data), policy.parameters())
    version += 1


signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the `with` block ends
rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
node = rclpy.create_node("actor")
node.create_subscription(Float32MultiArray, WEIGHTS_TOPIC, on_weights, WEIGHTS_QOS)

with RobotEnv(
    Path(__file__).with_name("arm.yaml"), namespace=node.get_namespace(), timeout=120
) as env:
    start, steps, unaided = time.monotonic(), 0, deque([False] * WINDOW, WINDOW)
    while time.monotonic() - start < arguments.seconds and np.mean(unaided) < GOAL:
        rclpy.spin_once(node, timeout_sec=0)
        env.set_provenance(policy_version=version)
        observation, _ = env.reset()
        is_over = was_helped = False
        while not is_over:
            with torch.no_grad():
                action = policy(features(observation)).numpy() + random.normal(0, NOISE, 3)
            observation, reward, terminated, truncated, info = env.step(action)
            is_over, steps = terminated or truncated, steps + 1
            was_helped |= "intervention" in info["events"]
        unaided.append(terminated and not was_helped)
        outcome = ("success" if terminated else "failure") + " with help" * was_helped
        print(
            f"{time.monotonic() - start:4.0f} s, {steps:4} steps, weights {version:3}: "
            f"{outcome:17} {np.mean(unaided):4.0%} of the last {WINDOW} without help",
            flush=True,
        )
