"""The gridworld as a robot: it takes one step for each action."""

import random
import time
from collections.abc import Sequence
from typing import Any

from rclpy.duration import Duration
from std_msgs.msg import Bool, Float32, Float32MultiArray, MultiArrayDimension

from replay_buffer_ros.errors import ReplayBufferError
from replay_buffer_ros.gridworld.world import Cell, World
from replay_buffer_ros.nodes.runtime import TOPIC_QOS, Runtime
from replay_buffer_ros.nodes.stopping import Stop

#: The label of a state that ends an episode, which needs no action.
FINAL = "final"
_PATIENCE_S = 120
_POLL_S = 0.05
_DISCOVERY_S = 7
_OUTCOME_TOPICS = {"reward": Float32, "collision": Bool, "terminated": Bool, "truncated": Bool}


def simulate(
    world: World, steps: int, rate: float, seed: int | None, ros_args: Sequence[str], stop: Stop
) -> None:
    with Runtime("gridworld", ros_args) as runtime:
        Sim(runtime, world, random.Random(seed), stop).run(steps, rate)


class Sim:
    def __init__(self, runtime: Runtime, world: World, chance: random.Random, stop: Stop) -> None:
        self._runtime = runtime
        self._node = node = runtime.node
        self._world = world
        self._chance = chance
        self._stop = stop
        self._publishers = {
            name: node.create_publisher(kind, name, TOPIC_QOS)
            for name, kind in (_OUTCOME_TOPICS | {"state": Float32MultiArray}).items()
        }
        self._actions = node.create_subscription(Float32MultiArray, "action", self._take, TOPIC_QOS)
        self._action: int | None = None
        self._policies: set[bytes] = set()
        self._new_since: float | None = None
        self._cell, self._episode_steps = world.start, 0

    def _take(self, message: Any) -> None:
        if len(message.data) == 1 and message.data[0] in (0, 1, 2, 3):
            self._action = int(message.data[0])
        else:
            self._node.get_logger().warning(f"an action is one number from 0 to 3: {message.data}")

    def run(self, steps: int, rate: float) -> None:
        period, stepped_at = 1 / rate if rate else 0, time.monotonic()
        for number in range(1, steps + 1):
            if (action := self._await_action()) is None:
                break
            if (left := stepped_at + period - time.monotonic()) > 0:
                time.sleep(left)
                stepped_at += period
            else:
                stepped_at = time.monotonic()
            self._step(action, last=number == steps)
        for publisher in self._publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=0.2 if self._stop.requested else 5))

    def _await_action(self) -> int | None:
        deadline = time.monotonic() + _PATIENCE_S
        check_at = time.monotonic() + _POLL_S
        while self._action is None and not self._stop.requested:
            self._runtime.executor.spin_once(_POLL_S)
            if self._action is None and (now := time.monotonic()) > check_at:
                self._greet_new_policy()
                check_at = now + _POLL_S
                if now > deadline:
                    raise ReplayBufferError(
                        f"no action came for {_PATIENCE_S} s: start a learner and a buffer node"
                    )
        action, self._action = self._action, None
        return None if self._stop.requested else action

    def _greet_new_policy(self) -> None:
        """Begin an episode for a policy that has not seen the state, once everyone is listening."""
        publishers = self._node.get_publishers_info_by_topic(self._actions.topic_name)
        policies = {bytes(publisher.endpoint_gid) for publisher in publishers}
        if not policies - self._policies:
            return
        self._new_since = self._new_since or time.monotonic()
        counts = {name: each.get_subscription_count() for name, each in self._publishers.items()}
        # Killed nodes stay listed for a while, so two listeners need not include the new policy.
        all_known = counts["state"] - counts["reward"] >= len(policies)
        overdue = time.monotonic() - self._new_since > _DISCOVERY_S
        if all(counts.values()) and counts["state"] >= 2 and (all_known or overdue):
            self._policies, self._new_since = self._policies | policies, None
            self._reset()

    def _reset(self) -> None:
        self._cell, self._episode_steps = self._world.start, 0
        self._publish_state(self._cell, final=False)

    def _step(self, action: int, last: bool) -> None:
        outcome = self._world.step(self._cell, action, self._chance)
        self._cell, self._episode_steps = outcome.cell, self._episode_steps + 1
        timed_out = last or self._episode_steps >= self._world.max_steps
        truncated = timed_out and not outcome.terminated
        values = (float(outcome.reward), outcome.collision, outcome.terminated, truncated)
        for (name, kind), value in zip(_OUTCOME_TOPICS.items(), values, strict=True):
            self._publishers[name].publish(kind(data=value))
        self._publish_state(self._cell, final=outcome.terminated or truncated)
        if (outcome.terminated or truncated) and not last:
            self._reset()

    def _publish_state(self, cell: Cell, final: bool) -> None:
        message = Float32MultiArray(data=[float(each) for each in cell])
        message.layout.dim = [
            MultiArrayDimension(label=FINAL if final else "cell", size=2, stride=2)
        ]
        self._publishers["state"].publish(message)
