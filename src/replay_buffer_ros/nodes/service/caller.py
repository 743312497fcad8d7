"""Call the buffer node's services with a deadline, repeating calls whose reply is lost."""

import json
import math
import os
import threading
import time
import uuid
from typing import Any

from rclpy.exceptions import NameValidationException
from std_srvs.srv import Trigger

from replay_buffer_ros.errors import InvalidInputError, ServiceTimeoutError
from replay_buffer_ros.nodes.compat.direct import Requester
from replay_buffer_ros.nodes.runtime import Runtime, service_qos

# A service may learn of a new client only after its request, and then the reply is lost.
_MATCHING_S = 0.7
_FIRST_RETRY_S = 1.0
_SLOW_BYTES_PER_S = 20e6  # a reply that is merely large must not be asked for again


class Caller:
    """Has its own node, so it may be used from any thread or callback."""

    def __init__(self, server: str, namespace: str = "", domain_id: int | None = None) -> None:
        self._server = server.rstrip("/")
        self._runtime = Runtime(
            f"_replay_client_{uuid.uuid4().hex[:8]}",
            domain_id=domain_id,
            namespace=namespace,
            start_parameter_services=False,
            enable_rosout=False,
        )
        self._requesters: dict[str, Requester] = {}
        self._lock = threading.Lock()  # one call in flight, well within the QoS depth
        self._closed = False
        self._process = os.getpid()

    def call(self, kind: Any, name: str, request: Any, timeout: float, reply_bytes: int = 0) -> Any:
        patience = _FIRST_RETRY_S + reply_bytes / _SLOW_BYTES_PER_S
        return self._call(kind, f"{self._server}/{name}", request, timeout, patience)

    def call_once(self, kind: Any, service: str, request: Any, timeout: float) -> Any:
        """For another node's service, which may move a robot each time that it is called."""
        return self._call(kind, service, request, timeout, math.inf)

    def _call(self, kind: Any, name: str, request: Any, timeout: float, patience: float) -> Any:
        if os.getpid() != self._process:
            raise InvalidInputError("ROS does not survive a fork; make a client in each worker")
        with self._lock:
            if self._closed:
                raise InvalidInputError("this client is closed")
            is_new = name not in self._requesters
            if (requester := self._requesters.get(name)) is None:
                node = self._runtime.node
                try:
                    client = node.create_client(kind, name, qos_profile=service_qos(name))
                except NameValidationException:
                    raise InvalidInputError(f"{self._server!r} is not a node's name") from None
                requester = self._requesters[name] = Requester(node.context, client)
            client = requester.client
            deadline = time.monotonic() + timeout
            attempts: list[int] = []
            while (left := deadline - time.monotonic()) > 0 and not self._closed:
                if not client.service_is_ready():
                    time.sleep(min(0.01, left))
                    continue
                if is_new and patience == math.inf:
                    time.sleep(min(_MATCHING_S, left))
                if (reply := requester.call(request, min(patience, left), attempts)) is not None:
                    return reply
                patience *= 2
            service = self._runtime.node.resolve_service_name(client.srv_name)
            cause = "did not answer" if client.service_is_ready() else "was not found"
            hint = "; is the buffer node running there?" * bool(self._server)
            raise ServiceTimeoutError(f"{service} {cause} within {timeout:g} s{hint}")

    def status(self, timeout: float) -> dict[str, Any]:
        return dict(json.loads(self.call(Trigger, "status", Trigger.Request(), timeout).message))

    def close(self) -> None:
        if os.getpid() != self._process:  # the threads that it would wait for are the parent's
            return
        self._closed = True  # a call that waits for its service gives up
        with self._lock:
            while self._requesters:
                self._requesters.popitem()[1].close()
            self._runtime.close()
