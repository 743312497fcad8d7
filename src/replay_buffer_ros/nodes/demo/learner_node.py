"""Tabular Q-learning that acts on `state` and learns only from the buffer node's service."""

import random
import time
from collections.abc import Sequence
from typing import Any

from std_msgs.msg import Float32MultiArray

from replay_buffer_ros.errors import NotReadyError, ServiceTimeoutError
from replay_buffer_ros.gridworld.q_learning import QLearner
from replay_buffer_ros.gridworld.world import World
from replay_buffer_ros.nodes.client import ReplayClient
from replay_buffer_ros.nodes.demo.sim_node import FINAL
from replay_buffer_ros.nodes.runtime import TOPIC_QOS, Runtime
from replay_buffer_ros.nodes.stopping import Stop

_LOG_PERIOD_S = 2
_POLL_S = 0.05
_CATCH_UP = 4  # steps' worth of updates that one call may bring


def learn(
    world: World,
    updates_per_step: int,
    batch_size: int,
    seed: int | None,
    ros_args: Sequence[str],
    stop: Stop,
) -> None:
    with Runtime("learner", ros_args) as runtime:
        options: dict[str, Any] = {
            "gamma": world.gamma,
            "updates_per_step": updates_per_step,
            "seed": seed,
        }
        with ReplayClient(
            runtime.node, name="learner", timeout=2, local=False, **options
        ) as client:
            learner = QLearner(world, random.Random(seed))
            Learner(runtime, client, learner, batch_size, updates_per_step, stop).run()


class Learner:
    def __init__(
        self,
        runtime: Runtime,
        client: ReplayClient,
        learner: QLearner,
        batch_size: int,
        updates_per_step: int,
        stop: Stop,
    ) -> None:
        self._runtime = runtime
        self._log = runtime.node.get_logger()
        self._client = client
        self._learner = learner
        self._request = (batch_size, _CATCH_UP * updates_per_step)
        self._stop = stop
        self._state: Any = None
        self._steps = self._episodes = self._updates = 0
        self._logged_at = time.monotonic()

    def run(self) -> None:
        node, executor = self._runtime.node, self._runtime.executor
        states = node.create_subscription(Float32MultiArray, "state", self._see, TOPIC_QOS)
        # The sim starts when it finds our publisher, so by then we must hear it and know the
        # recorder. Discovery can take seconds, which would be a gap in the first step.
        while not self._stop.requested and not (
            states.get_publisher_count()
            and node.count_subscribers(states.topic_name) >= 2
            and self._learn()
        ):
            executor.spin_once(_POLL_S)
        actions = node.create_publisher(Float32MultiArray, "action", TOPIC_QOS)
        # By name, since a killed recorder and its successor would also make two listeners.
        while not self._stop.requested and not (
            {each.node_name for each in node.get_publishers_info_by_topic(states.topic_name)}
            & {each.node_name for each in node.get_subscriptions_info_by_topic(actions.topic_name)}
        ):
            executor.spin_once(_POLL_S)
        while not self._stop.requested:
            executor.spin_once(_POLL_S)
            # An action that the recorder cannot hear would be a lost step.
            if self._state is not None and actions.get_subscription_count() >= 2 and self._learn():
                action = self._learner.act((int(self._state[0]), int(self._state[1])))
                self._state, self._steps = None, self._steps + 1
                actions.publish(Float32MultiArray(data=[float(action)]))
                if time.monotonic() - self._logged_at > _LOG_PERIOD_S:
                    self._log_progress()
        self._log_progress()
        print(f"The greedy policy:\n{self._learner.world.draw(self._learner.policy())}", flush=True)

    def _see(self, message: Any) -> None:
        final = any(dimension.label == FINAL for dimension in message.layout.dim)
        self._state = None if final else message.data
        self._episodes += final

    def _learn(self) -> bool:
        """Make the updates that are due. Return False if the buffer node is away."""
        try:
            batches = self._client.sample_many(*self._request, timeout=0)
        except NotReadyError:
            return True
        except ServiceTimeoutError as error:
            if not self._stop.requested:
                self._log.warning(str(error))
            return False
        for batch in batches:
            self._learner.learn(batch)
        self._updates += len(batches)
        return True

    def _log_progress(self) -> None:
        value, good = self._learner.value(), self._learner.world.good
        verdict = "" if good is None else " (good)" if value >= good else f" (good is {good})"
        self._log.info(
            f"step {self._steps}, {self._episodes} episodes, {self._updates} updates: "
            f"greedy value {value:.3f}{verdict}"
        )
        self._logged_at = time.monotonic()
