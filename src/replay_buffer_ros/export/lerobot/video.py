"""One MP4 file of frames at a fixed rate."""

from fractions import Fraction
from pathlib import Path
from typing import Any

from replay_buffer_ros.errors import needing_extra
from replay_buffer_ros.store import Array

# Training seeks to random frames, so every second one is a key frame, as in LeRobot's own files.
_OPTIONS = {"crf": "20", "g": "2", "bf": "0", "preset": "veryfast"}


class VideoFile:
    """H.264, which every decoder has, and which takes frames of any size."""

    def __init__(self, path: Path, size: tuple[int, ...], fps: float) -> None:
        with needing_extra("video"):
            import av
        self._frame_of, self._count = av.VideoFrame.from_ndarray, 0
        # A path would be taken for a URL if it had a colon.
        self._file = path.open("wb")
        self._container = av.open(self._file, "w", "mp4")
        rate = Fraction(fps).limit_denominator(10_000)
        layout = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"
        self._stream: Any = self._container.add_stream(
            "libx264", rate, dict(_OPTIONS), height=size[0], width=size[1], pix_fmt=layout
        )
        self._stream.codec_context.thread_type = "AUTO"
        self.info = {
            "video.height": size[0], "video.width": size[1], "video.codec": "h264",
            "video.pix_fmt": layout, "video.fps": fps, "video.channels": 3,
            "has_audio": False,
        }  # fmt: skip

    def add(self, frames: Array) -> None:
        for pixels in frames:
            frame = self._frame_of(pixels, "rgb24")
            frame.pts, self._count = self._count, self._count + 1
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._file, self._container:
            self._container.mux(self._stream.encode())
