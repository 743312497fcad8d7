"""A real robot as a Gymnasium environment."""

import atexit
import logging
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from std_srvs.srv import Trigger

from replay_buffer_ros.checks import check_number
from replay_buffer_ros.config.loader import load_config
from replay_buffer_ros.errors import InvalidInputError, NotReadyError, UnusableError, needing_extra
from replay_buffer_ros.nodes.env.actuators import Actuators, bounded_commands
from replay_buffer_ros.nodes.env.calls import Calls
from replay_buffer_ros.nodes.env.courier import Courier
from replay_buffer_ros.nodes.env.senses import Senses
from replay_buffer_ros.nodes.env.spaces import box, observation_space
from replay_buffer_ros.nodes.runtime import Runtime
from replay_buffer_ros.nodes.service.caller import Caller
from replay_buffer_ros.paths import PathLike
from replay_buffer_ros.recording.columns import describe, extractors_of, hold_to, row_of
from replay_buffer_ros.recording.tally import Tally
from replay_buffer_ros.steps.items import Control
from replay_buffer_ros.steps.observe import Moment
from replay_buffer_ros.steps.pair import Step
from replay_buffer_ros.steps.timeline import NEVER
from replay_buffer_ros.store import Array, plain_json

with needing_extra("gymnasium"):
    import gymnasium
    from gymnasium.envs.registration import EnvSpec

type Observation = dict[str, Array]
type Outcome = tuple[Observation, float, bool, bool, dict[str, Any]]

_POLL_S = 0.005
_CHECK_S = 2
logger = logging.getLogger(__name__)


class RobotEnv(gymnasium.Env[Observation, Array]):
    """Acts and observes as a config with `step: {by: env}` says. Use it in a `with` block.

    Args:
        config: The YAML file, which the recorder runs with too.
        record: False runs without a recorder, as for deployment.
        server: The buffer node's name, under which the operator's services appear.
        namespace: That of the buffer node, and of relative topics.
        timeout: Seconds to wait for the recorder, a subscriber, a sensor or a reset.
        max_outage: Seconds for which steps are kept for an absent recorder before `step` raises.
        ros_args: Such as `["--ros-args", "-r", "scan:=/front/scan"]`.
    """

    def __init__(
        self,
        config: PathLike,
        *,
        record: bool = True,
        server: str = "replay_buffer",
        namespace: str = "",
        timeout: float = 30.0,
        max_outage: float = 60.0,
        ros_args: tuple[str, ...] | list[str] = (),
    ) -> None:
        self._config = load_config(config)
        if self._config.step.by != "env":
            raise InvalidInputError(f"{config} needs `step: {{by: env}}` for RobotEnv")
        self._timeout = check_number("timeout", timeout, 0)
        self._max_outage = check_number("max_outage", max_outage, 0)
        arguments = {
            "config": config, "record": record, "server": server, "namespace": namespace,
            "timeout": timeout, "max_outage": max_outage, "ros_args": ros_args,
        }  # fmt: skip
        self.spec = EnvSpec(
            "RobotEnv", f"{__name__}:RobotEnv", nondeterministic=True, kwargs=arguments
        )
        self._tally = Tally(logger.warning)
        self._provenance: dict[str, Any] = {}
        self._due = 0  # when the step in progress ends
        self._is_closed = self._is_stepping = False
        self._paused_at: Moment | None = (
            None  # where a pause has cut the episode, unknown to the policy
        )
        self._checked = 0.0
        with ExitStack() as stack:
            runtime = stack.enter_context(
                Runtime(
                    f"robot_env_{uuid.uuid4().hex[:8]}", ros_args, namespace=namespace,
                    start_parameter_services=False,
                )
            )  # fmt: skip
            self._connect(stack, runtime, server if record else None, server)
            self._resources = stack.pop_all()
        atexit.register(self.close)

    def _connect(
        self, stack: ExitStack, runtime: Runtime, recorder: str | None, server: str
    ) -> None:
        node, namespace = runtime.node, runtime.node.get_namespace()
        self._senses = senses = Senses(runtime, self._config, self._tally)
        stack.callback(senses.close)
        self._steps, line = senses.steps, senses.steps.line
        bounded_commands(line)
        self._courier = self._resetter = None
        if recorder is not None:
            stack.callback((caller := Caller(recorder, namespace)).close)
            self._courier = Courier(caller, self._config, self._tally, self._timeout)
            stack.callback(lambda courier: courier.close(self._timeout), self._courier)
            hold_to(self._courier.found, extractors_of(line))
        if service := self._config.episode.reset_service:
            self._reset_service = node.resolve_service_name(service)
            self._resetter = Caller("", namespace)
            stack.callback(self._resetter.close)
        self._calls = Calls(node, server, senses, self._courier)
        senses.start(self._keep_watch)
        with senses.lock:
            self._actuators = self._wait_for(lambda: Actuators(node, line))
            stack.callback(self._actuators.flush)
            self._wait_for(self._actuators.check_heard)
            if any(each.extract.shape is None or not each.extract.dtype for each in line.sensors):
                self._wait_for(lambda: self._steps.look().finished())
        for topic in self._actuators.shared_topics(node):
            logger.warning("another node publishes %s; see `intervention` in the config", topic)
        self.action_space = box(self._actuators.low, self._actuators.high)
        self.observation_space = observation_space(line)

    def _keep_watch(self) -> None:
        """This goes on while the policy is thinking."""
        self._obey_pause()
        self._calls.expire()
        if time.monotonic() - self._checked > _CHECK_S:
            self._checked = time.monotonic()
            for topic, problem in self._senses.listener.problems().items():
                self._tally.advise(topic, problem)

    def _obey_pause(self) -> None:
        if not self._calls.is_paused or self._steps.start is None or self._is_stepping:
            return
        now = self._senses.catch_up()[0]
        if self._steps.reported_end():  # the next call of `step` makes the last step, unsent
            self._actuators.stop(now)
            self._calls.confirm_pauses()
        else:
            self._paused_at = self._steps.start
            self._end_episode()

    def _wait_for[Result](self, attempt: Callable[[], Result]) -> Result:
        deadline = time.monotonic() + self._timeout
        while True:
            self._senses.catch_up()
            try:
                return attempt()
            except UnusableError as error:
                if time.monotonic() > deadline:
                    causes = "; ".join([str(error), *self._senses.listener.problems().values()])
                    raise NotReadyError(f"after {self._timeout:g} s: {causes}") from None
            self._senses.rest(_POLL_S)

    @property
    def late_steps(self) -> int:
        """Steps that overran their period, through a slow policy or a slow mux."""
        return self._tally.late_steps

    def set_provenance(self, **values: Any) -> None:
        """For the steps from now on, such as `policy_version=3`. None removes a key."""
        self._provenance = plain_json("provenance", self._provenance | values)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """End any open episode, call the reset service, and wait for a fresh observation."""
        super().reset(seed=seed)
        senses, steps = self._senses, self._steps
        with senses.lock:
            if not self._is_closed:
                self._end_episode()
            self._paused_at = None
            self._check_usable()
            self._wait_while(lambda: self._calls.is_paused)
            reset_at = NEVER
            if self._resetter is not None:
                steps.cut_off(senses.catch_up())
                self._reset_robot(self._resetter)
                reset_at = senses.present()
            rules, since = self._config.episode, senses.present()
            if rules.start == "manual" or rules.start_topic:
                self._wait_while(lambda: not (self._calls.is_started or steps.was_started(since)))
            self._wait_for(self._actuators.check_heard)
            moment = None
            while moment is None:  # a pause may come in any of these waits
                self._wait_while(lambda: self._calls.is_paused)
                moment = self._wait_for(
                    lambda: None if self._calls.is_paused else steps.begin(reset_at)
                )
            self._calls.has_take = self._calls.is_started = False
            self._due = moment.at.time + steps.line.period
            return _copied(moment.observation), {}

    def _wait_while(self, is_waiting: Callable[[], bool]) -> None:
        """For a person, who has no deadline."""
        if is_waiting():
            logger.warning("waiting for %s", "resume" if self._calls.is_paused else "start_episode")
        while is_waiting():
            self._senses.rest(_POLL_S)
            self._senses.catch_up()

    def _reset_robot(self, caller: Caller) -> None:
        with self._senses.unlocked():
            reply = caller.call_once(Trigger, self._reset_service, Trigger.Request(), self._timeout)
        if not reply.success:
            raise NotReadyError(f"{self._reset_service} failed: {reply.message}")

    def step(self, action: Any) -> Outcome:
        """Send the action, clipped to its bounds, and return at the end of the period."""
        with self._senses.lock:
            self._obey_pause()
            if (last := self._paused_at) is not None:
                self._paused_at, info = None, {"problem": "paused", "events": [], "late": False}
                return _copied(last.observation), 0.0, False, True, info
            if self._steps.start is None:
                self._check_usable()
                raise InvalidInputError("no episode is open; call reset first")
            numbers = self._actuators.clipped(action)
            try:
                self._check_usable()
                self._is_stepping = True
                return self._step(numbers)
            except BaseException:
                self._end_episode()
                raise
            finally:
                self._is_stepping = False

    def _step(self, numbers: list[list[Any]]) -> Outcome:
        senses, steps, start = self._senses, self._steps, self._steps.start
        assert start is not None
        now = senses.catch_up()[0]
        if is_late := now >= self._due:
            self._due = now + steps.line.period
        try:
            if is_late and (problem := steps.look().problem):
                raise problem
            if ended := steps.reported_end():  # while the policy was thinking
                steps.let_stand(ended)
                self._due = now
            else:
                steps.command(self._actuators.send(numbers, now))
        except UnusableError as error:
            self._tally.late_steps += is_late
            return self._drop(Step(start, start, problem=error), [], is_late)
        end = senses.wait_until(self._due, self._timeout)
        patience = time.monotonic() + self._config.step.lateness
        while steps.awaits_execution() and time.monotonic() < patience:
            senses.rest(_POLL_S / 5)
            end = senses.catch_up()
            is_late, self._due = True, end[0]
        self._tally.late_steps += is_late
        if steps.delay:
            senses.wait_until(end[0] + steps.delay, self._timeout)
        self._due += steps.line.period
        step = steps.finish(end, calls := self._calls.take())
        try:
            if step.problem:
                raise step.problem
            row = row_of(step)
        except UnusableError as error:
            step.problem = error
            return self._drop(step, calls, is_late)
        if step.ends:
            self._actuators.stop(end[0])
        if self._courier is not None and not self._courier.found:
            self._courier.found = describe(extractors_of(steps.line))
        row = row._replace(labels={**row.labels, **self._provenance})
        self._calls.with_step(calls, row=row, new_episode=not self._calls.has_take)
        if step.ends:
            self._calls.end_episode()
        reward = float(np.float32(row.reward or 0))  # as it is stored
        info = {"action": row.action.copy(), "events": [*row.events], "late": is_late}
        return _copied(row.next_observation), reward, row.terminated, row.truncated, info

    def _drop(self, step: Step, calls: list[Control], is_late: bool) -> Outcome:
        """Nothing is stored, and the policy gets the last sound observation again."""
        assert step.problem is not None
        self._tally.drop(step.problem.reason, str(step.problem))
        self._steps.start = None
        self._actuators.stop(self._steps.line.now[0])
        self._calls.end_episode(calls, sorted(step.events))
        info = {"problem": str(step.problem), "events": sorted(step.events), "late": is_late}
        return _copied(step.start.observation), 0.0, False, True, info

    def _end_episode(self) -> None:
        self._actuators.stop(self._senses.present()[0])
        if self._steps.start is not None:
            self._steps.start = None
            self._calls.end_episode()

    def _check_usable(self) -> None:
        if self._is_closed:
            raise InvalidInputError("this environment is closed")
        if self._courier is not None:
            self._courier.check(self._max_outage)

    def close(self) -> None:
        """Stop the robot, and wait until the recorder has every step."""
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        with self._resources, self._senses.lock:
            self._end_episode()


def _copied(observation: Mapping[str, Any]) -> Observation:
    """The policy may change its own, while the step still waits to be stored."""
    return {name: np.array(value) for name, value in observation.items()}
