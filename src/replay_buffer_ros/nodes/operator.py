"""The services with which a person runs episodes. The recorder has them, or else RobotEnv."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

import rclpy.task
from rclpy.callback_groups import ReentrantCallbackGroup
from std_srvs.srv import Trigger

from replay_buffer_ros.checks import check_name
from replay_buffer_ros.nodes.interfaces import Named, describe
from replay_buffer_ros.nodes.runtime import SERVICE_QOS
from replay_buffer_ros.steps.items import Verb

type Reply = str | Future[str]
type Handlers = dict[str, tuple[Any, Callable[[Any], Reply]]]  # by name, with their type

_CALLS: dict[str, tuple[Verb, str]] = {
    "start_episode": ("start", ""),
    "end_episode": ("end", ""),
    "terminate_episode": ("terminate", ""),
    "succeed_episode": ("terminate", "success"),
    "fail_episode": ("terminate", "failure"),
    "discard_episode": ("discard", ""),
    "pause": ("pause", ""),
    "resume": ("resume", ""),
}


def episode_handlers(send: Callable[[Verb, str], Reply]) -> Handlers:
    def call(verb: Verb, event: str, _: Any) -> Reply:
        return send(verb, event)

    handlers: Handlers = {name: (Trigger, partial(call, *each)) for name, each in _CALLS.items()}
    handlers["mark"] = (
        Named,
        lambda request: send("mark", check_name("event", request.name or "mark")),
    )
    return handlers


def offer(
    node: Any, prefix: str, handlers: Mapping[str, tuple[Any, Callable[[Any], Reply]]]
) -> None:
    group = ReentrantCallbackGroup()  # or each call would wait for the replies before it
    for name, (kind, handler) in handlers.items():
        node.create_service(
            kind, f"{prefix}/{name}", _replying(node, handler), qos_profile=SERVICE_QOS,
            callback_group=group,
        )  # fmt: skip


def _replying(node: Any, handler: Callable[[Any], Reply]) -> Callable[[Any, Any], Any]:
    async def serve(request: Any, response: Any) -> Any:
        try:
            if isinstance(reply := handler(request), Future):
                done = rclpy.task.Future(executor=node.executor)
                reply.add_done_callback(lambda _: done.set_result(None))
                await done
                reply = reply.result()
            response.message, response.success = reply, True
        except Exception as error:  # no request may stop the recording
            response.message, response.success = describe(error), False
        return response

    return serve
