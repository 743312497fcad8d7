"""Take messages, requests and replies without an executor, which costs more than they do.

This is the only use of rclpy's private handles. They are the same in Jazzy and Kilted.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation

RclError: type[Exception] = rclpy_implementation.RCLError
_WAIT_SLICE_S = 0.1  # Ctrl-C is noticed only between waits


class _Unspun(ReentrantCallbackGroup):  # type: ignore[misc]
    def can_execute(self, entity: object) -> bool:
        return False


def unspun_group() -> Any:
    """Return a callback group whose members an executor leaves alone."""
    return _Unspun()


def take_raw(subscription: Any) -> Any:
    """Return the oldest message's bytes and its info, or None."""
    with subscription.handle:
        return subscription.handle.take_message(subscription.msg_type, True)


class _Waiter:
    def __init__(self, context: Any, clients: Sequence[Any], services: Sequence[Any]) -> None:
        self._clients, self._services = clients, services
        self._set = rclpy_implementation.WaitSet(
            0, 0, 0, len(clients), len(services), 0, context.handle
        )

    def _wait(self, seconds: float) -> None:
        self._set.clear_entities()
        for client in self._clients:
            self._set.add_client(client.handle)
        for service in self._services:
            self._set.add_service(service.handle)
        self._set.wait(max(int(seconds * 1e9), 0))

    def close(self) -> None:
        self._set.destroy_when_not_in_use()


class Responder(_Waiter):
    def __init__(self, context: Any, services: Sequence[Any]) -> None:
        super().__init__(context, (), services)

    def serve(self, seconds: float) -> None:
        """Wait that long for a request, and answer at most one for each service."""
        self._wait(seconds)
        for service in self._services:
            # Text that is not UTF-8, or a client that has just died, is no reason to stop.
            with suppress(RclError, UnicodeError):
                request, header = service.handle.service_take_request(service.srv_type.Request)
                if header is not None:
                    response = service.callback(request, service.srv_type.Response())
                    service.send_response(response, header)


class Requester(_Waiter):
    def __init__(self, context: Any, client: Any) -> None:
        super().__init__(context, [client], ())
        self.client = client

    def call(self, request: Any, seconds: float, attempts: list[int]) -> Any:
        """Add to a call's `attempts`. Return the reply to any, or None if none comes in time."""
        handle, deadline = self.client.handle, time.monotonic() + seconds
        attempts.append(handle.send_request(request))
        while (left := deadline - time.monotonic()) > 0:
            self._wait(min(left, _WAIT_SLICE_S))
            header, response = handle.take_response(self.client.srv_type.Response)
            if header is not None and header.request_id.sequence_number in attempts:
                return response
        return None
