"""A mirror against its source, with the pieces handed over directly."""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import (
    AlreadyExistsError,
    DamagedBufferError,
    InvalidInputError,
    NotReadyError,
)
from replay_buffer_ros.store import Mirror, Population, cut_piece, repair
from replay_buffer_ros.store.mirror.piece import Piece

from support.buffers import add_step, add_steps, create, fingerprint, seen, states, stored

pytestmark = pytest.mark.usefixtures("manual_commits")
RARE = {"before": 2, "after": 2}


def pull(source, mirror, room=1 << 20):
    return mirror.store(cut_piece(source, mirror.cursor(), room)).is_last


def catch_up(source, mirror, room=1 << 20):
    assert any(pull(source, mirror, room) for _ in range(2000))


def assert_same(source, path):
    copy = ReplayBuffer.open(path)
    ours, theirs = stored(copy), stored(ReplayBuffer.open(source.path))
    assert {k: v.tolist() for k, v in ours.items()} == {k: v.tolist() for k, v in theirs.items()}
    views = copy.view(), source.view()
    assert views[0].takes.labels == views[1].takes.labels
    assert views[0].facts.provenance == views[1].facts.provenance
    assert Population.of(views[0]).represented == Population.of(views[1]).represented


class MirrorMachine(RuleBasedStateMachine):
    @initialize(
        capacity=st.integers(3, 14), cameras=st.booleans(), limit=st.sampled_from([None, 12]),
        retention=st.sampled_from(["fifo", "fifo", "reservoir"]),
    )  # fmt: skip
    def begin(self, capacity, cameras, limit, retention):
        self.root, self.state, self.copies = Path(tempfile.mkdtemp()), 0, 0
        kept = {"capacity": capacity, "retention": retention, "rare": RARE | {"capacity": limit}}
        self.source = create(self.root / "source", cameras, chunk_rows=4, **kept)
        self.is_running = self.has_added = False
        self.backup, self.has_rolled_back = None, False
        self.open_mirror(self.root / "mirror")

    def open_mirror(self, path):
        self.mirror = Mirror(path)
        pull(self.source, self.mirror)
        self.sampler = Sampler(ReplayBuffer.open(path), seed=0, prioritized=True)

    @rule(
        events=st.lists(
            st.sampled_from([[]] * 5 + [["bump"], ["intervention"]]), min_size=1, max_size=12
        ),
        ends=st.booleans(),
        same_take=st.booleans(),
    )
    def add(self, events, ends, same_take):
        if not self.is_running:
            self.state += 100
            self.source.set_provenance(version=self.state // 200)
            self.source.start_episode(seen(self.source, self.state), same_take=same_take)
        for names in events:
            self.state += 1
            add_step(self.source, self.state, events=names)
        self.is_running, self.has_added = not ends, True

    @precondition(lambda self: self.has_added)
    @rule(what=st.sampled_from(["mark", "discard", "label", "flush", "flush"]))
    def change(self, what):
        if what == "label":
            self.source.label(self.source.view().episodes - 1, good=self.state)
        else:
            getattr(self.source, what.replace("discard", "discard_episode"))()
        self.is_running &= what != "discard"

    @rule(pieces=st.integers(1, 5), room=st.sampled_from([1, 300, 1 << 20]))
    def fetch(self, pieces, room):
        for _ in range(pieces):
            pull(self.source, self.mirror, room)
            try:
                batch = self.sampler.sample(16)
            except NotReadyError:
                continue
            assert (batch["observation.x"] + 1 == batch["next_observation.x"]).all()
            assert (batch["action"] == 2 * batch["next_observation.x"]).all()
        states(ReplayBuffer.open(self.mirror.root))

    def copy_of(self, path):
        self.copies += 1
        return shutil.copytree(path, self.root / str(self.copies))

    @rule()
    def kill_the_mirror(self):
        survivor = self.copy_of(self.mirror.root)
        self.mirror.close()
        self.open_mirror(survivor)

    @rule(rolls_back=st.booleans())
    def restart_the_source(self, rolls_back):
        present = self.copy_of(self.source.path)
        self.source.close()
        self.has_rolled_back |= (rolls_back := rolls_back and self.backup is not None)
        path = self.copy_of(self.backup if rolls_back else present)
        self.source, self.backup = ReplayBuffer.open(path, "a"), present
        self.is_running = self.has_added = False

    def teardown(self):
        if hasattr(self, "mirror"):
            if self.has_rolled_back:  # the mirror may have evicted steps that the source has again
                self.add([[]] * 15, True, False)
            catch_up(self.source, self.mirror, 500)
            if not (self.has_rolled_back and self.source.settings.retention == "reservoir"):
                assert_same(self.source, self.mirror.root)
            self.mirror.close()
            assert ReplayBuffer.open(self.mirror.root).verify() == []
            assert set(states(ReplayBuffer.open(self.mirror.root))) <= set(states(self.source))
            self.source.close()
            shutil.rmtree(self.root)


TestMirror = MirrorMachine.TestCase
TestMirror.settings = settings(
    max_examples=settings.default.max_examples // 5, stateful_step_count=25
)


@pytest.fixture
def mirror(tmp_path):
    mirror = Mirror(tmp_path / "mirror")
    yield mirror
    mirror.close()


def test_after_an_outage_it_has_every_incident_and_counts_what_it_missed(make, mirror):
    source = make(cameras=True, capacity=10, rare=RARE, chunk_rows=4)
    add_steps(source, 0, 8, {8: "bump"})
    catch_up(source, mirror)
    for state in range(9, 101):
        add_step(source, state, events=["bump"] * (state == 50))
    source.flush()
    while not pull(source, mirror, 1):
        assert not Population.of(ReplayBuffer.open(mirror.root).view()).only_incidents
    assert_same(source, mirror.root)
    assert states(copy := ReplayBuffer.open(mirror.root))[:10] == [
        6,
        7,
        8,
        9,
        10,
        48,
        49,
        50,
        51,
        52,
    ]
    assert copy.info()["mirror"]["missed"] == 100 - 8 - 2 - 5 - 10


def test_a_larger_mirror_keeps_more_and_a_gap_costs_it_nothing(make, tmp_path):
    source, mirror = make(capacity=10), Mirror(tmp_path / "mirror", capacity=99)
    for start in range(0, 500, 100):
        add_steps(source, start, start + 8)
        catch_up(source, mirror)
        source.flush()
    mirror.close()
    assert len(before := states(ReplayBuffer.open(mirror.root))) == 40
    add_steps(source, 1000, 1050)
    source.flush()
    catch_up(source, mirror := Mirror(mirror.root))
    mirror.close()
    copy = ReplayBuffer.open(mirror.root)
    (snapshot,) = copy.snapshots()
    assert states(ReplayBuffer.open(mirror.root, snapshot=snapshot["name"])) == before
    assert (states(copy)[-1], copy.settings.capacity) == (1050, 99)


def test_it_refuses_other_buffers_and_changes_of_its_own(make, mirror, path, tmp_path):
    add_steps(source := make(), 0, 3)
    with pytest.raises(AlreadyExistsError, match="not a mirror"):
        Mirror(path)
    catch_up(source, mirror)
    with pytest.raises(InvalidInputError, match="another buffer"):
        pull(make("other"), mirror)
    mirror.close()
    with pytest.raises(InvalidInputError, match="is a mirror"):
        ReplayBuffer.open(mirror.root, "a")
    with pytest.raises(InvalidInputError, match="label its source"):
        ReplayBuffer.open(mirror.root).label(0, good=True)
    repair(mirror.root, tmp_path / "own")
    with ReplayBuffer.open(tmp_path / "own", "a") as own:
        add_steps(own, 10, 11)


def test_a_damaged_or_misplaced_piece_stores_nothing(make, mirror):
    add_steps(source := make(cameras=True, capacity=99, rare=RARE), 0, 3)
    pull(source, mirror)
    first = cut_piece(source, mirror.cursor(), 1 << 20)
    catch_up(source, mirror)
    source.set_provenance(robot="b")
    add_steps(source, 10, 14, {12: "bump"})
    add_steps(source, 20, 22)
    source.label(1, good=True)
    good, before = cut_piece(source, mirror.cursor(), 1 << 20), fingerprint(mirror.root)
    wrong = [b"", good[:40], good[:-1], good + b"x", first]
    for name, part in Piece.parse(good).parts.items():
        piece, changed = Piece.parse(good), np.frombuffer(part, np.uint8).copy()
        changed[len(changed) // 2 - 1] ^= 0x40
        piece.parts[name] = changed.tobytes()
        wrong.append(piece.to_bytes())
    for key, value in (("incidents_kept", 5), ("open_incident", (90, 99, 2, 1)), ("kind", "gap")):
        setattr((piece := Piece.parse(first if key == "kind" else good)).header, key, value)
        wrong.append(piece.to_bytes())
    for content in wrong:
        with pytest.raises(DamagedBufferError, match="refused"):
            mirror.store(content)
    assert fingerprint(mirror.root) == before
    assert mirror.store(good).is_last
    assert_same(source, mirror.root)


def test_no_path_comes_from_the_network(make, mirror):
    piece = Piece.parse(cut_piece(make(), "", 1))
    piece.header.schema["observation"] = {"../../x": ["int64", []]}
    with pytest.raises(InvalidInputError, match="must start with a letter"):
        mirror.store(piece.to_bytes())
    assert not mirror.root.exists()


def test_a_snapshot_is_not_taken_for_a_rollback_of_its_buffer(make, tmp_path):
    add_steps(source := make(), 0, 10)
    source.snapshot("early")
    add_steps(source, 10, 20)
    with closing(Mirror(tmp_path / "mirror")) as mirror:
        catch_up(source, mirror)
        with pytest.raises(InvalidInputError, match="another buffer or snapshot"):
            catch_up(ReplayBuffer.open(source.path, snapshot="early"), mirror)
    assert states(ReplayBuffer.open(mirror.root)) == [*range(1, 21)]


def test_a_running_mirror_ends_the_last_episode_when_its_source_is_closed(make, path, tmp_path):
    add_steps(source := make(), 0, 3)
    with closing(Mirror(tmp_path / "mirror")) as mirror:
        catch_up(source, mirror)
        copy = ReplayBuffer.open(mirror.root)
        assert stored(copy)["truncated"].tolist() == [False] * 3
        source.close()
        catch_up(ReplayBuffer.open(path), mirror)
        assert stored(copy)["truncated"].tolist() == [False, False, True]
        with ReplayBuffer.open(path, "a") as source:
            add_steps(source, 10, 12)
            catch_up(source, mirror)
            assert stored(copy)["truncated"].tolist() == [False, False, True, False, False]
