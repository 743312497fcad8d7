"""Change an image's size, in the one way that recording and sampling share."""

import numpy as np
from PIL import Image

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store.format.field import Array

_MAX_AVERAGED_SIDE = 65_535  # Pillow's memory grows with each side, not only with the area


def resized(pixels: Array, size: tuple[int, ...]) -> Array:
    """`size` is the height and the width."""
    if pixels.shape[:2] == size:
        return pixels
    if pixels.dtype == np.uint8 and pixels.shape[2:] == (1,):
        return resized(pixels[..., 0], size)[..., None]
    if pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,)):
        if (side := max(pixels.shape)) > _MAX_AVERAGED_SIDE:
            raise InvalidInputError(f"a side of {side:,} pixels is too long to resize")
        if pixels.ndim == 3 and pixels.strides[2] < 0:  # BGR is quicker to turn round when small
            return resized(pixels[..., ::-1], size)[..., ::-1]
        return np.asarray(Image.fromarray(pixels).resize((size[1], size[0]), Image.Resampling.BOX))
    # Depth takes the nearest pixel: an average across an edge is a surface that is not there.
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(size, pixels.shape, strict=False)
    )
    return np.asarray(pixels[np.ix_(rows, columns)])
