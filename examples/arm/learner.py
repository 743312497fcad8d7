"""TD3 (Fujimoto et al., 2018), with half of each batch from the helper, whom it also imitates."""

import argparse
import copy
from array import array

import rclpy
import torch
from policy import (
    ACTIONS,
    FEATURES,
    OBSERVATIONS,
    WEIGHTS_QOS,
    WEIGHTS_TOPIC,
    features,
    network,
    new_policy,
)
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import Float32MultiArray
from torch.nn.functional import mse_loss

from replay_buffer_ros import ReplayClient

BATCH, UPDATES_PER_STEP, PUBLISH_EVERY = 128, 6, 30

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--alone", action="store_true", help="there will be no help to learn from")
parser.add_argument("--mirror", help="a directory, for a learner on another machine")
arguments, _ = parser.parse_known_args()
torch.manual_seed(arguments.seed)

policy = new_policy()
critics = torch.nn.ModuleList(network(FEATURES + ACTIONS, 1) for _ in range(2))
targets = copy.deepcopy(critics)
improve_policy = torch.optim.Adam(policy.parameters(), 1e-3, fused=True)
improve_critics = torch.optim.Adam(critics.parameters(), 1e-3, fused=True)


def values(networks, states, actions):
    return torch.cat([each(torch.cat((states, actions), 1)) for each in networks], 1)


def descend(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
node = rclpy.create_node("learner")
weights = node.create_publisher(Float32MultiArray, WEIGHTS_TOPIC, WEIGHTS_QOS)
# The same buffer twice: once for the helper's steps, and once for all.
halves = {
    "buffers": ["live", "live"],
    "where": [{"event.intervention": True}, {}],
    "shares": [1, 1],
}

with ReplayClient(
    node,
    mirror=arguments.mirror,
    observations=OBSERVATIONS,
    columns=["event.intervention"],
    gamma=0.9,
    min_size=20,
    updates_per_step=UPDATES_PER_STEP,
    seed=arguments.seed,
    timeout=120,
    **{} if arguments.alone else halves,
) as client:
    for update, batch in enumerate(client.batches(BATCH, per_call=UPDATES_PER_STEP), 1):
        states, next_states = features(batch, "observation."), features(batch, "next_observation.")
        actions, rewards, discounts, helped = (
            torch.as_tensor(batch[key])
            for key in ("action", "reward", "discount", "event.intervention")
        )
        with torch.no_grad():
            next_actions = (policy(next_states) + 0.1 * torch.randn_like(actions)).clamp(-1, 1)
            next_values = values(targets, next_states, next_actions).min(1).values.clamp(0, 1)
        wanted = (rewards + discounts * next_values)[:, None].expand(-1, 2)
        descend(improve_critics, mse_loss(values(critics, states, actions), wanted))

        chosen = policy(states)
        imitation = (helped * (chosen - actions).square().sum(1)).mean()
        descend(improve_policy, 0.3 * imitation - values(critics[:1], states, chosen).mean())
        with torch.no_grad():
            for target, critic in zip(targets.parameters(), critics.parameters(), strict=True):
                target.lerp_(critic, 0.02)
        if update % PUBLISH_EVERY == 0:
            flat = torch.nn.utils.parameters_to_vector(policy.parameters()).detach().numpy()
            weights.publish(Float32MultiArray(data=array("f", flat.tobytes())))
