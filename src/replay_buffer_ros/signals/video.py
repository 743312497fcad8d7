"""Decode H.264 and H.265 packets. A picture depends on those before it, so each is decoded."""

from dataclasses import dataclass, replace
from typing import Any

from replay_buffer_ros.config.field_paths import type_name
from replay_buffer_ros.errors import MissingExtraError, UnusableError, needing_extra
from replay_buffer_ros.signals.message import Message, unusable
from replay_buffer_ros.signals.pixels import MAX_PIXELS

_CODEC_FIELDS = {
    "FFMPEGPacket": "encoding",
    "CompressedVideo": "format",
    "CompressedImage": "format",
}
_CODECS = {"264": "h264", "265": "hevc", "hevc": "hevc"}


@dataclass(frozen=True)
class Picture:
    frame: Any  # PyAV's
    header: Any


def codec_of(content: Any) -> str | None:
    """Empty for a video packet of a codec that is not supported, and None for any other message."""
    if (field := _CODEC_FIELDS.get(kind := type_name(content))) is None:
        return None
    named = getattr(content, field).lower().partition(";")[0]
    unknown = None if kind == "CompressedImage" else ""
    return next((codec for part, codec in _CODECS.items() if part in named), unknown)


class Video:
    """Turns packets into pictures, and passes on the messages of any other topic."""

    def __init__(self) -> None:
        self._is_video: bool | None = None
        self._decoder: Any = None
        self._has_key_frame = False

    def take(self, message: Message) -> Message | None:
        if self._is_video is False:
            return message
        try:
            codec = codec_of(message.content)
            self._is_video = self._is_video or codec is not None
            return self._decode(message, codec) if self._is_video else message
        except (UnusableError, MissingExtraError) as error:
            self.lose()
            return unusable(message, UnusableError(str(error))) if self._is_video else message

    def lose(self) -> None:
        """Until the next key frame, pictures would be built on what is missing."""
        self._has_key_frame = False

    def restart(self) -> None:
        self._decoder, self._has_key_frame = None, False

    def _decode(self, message: Message, codec: str | None) -> Message | None:
        if not codec:
            raise UnusableError("of video packets, only H.264 and H.265 are supported")
        with needing_extra("video"):
            import av
        if self._decoder is None or self._decoder.name != codec:
            self._decoder = av.CodecContext.create(codec, "r")
            self._decoder.options = {"max_pixels": str(MAX_PIXELS), "err_detect": "explode"}
        try:
            data = bytes(message.content.data)
            frames = self._decoder.decode(av.Packet(data)) if data else []  # none means the end
        except av.FFmpegError as error:
            raise UnusableError(f"cannot decode the video packet: {error}") from None
        if self._decoder.has_b_frames:  # a picture would come out at a later packet's time
            raise UnusableError(
                "the video has B-frames, which put it out of step; encode it without"
            )
        for frame in frames:
            self._has_key_frame = (self._has_key_frame or frame.key_frame) and not frame.is_corrupt
        if not self._has_key_frame:
            return unusable(message, UnusableError("waiting for a key frame", "no observation"))
        header = getattr(message.content, "header", None)
        return replace(message, payload=Picture(frames[-1], header)) if frames else None
