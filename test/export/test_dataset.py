import errno
import fcntl
import shutil
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.dataset as pa_dataset
import pyarrow.parquet as pq
import pytest

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.errors import InvalidInputError, WriterBusyError
from replay_buffer_ros.export import dataset, lock
from replay_buffer_ros.export.destination import Destination
from replay_buffer_ros.export.parquet import export_parquet
from replay_buffer_ros.export.selection import Selection

from support.buffers import add_step, add_steps, fingerprint


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def column(path, name="next_observation.x"):
    return pq.read_table(path)[name].to_pylist()


def test_a_large_buffer_becomes_several_files_in_order(make, out, monkeypatch):
    buffer = make()
    monkeypatch.setattr(dataset, "_FILE_BYTES", 4 * buffer.schema.row_bytes)
    add_steps(buffer, 0, 6)
    add_steps(buffer, 10, 13)
    export_parquet(buffer, out, dataset=True)
    assert [pq.read_metadata(each).num_rows for each in sorted(out.glob("part*"))] == [4, 4, 1]
    assert column(out) == [1, 2, 3, 4, 5, 6, 11, 12, 13]


def test_partitions_follow_a_label_that_changes_within_an_episode(make, out):
    buffer = make(provenance={"task": "../up"})
    add_steps(buffer, 0, 2)
    buffer.set_provenance(task="wipe")
    add_step(buffer, 3)
    buffer.set_provenance(task=None)
    add_step(buffer, 4)
    export_parquet(buffer, out, partition_by=["provenance.task", "episode"])
    assert column(out / "provenance.task=..%2Fup/episode=0") == [1, 2]
    found = pq.read_table(out).to_pydict()
    labels = dict(zip(found["reward"], found["provenance.task"], strict=True))
    assert labels == {1: "../up", 2: "../up", 3: "wipe", 4: None}


def test_labels_in_other_scripts_fit_and_endless_ones_are_named(make, out):
    buffer, labels = make(), ["杯/" * 30, "half a character \ud83d"]
    for label in labels:
        buffer.set_provenance(task=label)
        add_steps(buffer, 0, 1)
    export_parquet(buffer, out, partition_by=["provenance.task"])
    assert set(column(out, "provenance.task")) == {labels[0], r"half a character \ud83d"}
    buffer.set_provenance(task="x" * 300)
    add_step(buffer, 2)
    with pytest.raises(InvalidInputError, match="provenance.task=xxx.* is too long"):
        export_parquet(buffer, out, partition_by=["provenance.task"], overwrite=True)


def test_the_documented_readers_keep_labels_that_look_like_numbers(make, out):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    buffer, labels, name = make(), ["1.1", "1.10", None], "provenance.version"
    for label in labels:
        buffer.set_provenance(version=label)
        add_steps(buffer, 0, 1)
    export_parquet(buffer, out, partition_by=[name])
    assert polars.read_parquet(out, hive_schema={name: polars.String})[name].to_list() == labels
    hive = pa_dataset.partitioning(pa.schema({name: pa.string()}), flavor="hive")
    found = pandas.read_parquet(out, partitioning=hive)[name]
    assert found.fillna("unset").tolist() == ["1.1", "1.10", "unset"]


def test_increments_add_up_to_a_whole_export(make, out, tmp_path):
    buffer = make()
    add_steps(buffer, 0, 3)
    assert export_parquet(buffer, out, append=True) == 2  # step 3 may yet be truncated
    add_steps(buffer, 10, 12)
    assert export_parquet(buffer, out, append=True) == 2
    before = fingerprint(out)
    assert export_parquet(buffer, out, append=True) == 0
    assert fingerprint(out) == before
    add_step(buffer, 13)
    buffer.close()
    assert export_parquet(buffer.path, out, append=True) == 2
    export_parquet(buffer.path, tmp_path / "whole", dataset=True)
    assert pq.read_table(out).equals(pq.read_table(tmp_path / "whole"))
    assert column(out, "truncated") == [False, False, True] * 2


def test_weights_make_up_only_for_steps_that_no_increment_has(make, out, caplog):
    buffer = make(capacity=12, rare={"before": 1, "after": 0})
    for first in (0, 100, 200):
        add_steps(buffer, first, first + 10, {first + 5: "collision"}, truncated=True)
        export_parquet(buffer, out, append=True)
    assert column(out, "inclusion_weight") == [1.0] * 30
    assert not caplog.text
    add_steps(buffer, 300, 326, {305: "collision"}, truncated=True)
    export_parquet(buffer, out, append=True)
    assert column(out, "inclusion_weight")[30:] == pytest.approx([1] * 2 + [2] * 12)
    assert "evicted 12 steps" in caplog.text


def test_an_increment_of_a_reservoir_leaves_a_coming_lead_up_for_the_next(make, out):
    buffer = make(retention="reservoir", capacity=10, rare={"before": 8, "after": 0})
    add_steps(buffer, 0, 200)
    export_parquet(buffer, out, append=True)
    add_step(buffer, 201, events=["collision"], terminated=True)
    export_parquet(buffer, out, append=True)
    assert column(out)[-9:] == list(range(193, 202))


def test_a_second_export_cannot_undo_one_that_is_moving_its_files_in(make, out, monkeypatch):
    one, two = make("one"), make("two")
    add_steps(one, 0, 1, truncated=True)
    export_parquet(one, out, append=True)
    add_steps(one, 10, 11, truncated=True)
    add_steps(two, 20, 21, truncated=True)
    move_in = Destination._move_in

    def contested(self, partial, marker):
        monkeypatch.undo()
        for options in ({"append": True}, {"dataset": True, "overwrite": True}):
            with pytest.raises(WriterBusyError, match="another export is writing"):
                export_parquet(two, out, **options)
        export_parquet(two, out.with_name("neighbour"), append=True)
        move_in(self, partial, marker)

    monkeypatch.setattr(Destination, "_move_in", contested)
    export_parquet(one, out, append=True)
    export_parquet(two, out, append=True)
    assert column(out) == [1, 11, 21]
    assert column(out.with_name("neighbour")) == [21]


def test_a_file_system_without_locks_still_takes_exports(camera_buffer, out, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(lock, "fcntl", SimpleNamespace(**vars(fcntl) | {"flock": unsupported}))
    assert export_parquet(camera_buffer, out, append=True) == 9
    assert list(out.parent.iterdir()) == [out]


def test_buffers_keep_their_numbers_when_the_fleet_changes(make, out, caplog):
    one, two = make("one"), make("two")
    add_steps(one, 0, 1, truncated=True)
    export_parquet(one, out, append=True)
    add_steps(two, 10, 11, truncated=True)
    export_parquet(two, out, append=True)
    add_steps(one, 20, 21, {21: "slip"}, truncated=True)
    export_parquet([two, one], out, append=True)
    assert column(out) == [1, 11, 21]
    assert column(out, "buffer") == [0, 1, 0]
    assert "earlier files lack event.slip" in caplog.text


def test_rows_that_were_rewritten_after_a_rollback_are_exported(make, out, tmp_path):
    buffer = make()
    add_steps(buffer, 0, 2, truncated=True)
    buffer.flush()
    shutil.copytree(buffer.path, tmp_path / "survivor")
    add_steps(buffer, 10, 15, truncated=True)
    export_parquet(buffer, out, append=True)
    with ReplayBuffer.open(tmp_path / "survivor", "a") as survivor:
        add_steps(survivor, 20, 22, truncated=True)
        export_parquet(survivor, out, append=True)
    assert column(out) == [1, 2, 11, 12, 13, 14, 15, 21, 22]
    assert len(set(column(out, "id"))) == 9


def test_an_increment_without_its_marker_is_done_again(make, out):
    buffer = make()
    add_steps(buffer, 0, 2, truncated=True)
    export_parquet(buffer, out, append=True)
    shutil.copy(next(out.glob("part*")), out / "part-00001-00000-00007.parquet")
    add_steps(buffer, 10, 11, truncated=True)
    export_parquet(buffer, out, append=True)
    assert column(out) == [1, 2, 11]


@pytest.mark.parametrize(
    ("provenance", "options", "message"),
    [
        ({"reward_version": 2}, {}, "2 definitions"),
        ({"policy": "new"}, {}, "was 'int64' and is now 'string'"),
        ({}, {"selection": Selection(validation=0.1)}, "other options: validation"),
        ({}, {"partition_by": ["episode"]}, "other options: partition_by"),
    ],
)
def test_an_increment_that_does_not_fit_is_refused(make, out, provenance, options, message):
    buffer = make(provenance={"reward_version": 1, "policy": 1})
    add_steps(buffer, 0, 2, truncated=True)
    export_parquet(buffer, out, append=True)
    before = fingerprint(out)
    buffer.set_provenance(**provenance)
    add_steps(buffer, 10, 12, truncated=True)
    with pytest.raises(InvalidInputError, match=message):
        export_parquet(buffer, out, append=True, **options)
    assert fingerprint(out) == before
