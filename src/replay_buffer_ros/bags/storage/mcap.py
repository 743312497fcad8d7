"""MCAP files, closed or not, with or without indexes. The mcap library parses their records."""

import io
import struct
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.stream_reader import get_chunk_data_stream, read_magic

from replay_buffer_ros.bags.storage.base import ENTRY, Channel, is_latched
from replay_buffer_ros.store import Array

_RECORD = struct.Struct("<BQ")
_MESSAGE = struct.Struct("<BQHIQQ")  # the record's head, channel, sequence, log and publish time
_LOOSE = -1  # the place of a message outside any chunk
_CHUNKS_KEPT = 32  # topics that were written one after another are read side by side


class McapFile:
    def __init__(self, file: Path) -> None:
        self.channels: dict[int, Channel] = {}
        self._schemas: dict[int, records.Schema] = {}
        self._file, self._size = file.open("rb"), file.stat().st_size
        self._chunk = lru_cache(_CHUNKS_KEPT)(self._unpack)
        try:
            read_magic(ReadDataStream(self._file))
            self._entries = self._scan()
        except BaseException:
            self._file.close()
            raise

    def _scan(self) -> Array:
        loose: list[tuple[int, int, int, int]] = []
        indexed: dict[int, list[Array]] = {}  # by chunk
        self.is_cut_short = True
        for opcode, start in self._records(self._file, self._size, _LOOSE, loose):
            if opcode == Opcode.CHUNK:
                indexed[chunk := start] = []
            elif opcode == Opcode.MESSAGE_INDEX and indexed:
                channel, size = struct.unpack("<HI", self._file.read(6))
                pairs = np.frombuffer(self._file.read(size), "<i8").reshape(-1, 2)
                indexed[chunk].append(entries := np.empty(len(pairs), ENTRY))
                entries["channel"], entries["place"] = channel, chunk
                entries["time"], entries["offset"] = pairs.T
            elif opcode == Opcode.FOOTER:
                self.is_cut_short = False
                break
        parts = [np.array(loose, ENTRY)]
        for start, lists in indexed.items():
            is_known = all(int(each["channel"][0]) in self.channels for each in lists if len(each))
            if not lists or not is_known or (self.is_cut_short and start == chunk):
                content, found = self._chunk(start), loose[:0]
                list(self._records(io.BytesIO(content), len(content), start, found))
                lists = [np.array(found, ENTRY)]
            parts += lists
        entries = np.concatenate(parts)
        in_file = np.where(entries["place"] == _LOOSE, entries["offset"], entries["place"])
        return entries[np.lexsort((entries["offset"], in_file))]

    def _records(
        self, stream: BinaryIO, size: int, place: int, messages: list[tuple[int, int, int, int]]
    ) -> Iterator[tuple[int, int]]:
        """Take in schemas, channels and messages. Yield other records' opcodes and starts."""
        end = stream.tell()
        while (start := end) + _RECORD.size <= size:
            stream.seek(start)
            head = stream.read(_MESSAGE.size)
            opcode, length = _RECORD.unpack_from(head)
            if (end := start + _RECORD.size + length) > size or not opcode:
                return
            stream.seek(start + _RECORD.size)
            if opcode == Opcode.MESSAGE:
                _, _, channel, _, time, _ = _MESSAGE.unpack(head)
                messages.append((time, channel, place, start))
            elif opcode == Opcode.SCHEMA:
                schema = records.Schema.read(ReadDataStream(stream))
                self._schemas[schema.id] = schema
            elif opcode == Opcode.CHANNEL:
                self._add_channel(records.Channel.read(ReadDataStream(stream)))
            else:
                yield opcode, start

    def _add_channel(self, channel: records.Channel) -> None:
        if channel.schema_id and channel.schema_id not in self._schemas:
            return  # its schema is in a chunk, where the channel is too
        schema = self._schemas.get(channel.schema_id, records.Schema(0, b"", "", ""))
        is_ros = schema.encoding in ("ros1msg", "ros2msg", "ros2idl")
        latched = is_latched(channel.metadata.get("offered_qos_profiles", ""))
        latched |= channel.metadata.get("latching") in ("1", "true")
        self.channels[channel.id] = Channel(
            channel.topic, schema.name, channel.message_encoding,
            schema.data.decode(errors="replace") if is_ros else "", schema.encoding == "ros2idl",
            latched,
        )  # fmt: skip

    def _unpack(self, start: int) -> bytes:
        self._file.seek(start + _RECORD.size)
        stream, size = get_chunk_data_stream(records.Chunk.read(ReadDataStream(self._file)), True)
        return stream.read(size)

    def index(self, channels: Collection[int]) -> Array:
        found: Array = self._entries[np.isin(self._entries["channel"], list(channels))]
        return found

    def read(self, entries: Array) -> Iterator[tuple[int, bytes]]:
        for place, offset in zip(entries["place"].data, entries["offset"].data, strict=True):
            if place == _LOOSE:
                self._file.seek(offset)
                _, length, *_, published = _MESSAGE.unpack(self._file.read(_MESSAGE.size))
                yield published, self._file.read(_RECORD.size + length - _MESSAGE.size)
            else:
                _, length, _, _, _, published = _MESSAGE.unpack_from(
                    chunk := self._chunk(place), offset
                )
                yield published, chunk[offset + _MESSAGE.size : offset + _RECORD.size + length]

    def close(self) -> None:
        self._chunk.cache_clear()
        self._file.close()
