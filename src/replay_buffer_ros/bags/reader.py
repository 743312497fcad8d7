"""Read ROS 1 and ROS 2 bags through rosbags, with no ROS installed.

Storage files are opened one by one, and types are looked up topic by topic. So a missing split,
missing metadata or an unknown type on an unused topic costs only itself.
"""

import heapq
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection, MessageDefinitionFormat, QosDurability
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from ruamel.yaml import YAML
from xxhash import xxh3_128

from replay_buffer_ros.config.models import absolute
from replay_buffer_ros.errors import InvalidInputError, NotFoundError, UnusableError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SUFFIXES = (".db3", ".mcap", ".bag")
_LFS_POINTER = b"version https://git-lfs"


@dataclass
class BagTopic:
    type: str
    count: int
    latched: bool
    connection: Connection
    other_type: str | None = None


class Bag:
    def __init__(self, path: Path, msg_paths: Sequence[Path], warn: Callable[[str], None]) -> None:
        self.path = path.parent if path.name == "metadata.yaml" else path
        self.topics: dict[str, BagTopic] = {}
        self._msg_paths = msg_paths
        self._stack = ExitStack()
        self._zstd_messages = False
        try:
            self._files = self._find_files(warn)
            self._readers = [self._open(number, file) for number, file in enumerate(self._files)]
        except BaseException:
            self._stack.close()
            raise
        for reader in self._readers:
            for connection in reader.connections:
                kind = re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", connection.msgtype)
                topic = self.topics.get(name := absolute(connection.topic))
                if topic is None or not topic.count:
                    topic = BagTopic(kind, 0, _is_latched(connection), connection)
                if connection.msgcount and kind != topic.type:
                    topic.other_type = kind
                topic.count += connection.msgcount
                self.topics[name] = topic

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _find_files(self, warn: Callable[[str], None]) -> list[Path]:
        path = self.path
        if not path.exists():
            raise NotFoundError(f"there is no bag at {path}")
        described = (path if path.is_dir() else path.parent) / "metadata.yaml"
        listed: list[str] = []
        if described.is_file():
            try:
                information = YAML(typ="safe").load(described)["rosbag2_bagfile_information"]
                listed = [Path(name).name for name in information["relative_file_paths"]]
                self._zstd_messages = str(information.get("compression_mode")).lower() == "message"
            except Exception as error:  # any damage means the same: do without it
                warn(f"{described} is unreadable ({type(error).__name__}); reading the data alone")
        if not path.is_dir():
            self._zstd_messages &= path.name in listed
            return [path]
        files = sorted(each for each in path.iterdir() if _storage_suffix(each) in _SUFFIXES)
        # A compressed split may have been unpacked beside itself.
        files = [
            each for each in files if each.suffix != ".zstd" or each.with_suffix("") not in files
        ]
        if not files:
            raise InvalidInputError(f"{path} is not a bag: it has no {', '.join(_SUFFIXES)} file")
        present = {each.name.removesuffix(".zstd") for each in files}
        if missing := [name for name in listed if name.removesuffix(".zstd") not in present]:
            warn(f"{path} lacks {', '.join(missing)}; reading the other files")
        return files

    def _open(self, number: int, file: Path) -> Any:
        suffix = _storage_suffix(file)
        if suffix not in _SUFFIXES:
            raise InvalidInputError(f"{file} is not a bag: expected {', '.join(_SUFFIXES)}")
        with file.open("rb") as content:
            if content.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise InvalidInputError(
                    f"{file} is a Git LFS pointer; fetch it with `git lfs pull`"
                )
        if (log := Path(f"{file}-wal")).exists() and log.stat().st_size:
            raise InvalidInputError(
                f"{file} was not closed, and its last messages are in {log.name}; "
                "merge them with: sqlite3 FILE 'PRAGMA wal_checkpoint'"
            )
        # A plain name, because rosbags puts the path into a URI, where '#' and '%' are special.
        scratch = Path(
            self._stack.enter_context(tempfile.TemporaryDirectory()), f"{number}{suffix}"
        )
        try:
            if file.suffix == ".zstd":
                with zstd.open(file) as packed, scratch.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
            else:
                scratch.symlink_to(file)
            reader = rosbag1.Reader(scratch) if suffix == ".bag" else rosbag2.Reader(scratch)
            return self._stack.enter_context(reader)
        except Exception as error:  # rosbags passes on the errors of its parsers
            reason = str(error).replace(str(scratch), file.name)
            raise InvalidInputError(f"cannot read {file}: {reason}") from None

    @property
    def duration_ns(self) -> int:
        readers = [reader for reader in self._readers if reader.message_count]
        if not readers:
            return 0
        return int(max(r.end_time for r in readers) - min(r.start_time for r in readers))

    def content_hash(self) -> str:
        """The same for a copy under another name."""
        digests = []
        for file in self._files:
            digest = xxh3_128()
            with file.open("rb") as content:
                while block := content.read(1 << 20):
                    digest.update(block)
            digests.append(digest.digest())
        return xxh3_128(b"".join(sorted(digests))).hexdigest()

    def decoder(self, name: str) -> Callable[[bytes], Any]:
        """Raises UnusableError if the topic's type is unknown, or it has two."""
        topic = self.topics[name]
        if topic.other_type:
            raise UnusableError(f"{name} has messages of both {topic.type} and {topic.other_type}")
        definition, ros1 = topic.connection.msgdef, _storage_suffix(self._files[0]) == ".bag"
        try:
            if definition.format == MessageDefinitionFormat.NONE or not definition.data.strip():
                store = _known_types(tuple(self._msg_paths))
            else:
                store = get_typestore(Stores.EMPTY)
                store.register(_embedded_types(definition.format, definition.data, topic.type))
            store.get_msgdef(topic.type)
        except InvalidInputError:
            raise
        except Exception:  # KeyError for the type or one inside it, or the parser's error
            raise UnusableError(
                f"{name} has type {topic.type}, which the bag does not define; "
                "add the package that does to msg_paths"
            ) from None
        decode = partial(
            store.deserialize_ros1 if ros1 else store.deserialize_cdr, typename=topic.type
        )
        return (lambda data: decode(zstd.decompress(data))) if self._zstd_messages else decode

    def messages(self, topics: Collection[str]) -> Iterator[tuple[int, str, bytes]]:
        """Yield the time, topic and bytes of each message on the topics, in time order."""
        streams = [
            self._stream(*each, topics) for each in zip(self._files, self._readers, strict=True)
        ]
        return streams[0] if len(streams) == 1 else heapq.merge(*streams, key=lambda each: each[0])

    @staticmethod
    def _stream(
        file: Path, reader: Any, topics: Collection[str]
    ) -> Iterator[tuple[int, str, bytes]]:
        wanted = [each for each in reader.connections if absolute(each.topic) in topics]
        names = {each.id: absolute(each.topic) for each in wanted}
        try:
            for connection, time, data in reader.messages(wanted) if wanted else ():
                yield time, names[connection.id], data
        except Exception as error:
            raise InvalidInputError(f"{file} is damaged: {error}") from None


def _storage_suffix(file: Path) -> str:
    return Path(file.name.removesuffix(".zstd")).suffix


def _is_latched(connection: Connection) -> bool:
    offers = getattr(connection.ext, "offered_qos_profiles", ())
    durable = any(offer.durability == QosDurability.TRANSIENT_LOCAL for offer in offers)
    return durable or bool(getattr(connection.ext, "latching", False))


def _embedded_types(form: MessageDefinitionFormat, text: str, name: str) -> Any:
    if form == MessageDefinitionFormat.MSG:
        return get_types_from_msg(text, name)
    parts = re.split(r"^={80}\nIDL: .*\n", text, flags=re.MULTILINE)
    return {k: v for part in parts if part.strip() for k, v in get_types_from_idl(part).items()}


@cache
def _known_types(msg_paths: tuple[Path, ...]) -> Any:
    """The standard types, and those in `<package>/msg/*.msg` below the paths."""
    types = dict(get_typestore(Stores.ROS2_JAZZY).fielddefs)
    for root in msg_paths:
        if not (files := sorted(root.resolve().glob("**/*.msg"))):
            raise InvalidInputError(f"msg_paths: there is no .msg file below {root}")
        for file in files:
            name = f"{file.parents[1].name}/msg/{file.stem}"
            try:
                types |= get_types_from_msg(file.read_text(encoding="utf-8-sig"), name)
            except Exception as error:
                raise InvalidInputError(f"cannot read {file}: {str(error)[:200]!r}") from None
    store = get_typestore(Stores.EMPTY)
    store.register(types)
    return store
