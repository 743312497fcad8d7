"""Find the bags at a path, and the files that make up each."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from replay_buffer_ros.bags.split import SUFFIXES, Split, storage_suffix
from replay_buffer_ros.errors import InvalidInputError, NotFoundError

Warn = Callable[[str], None]
_METADATA = "metadata.yaml"
_NUMBERED = re.compile(r"(.*)_(\d+)\.\w+(?:\.zstd)?")
_JOINT_NS = 250_000_000  # the most between one split's end and the next one's start


@dataclass
class Found:
    """A bag, or with an `error` what was taken for one."""

    path: Path
    splits: Sequence[Split] = ()
    zstd_messages: bool = False
    error: Exception | None = None


def find_bags(path: Path, warn: Warn) -> list[Found]:
    path = path.parent if path.name == _METADATA else path
    if not path.exists():
        return [Found(path, error=NotFoundError(f"there is no bag at {path}"))]
    if not path.is_dir():
        listed, is_packed = _metadata(path.parent, warn)
        return [_bag(path, [path], is_packed and path.name in listed, warn)]
    error = InvalidInputError(f"{path} is not a bag: it has no {', '.join(SUFFIXES)} file")
    return list(_in_folder(path, warn)) or [Found(path, error=error)]


def _in_folder(folder: Path, warn: Warn) -> Iterator[Found]:
    entries = sorted((each for each in folder.iterdir() if each.name[0] != "."), key=_naturally)
    files = {  # a compressed split may have been unpacked beside itself
        each.name.removesuffix(".zstd"): each
        for each in sorted(entries, key=lambda each: each.suffix != ".zstd")
        if storage_suffix(each) in SUFFIXES and not each.is_dir()
    }
    listed, is_packed = _metadata(folder, warn)
    names = list(dict.fromkeys(name.removesuffix(".zstd") for name in listed))
    if files.keys() & names:
        if missing := [name for name in names if name not in files]:
            warn(f"{folder} lacks {', '.join(missing)}; reading the other files")
        if strays := sorted(files.keys() - names):
            warn(f"{folder / _METADATA} does not list {', '.join(strays)}, so that is not read")
        yield _bag(folder, [files[name] for name in names if name in files], is_packed, warn)
        return
    yield from _without_metadata(folder, sorted(files.values(), key=_naturally), is_packed, warn)
    for each in entries:
        if each.is_dir() and not each.is_symlink():
            yield from _in_folder(each, warn)


def _naturally(path: Path) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", path.name))]


def _metadata(folder: Path, warn: Warn) -> tuple[list[str], bool]:
    """The files that it lists, and whether each message is compressed."""
    if not (described := folder / _METADATA).is_file():
        return [], False
    try:
        information = YAML(typ="safe").load(described)["rosbag2_bagfile_information"]
        listed = [Path(name).name for name in information["relative_file_paths"]]
        return listed, str(information.get("compression_mode")).lower() == "message"
    except Exception as error:  # any damage means the same: do without it
        warn(f"{described} is unreadable ({type(error).__name__}); reading the data alone")
        return [], False


def _bag(path: Path, files: list[Path], is_packed: bool, warn: Warn) -> Found:
    splits = []
    for file in files:
        try:
            splits.append(Split(file))
        except (InvalidInputError, OSError) as error:
            if not splits or file != files[-1]:
                return Found(path, error=error)
            warn(f"{error}; reading the splits before it")  # the recorder was killed
    if splits[-1].is_cut_short:
        warn(f"{splits[-1].file} was not closed; reading the messages that it has")
    return Found(path, splits, is_packed)


def _without_metadata(folder: Path, files: list[Path], is_packed: bool, warn: Warn) -> list[Found]:
    """Each file is a bag, unless its name and its time go on from the one before."""
    found: list[Found] = []
    for before, file in zip([None, *files], files, strict=False):
        bag = _bag(file, [file], is_packed, warn)
        is_next = before and not found[-1].error and _is_next_name(before, file)
        if is_next and bag.error and file == files[-1] and file.name.startswith(f"{folder.name}_"):
            warn(f"{bag.error}; reading the splits before it")
        elif is_next and not bag.error and _goes_on(found[-1].splits, bag.splits[0]):
            found[-1].splits = [*found[-1].splits, *bag.splits]
        else:
            found.append(bag)
    if len(found) == 1:
        found[0].path = folder
    return found


def _is_next_name(before: Path, file: Path) -> bool:
    """A recorder calls its splits NAME_0, NAME_1 and so on. rosbags leaves the first unnumbered."""
    new, old = (_NUMBERED.fullmatch(each.name) for each in (file, before))
    stem, number = (old[1], int(old[2])) if old else (before.name.partition(".")[0], 0)
    return new is not None and (new[1], int(new[2])) == (stem, number + 1)


def _goes_on(splits: Sequence[Split], split: Split) -> bool:
    last = splits[-1].span
    return last is None or split.span is None or abs(split.span[0] - last[1]) <= _JOINT_NS
