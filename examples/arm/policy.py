"""What the actor and the learner share: the network, and how its weights travel."""

import numpy as np
import torch
from rclpy.qos import DurabilityPolicy, QoSProfile
from torch import nn

OBSERVATIONS = ["joints", "tool", "target"]
FEATURES, ACTIONS = 8, 3
# The weights are one array of floats, which cannot carry code as a pickle can.
WEIGHTS_TOPIC = "weights"
WEIGHTS_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)

torch.set_num_threads(1)


def features(values, prefix=""):
    """Of one observation, or of a batch's with the prefix of its columns."""
    joints, tool, target = (values[prefix + name] for name in OBSERVATIONS)
    headings, error = joints.cumsum(-1), np.tanh(5 * (target - tool[..., :2]))
    return torch.as_tensor(np.concatenate((np.cos(headings), np.sin(headings), 3 * error), -1))


def network(inputs, outputs):
    def layer(size):
        return nn.Linear(size, 64), nn.LayerNorm(64), nn.ReLU()

    return nn.Sequential(*layer(inputs), *layer(64), nn.Linear(64, outputs))


def new_policy():
    return nn.Sequential(network(FEATURES, ACTIONS), nn.Tanh())
