"""The node that records topics, on one thread."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

from replay_buffer_ros.config.loader import load_config
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.nodes.compat.direct import RclError
from replay_buffer_ros.nodes.interfaces import StoreSteps, reporting
from replay_buffer_ros.nodes.recorder.controls import ControlServices
from replay_buffer_ros.nodes.recorder.env_steps import EnvSteps
from replay_buffer_ros.nodes.recorder.listener import Listener
from replay_buffer_ros.nodes.recorder.parameters import DECLARING_ALL, read_parameters
from replay_buffer_ros.nodes.recorder.status import collect_status, details, headline, summary
from replay_buffer_ros.nodes.runtime import LIVE, SERVICE_QOS, Runtime
from replay_buffer_ros.nodes.service.server_process import SERVICES, ServerProcess, ServerSettings
from replay_buffer_ros.nodes.stopping import Stop
from replay_buffer_ros.paths import DEFAULT_PATH, full_path
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.recording.target import TargetBuffer
from replay_buffer_ros.steps.arrival import Arrivals
from replay_buffer_ros.steps.items import nanoseconds
from replay_buffer_ros.store import metadata

_POLL_S = 0.01
_LEAVING_S = 4
_LINGER_S = 0.25  # at exit, for messages that are on their way


def record(
    config_file: str | None,
    path: str | None,
    meaning: str | None,
    ros_args: Sequence[str],
    stop: Stop,
) -> None:
    """The first two override the node's parameters."""
    with ExitStack() as stack:
        runtime = stack.enter_context(Runtime("replay_buffer", ros_args, None, **DECLARING_ALL))
        node, parameters = runtime.node, read_parameters(runtime.node)
        config = load_config(parameters.config or None if config_file is None else config_file)
        config = config.model_copy(update={"meaning": meaning or config.meaning})
        if parameters.use_sim_time and config.step.clock == "source":
            config = config.model_copy(
                update={"step": config.step.model_copy(update={"clock": "sim"})}
            )
        default_path = parameters.path or config.buffer.path or DEFAULT_PATH
        destination = TargetBuffer(config, full_path(default_path if path is None else path))
        stack.callback(destination.close)
        server = ServerProcess(
            _server_settings(node, config, destination, ros_args), node.get_logger().error
        )
        stack.callback(server.close)
        BufferNode(runtime, config, destination, server).run(stop)


def _server_settings(
    node: Any, config: Config, live: TargetBuffer, ros_args: Sequence[str]
) -> ServerSettings:
    for name, path in config.serve.items():
        if not (full_path(path) / metadata.NAME).exists():
            node.get_logger().warning(f"serve.{name}: there is no buffer at {path} yet")
    return ServerSettings(
        f"_{node.get_name()}_samples",
        node.get_namespace(),
        list(ros_args),
        {name: node.resolve_service_name(f"~/{name}") for name in SERVICES},
        {name: str(full_path(path)) for name, path in (config.serve | {LIVE: live.path}).items()},
        0 if live.buffer is None else live.buffer.recorded_at_open,
    )


class BufferNode:
    def __init__(
        self,
        runtime: Runtime,
        config: Config,
        destination: TargetBuffer,
        server: ServerProcess,
    ) -> None:
        self._runtime = runtime
        self._node = node = runtime.node
        self._log = node.get_logger()
        self._path = destination.path
        self._recorder = recorder = Recorder(config, destination, self._warn)
        self._arrivals = Arrivals(recorder.input, recorder.tally, nanoseconds(config.step.lateness))
        self._listener = Listener(node, self._arrivals, recorder.topics, recorder.timeline)
        steps = reporting(EnvSteps(recorder, destination))
        node.create_service(StoreSteps, "~/store_steps", steps, qos_profile=SERVICE_QOS)
        self._samples = server
        self._controls = ControlServices(node, recorder, self._arrivals, self.status)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._reported: set[str] = set()
        self._since: dict[str, float] = {}
        self._caught_up_at = 0.0
        self._worked = time.thread_time_ns()

    def _warn(self, text: str) -> None:
        self._log.warning(text)

    def run(self, stop: Stop) -> None:
        self._log.info(f"recording to {self._path}")
        chores: dict[Callable[[], None], float] = {
            self._listener.discover: 0.05,
            self._publish_status: 1,
            self._log_status: 30,
            self._recorder.note_ended_drops: 5,
            self._recorder.note_drops: 60,
            self._samples.watch: 1,
        }
        # By our own clock: ROS timers would stop with simulated time.
        due = {chore: time.monotonic() + period for chore, period in chores.items()}
        try:
            while not stop.requested:
                self._serve_controls()
                now = time.monotonic()
                if now - self._caught_up_at > _POLL_S / 2:
                    self._catch_up()
                for chore, period in chores.items():
                    if now >= due[chore]:
                        chore()
                        due[chore] = now + period
            self._finish()
        finally:
            self._controls.close()

    def _serve_controls(self) -> None:
        with suppress(RclError, UnicodeError):  # as in `Responder`
            self._controls.watch()
            self._runtime.executor.spin_once(_POLL_S)

    def _catch_up(self) -> None:
        now = self._listener.catch_up()
        worked_before, self._worked = self._worked, time.thread_time_ns()
        self._arrivals.release(now, busy=self._worked - worked_before)
        self._caught_up_at = time.monotonic()

    def _finish(self) -> None:
        cutoff = time.monotonic() + _LINGER_S
        while time.monotonic() < cutoff:
            self._catch_up()
            time.sleep(_POLL_S)
        self._listener.drain()
        self._arrivals.flush(time.time_ns())
        self._recorder.input.interrupt()
        self._recorder.note_drops()
        tally = self._recorder.tally
        dropped = ", ".join(f"{count:,} ({reason})" for reason, count in tally.dropped.items())
        self._log.info(f"stopped: {tally.steps:,} steps recorded; dropped: {dropped or 'none'}")

    def status(self) -> dict[str, Any]:
        problems = self._listener.problems()
        self._warn_of(problems)
        names = {name: topic.resolved for name, topic in self._listener.topics.items()}
        status = collect_status(
            self._recorder,
            self._arrivals,
            names,
            list(problems.values()),
            self._path,
            time.time_ns(),
        )
        return status | {"samplers": self._samples.status()}

    def _warn_of(self, problems: dict[str, str]) -> None:
        """When a whole system stops, publishers go a moment before we do, so that waits."""
        now = time.monotonic()
        self._since = {topic: self._since.get(topic, now) for topic in problems}
        self._reported &= problems.keys()
        for topic in problems.keys() - self._reported:
            if not self._listener.has_left(topic) or now - self._since[topic] > _LEAVING_S:
                self._warn(problems[topic])
                self._reported.add(topic)

    def _publish_status(self) -> None:
        status = self.status()
        level = (
            DiagnosticStatus.WARN
            if status["waiting_for"] or status["advice"]
            else DiagnosticStatus.OK
        )
        report = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if status["state"] == "disk full" else level,
            name=self._node.get_fully_qualified_name(),
            message=headline(status),
            hardware_id=status["path"],
            values=[KeyValue(key=key, value=value) for key, value in details(status)],
        )
        message = DiagnosticArray(status=[report])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._diagnostics.publish(message)

    def _log_status(self) -> None:
        self._log.info(summary(self.status()))
