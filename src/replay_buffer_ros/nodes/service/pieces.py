"""The `mirror` service: pieces of a buffer's log, in slices that a weak link carries."""

import time
from array import array
from collections.abc import Callable
from typing import Any

from xxhash import xxh3_64_intdigest

from replay_buffer_ros.checks import check_count
from replay_buffer_ros.errors import NotReadyError
from replay_buffer_ros.store import ReplayBuffer, cut_piece

MAX_PIECE_BYTES = 4 << 20
_MOST_KEPT, _KEPT_S = 16, 20
_MAX_CURSOR = 4096


class Pieces:
    def __init__(self, open_buffer: Callable[[str], ReplayBuffer]) -> None:
        self._open_buffer = open_buffer
        self._unfinished: dict[int, tuple[bytes, float]] = {}  # by checksum, with their last use

    def __call__(self, request: Any, response: Any) -> Any:
        size = check_count("slice_bytes", request.slice_bytes, 1, MAX_PIECE_BYTES)
        if not (checksum := request.checksum):
            check_count("the cursor's length", len(request.cursor), most=_MAX_CURSOR)
            room = check_count("piece_bytes", request.piece_bytes, 1, MAX_PIECE_BYTES)
            piece = cut_piece(self._open_buffer(request.buffer), request.cursor, room)
            checksum = xxh3_64_intdigest(piece)
        elif checksum in self._unfinished:
            piece, _ = self._unfinished.pop(checksum)
        else:
            raise NotReadyError("that piece is no longer kept")
        if request.checksum or len(piece) > size:  # also after its last slice, which may be lost
            self._unfinished[checksum] = piece, time.monotonic()
            if len(self._unfinished) > _MOST_KEPT:
                del self._unfinished[next(iter(self._unfinished))]
        response.checksum, response.size = checksum, len(piece)
        response.slice = array("B", piece[request.offset : request.offset + size])
        return response

    def forget_old(self) -> None:
        since = time.monotonic() - _KEPT_S
        self._unfinished = {key: each for key, each in self._unfinished.items() if each[1] > since}
