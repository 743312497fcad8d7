import errno
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import ReplayBufferError
from replay_buffer_ros.store import repair
from replay_buffer_ros.store.format import tail
from replay_buffer_ros.store.log import Log

from support.buffers import (
    add_step,
    add_steps,
    assert_frames,
    protected_states,
    seen,
    states,
    stored,
)
from support.processes import python_process

# At which the power is lost. The deep profile takes them all.
SHARE_OF_SYNCS = 1 if settings.default.max_examples > 100 else 0.12


def test_a_kill_leaves_two_episodes_and_no_step_between_them(make, path):
    make().close()
    code = """if True:
        import os, sys
        from support.buffers import *
        buffer = ReplayBuffer.open(sys.argv[1], "a")
        add_steps(buffer, 1, 3)
        os.kill(os.getpid(), 9)"""
    assert python_process(code, path).wait() == -9
    with ReplayBuffer.open(path, "a") as buffer:
        add_steps(buffer, 50, 51, terminated=True)
        assert states(buffer) == [2, 3, 51]
        assert stored(buffer)["truncated"].tolist() == [False, True, False]
        assert buffer.info()["episodes"] == 2


def test_kills_at_random_instants_lose_nothing():
    with python_process("from support.kills import run; run(40)", stdout=subprocess.PIPE) as child:
        assert "40 kills" in child.communicate()[0]


def test_ctrl_c_inside_add_loses_nothing_and_stores_nothing_wrong(make, path, monkeypatch):
    buffer = make()
    add_steps(buffer, 0, 2)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Log, "advance", interrupt)
        with pytest.raises(KeyboardInterrupt):
            add_step(buffer, 3)
    with pytest.raises(ReplayBufferError, match="open it again"):
        add_step(buffer, 4)
    buffer.close()
    assert states(ReplayBuffer.open(path)) == [1, 2, 3]


class Disk:
    """What would be on the medium: each file and directory as of its last fsync."""

    def __init__(self, root):
        self.root = root
        self.contents, self.listings, self.pins = {}, {}, []
        for each in (root, *root.rglob("*")):
            self.synced(each)

    def synced(self, path):
        if path.is_dir():
            self.listings[path] = {each.name: self.identify(each) for each in path.iterdir()}
        else:
            self.contents[self.identify(path)] = path.read_bytes()

    def identify(self, path):
        if path.is_dir():
            return "directory"
        self.pins.append(pin := self.root.parent / f"pin{len(self.pins)}")  # so no inode is reused
        os.link(path, pin)
        return path.stat().st_ino

    def lose_power(self, target, chance, directory=None):
        """Write a tree in which each unsynced change is kept, dropped or torn, independently."""
        directory = directory or self.root
        target.mkdir()
        old = self.listings.get(directory, {})
        new = {each.name: each for each in directory.iterdir()}
        for name in sorted(old.keys() | new.keys()):
            live = new.get(name)
            if live is not None and live.is_dir():
                self.lose_power(target / name, chance, live)
                continue
            inode = chance.choice([old.get(name), live and live.stat().st_ino])
            if inode is not None:
                synced = self.contents.get(inode, b"")
                written = live.read_bytes() if live and live.stat().st_ino == inode else synced
                (target / name).write_bytes(tear(synced, written, chance))


def tear(old, new, chance):
    if old == new or (luck := chance.random()) < 0.6:
        return new
    if luck < 0.75:
        return old
    old = old.ljust(len(new), b"\0")
    size = max(8, len(new) // 2048)
    return b"".join(chance.choice([old, new])[at : at + size] for at in range(0, len(new), size))


@pytest.mark.usefixtures("manual_commits")
def test_a_power_loss_at_any_point_of_a_commit_spares_all_that_was_committed(
    make, path, tmp_path, monkeypatch
):
    monkeypatch.setattr(tail, "_MOST_BYTES", 8192)
    buffer = make(cameras=True, capacity=6, rare={"before": 2, "after": 1}, chunk_rows=8)
    disk, chance, images = Disk(path), random.Random(0), []
    committed = written = labelled = 0

    def fsync(descriptor):
        if chance.random() < SHARE_OF_SYNCS:
            take_image()
        disk.synced(Path(os.readlink(f"/proc/self/fd/{descriptor}")))

    def take_image():
        images.append((tmp_path / f"image{len(images)}", committed, written, labelled))
        disk.lose_power(images[-1][0], chance)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr(os, "fdatasync", fsync)
        buffer.start_episode(seen(buffer, 0))
        for written in range(1, 29):
            add_step(buffer, written, events=["bump"] * (written % 9 == 4))
            if written % 5 == 0:
                buffer.set_provenance(version=written)
            if written % 11 == 0:
                buffer.flush()
                committed = written
            elif written % 2 == 0:
                root = (path / "zarr.json").read_bytes()
                buffer._writer.committer.commit()  # as its thread does twice a second
                assert (path / "zarr.json").read_bytes() == root
                committed = written
                take_image()
            if written % 6 == 0:
                buffer.label(0, state=written)
                labelled = written
    assert len(images) > 30
    recovered_more = 0
    for number, (image, committed, written, labelled) in enumerate(images):
        read = states(reader := ReplayBuffer.open(image))
        if committed and number % 4 == 0:
            repair(image, tmp_path / f"repaired{number}")
            assert committed in states(ReplayBuffer.open(tmp_path / f"repaired{number}"))
            reader.snapshot("early")
        with ReplayBuffer.open(image, "a") as survivor:
            last = max(states(survivor), default=0)
            assert committed <= last <= written
            assert states(survivor) == read
            if labelled:
                assert survivor.episodes()[0]["labels"]["state"] in (labelled, labelled + 6)
            recovered_more += last > committed
            incidents = [
                s for e in range(4, last + 1, 9) for s in range(e - 2, min(e + 1, last) + 1)
            ]
            assert states(survivor) == sorted({*incidents, *range(max(last - 5, 1), last + 1)})
            # Stale rows past the hole must not come back once new ones have filled it.
            add_steps(survivor, 1000, 1001)
            assert states(ReplayBuffer.open(image))[-1] == states(reader)[-1] == 1001
            assert protected_states(survivor) == incidents
            assert survivor.verify() == []
        shutil.rmtree(image)
    assert recovered_more > 5


@pytest.mark.usefixtures("manual_commits")
def test_an_id_that_a_power_loss_rolled_back_is_stale(make, path, tmp_path):
    buffer = make()
    add_steps(buffer, 0, 3)
    buffer.flush()
    survivor = shutil.copytree(path, tmp_path / "survivor")
    add_steps(buffer, 10, 12)
    lost = stored(buffer)["id"][-2:]
    with ReplayBuffer.open(survivor, "a") as reopened:
        add_steps(reopened, 20, 22)
        assert Sampler(reopened, prioritized=True).update_priorities(lost, [5, 5]) == 2


def test_a_reader_beside_a_fast_writer_never_gets_a_wrong_row(make, path):
    with make(
        cameras=True, capacity=8, rare={"before": 2, "after": 1, "capacity": 40}, chunk_rows=32
    ) as buffer:
        add_steps(buffer, 0, 1)
    code = """if True:
        import itertools, sys
        from replay_buffer_ros.store import committer
        from support.buffers import *
        committer.PERIOD_S = 0.001
        buffer = ReplayBuffer.open(sys.argv[1], "a")
        for start in range(10, 10**7, 50):
            add_steps(buffer, start, start + 40, {start + 9: "bump"})
            if start % 250 == 10:
                buffer.flush()"""
    reader = ReplayBuffer.open(path)
    samplers = [Sampler(reader, rare_fraction=0.3), Sampler(reader, prioritized=True)]
    with python_process(code, path) as writer:
        try:
            newest = 0
            while newest < 5_000:
                assert writer.poll() is None
                for sampler in samplers:
                    batch = sampler.sample(64)
                    following = batch["next_observation.x"]
                    assert (following == batch["observation.x"] + 1).all()
                    assert (batch["action"] == 2 * following).all()
                    assert_frames({k: values[:4] for k, values in batch.items()}, "observation.")
                    newest = max(newest, following.max())
        finally:
            writer.kill()


@pytest.mark.usefixtures("manual_commits")
def test_a_reader_lets_go_of_chunks_that_a_new_writer_replaces(make, path, monkeypatch):
    buffer = make(capacity=99, chunk_rows=4)
    add_steps(buffer, 0, 3)
    buffer.flush()
    with monkeypatch.context() as patch:  # the writer dies after an episode's first row
        patch.setattr(Log, "advance", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            add_steps(buffer, 10, 11)
    reader = ReplayBuffer.open(path)
    buffer.close()
    with ReplayBuffer.open(path, "a") as second:
        add_steps(second, 20, 25)
    assert states(reader) == [1, 2, 3, 21, 22, 23, 24, 25]


@pytest.mark.usefixtures("manual_commits")
def test_a_failed_fsync_is_not_forgotten(make, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    add_steps(buffer := make(), 0, 3)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(OSError, match="Input/output"):
            buffer.flush()
    with pytest.raises(ReplayBufferError, match="failed earlier"):
        buffer.flush()
