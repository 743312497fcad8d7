"""The process that serves batches, beside the recorder that starts it."""

import json
import signal
import socket
import sys
import time
from contextlib import closing, suppress
from typing import Any

from replay_buffer_ros.nodes.compat.direct import Responder, unspun_group
from replay_buffer_ros.nodes.interfaces import Mirror, Sample, UpdatePriorities, reporting
from replay_buffer_ros.nodes.runtime import Runtime, service_qos
from replay_buffer_ros.nodes.service.pieces import Pieces
from replay_buffer_ros.nodes.service.served_buffers import ServedBuffers
from replay_buffer_ros.nodes.service.server_process import ServerSettings
from replay_buffer_ros.nodes.service.serving import Samplers
from replay_buffer_ros.nodes.stopping import Stop, stop_on_signals
from replay_buffer_ros.sampling.warm_up import warm_up

_REPORT_S = 0.05
_MAINTAIN_S = 1


def serve(settings: ServerSettings, recorder: socket.socket, stop: Stop) -> None:
    """Until the recorder has gone. It has applied the remapping rules already."""
    options = {"use_global_arguments": False, "start_parameter_services": False}
    with Runtime(
        settings.name, settings.ros_args, None, namespace=settings.namespace, **options
    ) as runtime:
        buffers = ServedBuffers(settings.paths, settings.recorded_at_start)
        samplers = Samplers(buffers.open, runtime.node.get_logger().warning)
        pieces = Pieces(buffers.open)
        with (
            closing(samplers),
            closing(_responder(runtime.node, settings, samplers, pieces)) as responder,
        ):
            reported = maintained = time.monotonic()
            while not stop.requested:
                responder.serve(_REPORT_S)
                if (now := time.monotonic()) - reported >= _REPORT_S:
                    reported = now
                    with suppress(BlockingIOError):  # the recorder is frozen
                        recorder.send(json.dumps(samplers.status()).encode())
                if now - maintained >= _MAINTAIN_S:
                    maintained = now
                    samplers.maintain()
                    buffers.let_go()
                    pieces.forget_old()


def _responder(
    node: Any, settings: ServerSettings, samplers: Samplers, pieces: Pieces
) -> Responder:
    group = unspun_group()
    services = [
        node.create_service(
            kind,
            settings.services[name],
            handler,
            qos_profile=service_qos(name),
            callback_group=group,
        )
        for kind, name, handler in (
            (Sample, "sample", samplers.sample),
            (UpdatePriorities, "update_priorities", samplers.update_priorities),
            (Mirror, "mirror", reporting(pieces)),
        )
    ]
    return Responder(node.context, services)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the warm-up cleans up
    with socket.socket(fileno=int(sys.argv[1])) as recorder, suppress(ConnectionError):
        recorder.setblocking(False)
        warm_up()
        with stop_on_signals() as stop:
            serve(ServerSettings(*json.loads(sys.argv[2])), recorder, stop)


if __name__ == "__main__":
    main()
