"""A column of images, and their encodings."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import simplejpeg
from numpy.typing import DTypeLike

from replay_buffer_ros.checks import check_choice, check_count
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store.format.field import MAX_FIELD_BYTES, Array, Field
from replay_buffer_ros.store.format.resizing import resized

type Bytes = bytes | memoryview

DEFAULT_QUALITY = 90
_SHRINKS_BY = {"raw": 1, "lossless": 2, "jpeg": 10}  # a little less than real frames do
_MAX_JPEG_SIDE = 65_500
_END_OF_JPEG = b"\xff\xd9"


@dataclass(frozen=True, init=False)
class Camera(Field):
    """An observation of images, which `add` takes as pixels or as a JPEG's bytes.

    Args:
        shape: (height, width) or (height, width, channels).
        store: "jpeg", "lossless" or "raw". With "jpeg", a JPEG's bytes are kept as they are.
        dtype: Of the pixels, such as "uint16" for depth.
        quality: From 1 to 100, for pixels that become a JPEG.
    """

    store: str = "lossless"
    quality: int = DEFAULT_QUALITY

    def __init__(
        self,
        shape: tuple[int, ...],
        store: str = "lossless",
        dtype: DTypeLike = "uint8",
        quality: int = DEFAULT_QUALITY,
    ) -> None:
        field = Field.parse("a Camera", (dtype, shape))
        check_choice("store", store, _SHRINKS_BY)
        if len(field.shape) not in (2, 3):
            raise InvalidInputError(f"a Camera needs a height and a width, but is {field}")
        is_plain = field.dtype == np.uint8 and field.shape[2:] in ((), (1,), (3,))
        if store == "jpeg" and not (is_plain and max(field.shape) <= _MAX_JPEG_SIDE):
            raise InvalidInputError(
                f"JPEG holds uint8 in 1 or 3 channels, not {field}; store it as lossless"
            )
        vars(self).update(
            dtype=field.dtype, shape=field.shape, store=store,
            quality=check_count("quality", quality, 1, 100),
        )  # fmt: skip

    @property
    def expected_bytes(self) -> int:
        headers = 600 if self.store == "jpeg" else 20
        return self.nbytes // _SHRINKS_BY[self.store] + headers

    @property
    def _layout(self) -> tuple[object, ...]:
        return self.store, self.dtype, self.shape

    @property
    def _is_grey(self) -> bool:
        return self.shape[2:] != (3,)

    def encode(self, what: str, value: Any) -> bytes:
        """Return the bytes to store. They are known to decode."""
        if isinstance(value, Frame) and value.camera._layout == self._layout:
            return value.wait()
        if isinstance(value, bytes | bytearray | memoryview):
            self._check_jpeg(what, data := bytes(value))
            if self.store == "jpeg":
                return data
            value = self._from_jpeg(data)
        pixels = np.ascontiguousarray(self.coerce(what, value))
        if self.store == "jpeg":
            kinds = ("GRAY", "Gray") if self._is_grey else ("RGB", "420")
            return bytes(simplejpeg.encode_jpeg(np.atleast_3d(pixels), self.quality, *kinds))
        if self.store == "raw":
            return pixels.tobytes()
        # Each line less the one above: noisy depth then shrinks half as much again.
        lines = pixels.view(f"u{self.dtype.itemsize}")
        changes = np.concatenate((lines[:1], lines[1:] - lines[:-1]))
        return bytes(pa.Codec("zstd", 1).compress(changes, asbytes=True))

    def checked(self, what: str, data: bytes) -> "Frame":
        """For bytes that another process has encoded."""
        if self.store == "jpeg":
            self._check_jpeg(what, data)
        else:
            try:
                self.decode(data, np.empty(self.shape, self.dtype))
            except ValueError as error:
                raise InvalidInputError(f"{what} cannot be decoded: {error}") from None
        return Frame(self, data)

    def _check_jpeg(self, what: str, data: bytes) -> None:
        check_count(f"the number of bytes in {what}", len(data), most=MAX_FIELD_BYTES)
        try:
            shape = jpeg_shape(data)
            if fits := shape == self.shape or (*shape, 1) == self.shape:
                simplejpeg.decode_jpeg(data, min_height=1, min_width=1)  # reads every block
        except ValueError as error:
            # Many USB cameras pad their frames, which does no harm.
            is_padded = "extraneous bytes" in str(error) and _END_OF_JPEG in data
            if not (is_padded and _decodes_despite_warnings(data)):
                raise InvalidInputError(f"{what} cannot be decoded as a JPEG: {error}") from None
        if not fits:
            raise InvalidInputError(f"{what} has shape {shape}, but {self.shape} is needed")

    def decode(self, data: Bytes, out: Array) -> None:
        """Fill `out`, at whatever height and width it has. Raises ValueError if it cannot."""
        size = out.shape[:2]
        if self.store == "jpeg":
            pixels = self._from_jpeg(data, size, out if size == self.shape[:2] else None)
        elif self.store == "raw":
            pixels = np.frombuffer(data, self.dtype).reshape(self.shape)
        else:
            try:
                changes = pa.Codec("zstd").decompress(data, self.nbytes)
            except OSError as error:
                raise ValueError(str(error)) from None
            kind = np.dtype(f"u{self.dtype.itemsize}")
            pixels = out if size == self.shape[:2] else np.empty(self.shape, self.dtype)
            np.cumsum(np.frombuffer(changes, kind).reshape(self.shape), 0, kind, pixels.view(kind))
        if size != self.shape[:2]:
            out[...] = resized(pixels, size)
        elif not np.may_share_memory(pixels, out):
            out[...] = pixels

    def _from_jpeg(
        self, data: Bytes, least: tuple[int, ...] | None = None, out: Array | None = None
    ) -> Array:
        """JPEG can decode at a fraction of its size, down to `least`."""
        if (shape := jpeg_shape(data)[:2]) != self.shape[:2]:
            raise ValueError(f"it is {shape[0]} by {shape[1]} pixels")
        height, width = least if least and np.less_equal(least, shape).all() else shape
        pixels: Array = simplejpeg.decode_jpeg(
            data, "GRAY" if self._is_grey else "RGB", min_height=height, min_width=width,
            buffer=out, strict=False,
        )  # fmt: skip
        return pixels[..., 0] if len(self.shape) == 2 else pixels


def jpeg_shape(data: Bytes) -> tuple[int, ...]:
    """From the header alone. Raises ValueError if there is none."""
    if not len(data):
        raise ValueError("it is empty")
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except KeyError:  # libjpeg-turbo has no name for this chroma layout
        raise ValueError("its subsampling is not a usual one") from None
    return (height, width) if colours == "Gray" else (height, width, 3)


def _decodes_despite_warnings(data: bytes) -> bool:
    try:
        simplejpeg.decode_jpeg(data, min_height=1, min_width=1, strict=False)
    except ValueError:
        return False
    return True


class Frame:
    """What `Camera.encode` has returned, or is about to. To NumPy it is the decoded pixels."""

    def __init__(self, camera: Camera, data: bytes | Future[bytes]) -> None:
        self.camera, self.shape, self.dtype = camera, camera.shape, camera.dtype
        self._data = data
        self._pixels: Array | None = None

    def wait(self) -> bytes:
        """Return the bytes, or raise what kept them from being made."""
        return self._data.result() if isinstance(self._data, Future) else self._data

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self._pixels is None:
            self.camera.decode(self.wait(), pixels := np.empty(self.shape, self.dtype))
            self._pixels = pixels
        return self._pixels.astype(dtype or self.dtype, copy=bool(copy))

    def __reduce__(self) -> tuple[Any, ...]:
        return Frame, (self.camera, self.wait())
