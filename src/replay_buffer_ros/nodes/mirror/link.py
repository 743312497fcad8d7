"""Fetch whole pieces over the `mirror` service."""

import time

from xxhash import xxh3_64_intdigest

from replay_buffer_ros.errors import DamagedBufferError, ServiceTimeoutError
from replay_buffer_ros.nodes import interfaces
from replay_buffer_ros.nodes.service.caller import Caller

_LEAST_SLICE, _MOST_SLICE = 16 << 10, 256 << 10
_PIECE_SLICES = 16
_MOST_PIECE_BYTES = 1 << 30
# A reply is sent in one burst. What takes the link longer than this may overflow a queue, and DDS
# takes seconds to send a lost part again.
_BURST_S = 0.02
_CALL_S = 3


class Link:
    def __init__(self, caller: Caller, label: str) -> None:
        self.bytes = 0  # received so far
        self._caller, self._label = caller, label
        self._slice, self._latency = 2 * _LEAST_SLICE, float(_CALL_S)

    def fetch(self, cursor: str) -> bytes:
        request = interfaces.Mirror.Request(
            buffer=self._label, cursor=cursor, piece_bytes=_PIECE_SLICES * self._slice
        )
        piece, size = bytearray(), 1
        while len(piece) < size:
            request.offset, request.slice_bytes = len(piece), self._slice
            reply = self._call(request)
            request.checksum, request.cursor, size = reply.checksum, "", reply.size
            piece += reply.slice
            if not reply.slice or size > _MOST_PIECE_BYTES:
                break
        if xxh3_64_intdigest(piece) != request.checksum:
            raise DamagedBufferError("a piece of the log was refused: it fails its checksum")
        return bytes(piece)

    def _call(self, request: object) -> interfaces.Mirror.Response:
        start = time.monotonic()
        try:
            reply = self._caller.call(interfaces.Mirror, "mirror", request, _CALL_S)
        except ServiceTimeoutError:
            self._slice = _LEAST_SLICE
            raise
        interfaces.raise_reported(reply)
        taken, size = time.monotonic() - start, len(reply.slice)
        self.bytes += size
        self._latency = min(self._latency, taken)
        if size == self._slice or taken > self._latency + _BURST_S:
            fitting = int(self._slice * _BURST_S / max(taken - self._latency, _BURST_S / 1.5))
            self._slice = min(max(fitting, self._slice // 2, _LEAST_SLICE), _MOST_SLICE)
        return reply
