"""Turn a camera's images into the frames that are stored, on other threads than this one."""

from typing import Any

import numpy as np

from replay_buffer_ros.config.field_paths import type_name
from replay_buffer_ros.config.signals import Reading
from replay_buffer_ros.cores import pool
from replay_buffer_ros.errors import InvalidInputError, UnusableError
from replay_buffer_ros.signals.compressed import plain_jpeg
from replay_buffer_ros.store import DEFAULT_QUALITY, Array, Camera, Frame


class Keeping:
    """Unless the config or the buffer has settled `store`, the first image does."""

    def __init__(self, label: str, signal: Reading) -> None:
        self.store: str | None = signal.store
        self.quality = signal.quality or DEFAULT_QUALITY
        self.passes_through = False  # whether the last image was kept as it was sent
        self._label, self._signal = f"{label}: {signal.topic}", signal

    def as_sent(self, content: Any) -> tuple[bytes, tuple[int, ...]] | None:
        """A JPEG that needs no change, and its shape."""
        signal = self._signal
        changes = signal.crop or signal.bounds or signal.dtype not in (None, "uint8")
        if changes or self.store not in (None, "jpeg") or type_name(content) != "CompressedImage":
            return None
        if (jpeg := plain_jpeg(content)) is None or list(jpeg[1]) != (
            signal.shape or list(jpeg[1])
        ):
            return None
        # With `resize`, a later frame of another size would need a lossy encoding.
        return (
            jpeg if not signal.resize or (signal.store and signal.resize == jpeg[1][:2]) else None
        )

    def of_jpeg(self, data: bytes, shape: tuple[int, ...]) -> Frame:
        self.store, self.passes_through = "jpeg", True
        return self._frame(Camera(shape, "jpeg", np.uint8, self.quality), data)

    def of_pixels(self, pixels: Array) -> Array | Frame:
        self.store, self.passes_through = self.store or "raw", False
        if self.store == "raw":
            return pixels
        if self._signal.store != self.store == "jpeg":
            raise UnusableError(
                "JPEGs are stored as they were sent, and this image would have to be made into "
                "one; to allow that, add `store: jpeg`"
            )
        return self._frame(Camera(pixels.shape, self.store, pixels.dtype, self.quality), pixels)

    def _frame(self, camera: Camera, image: Array | bytes) -> Frame:
        def encode() -> bytes:
            try:
                return camera.encode("the image", image)
            except InvalidInputError as error:
                raise UnusableError(f"{self._label}: {error}") from None

        return Frame(camera, pool().submit(encode))
