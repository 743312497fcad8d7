"""Camera frames as thumbnails that live inside the page."""

import base64
import io

import numpy as np
from PIL import Image

from replay_buffer_ros.export.report.signals import channel_axis
from replay_buffer_ros.store import Array, Rows, View

_THUMBNAIL = (160, 120)


def thumbnails(view: View, camera: str, rows: Rows) -> list[str]:
    """Return a data URI for each row."""
    view.check(rows, before=0, after=0)
    frames = view.read(f"observation/{camera}", rows)
    if frames.ndim == 3:
        frames = frames[..., None]
    elif channel_axis(view.schema, camera) == 0:
        frames = np.moveaxis(frames, 1, 3)
    pixels = _as_bytes(frames[..., 0] if frames.shape[3] == 1 else frames[..., :3])
    return [_data_uri(frame) for frame in pixels]


def _as_bytes(frames: Array) -> Array:
    """Depth and float images share one range, so that a strip's frames can be compared."""
    if frames.dtype == np.uint8:
        return frames
    values = frames.astype(float) / 2  # halved, so that no range can overflow
    finite = np.isfinite(values)
    if not finite.any():
        return np.zeros(frames.shape, np.uint8)
    low, high = values[finite].min(), values[finite].max()
    shares = (np.where(finite, values, low) - low) / ((high - low) or 1)
    pixels: Array = (255 * shares).astype(np.uint8)
    return pixels


def _data_uri(pixels: Array) -> str:
    image, encoded = Image.fromarray(np.ascontiguousarray(pixels)), io.BytesIO()
    image.thumbnail(_THUMBNAIL)
    image.save(encoded, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
