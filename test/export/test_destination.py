import signal
from itertools import product

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from replay_buffer_ros.errors import AlreadyExistsError
from replay_buffer_ros.export import source
from replay_buffer_ros.export.parquet import export_parquet

from support.buffers import add_steps, fingerprint
from support.processes import python_process

FORMATS = ["", "--dataset", "--format lerobot", "--format diffusion-policy"]


def content(path):
    return fingerprint(path) if path.is_dir() else path.read_bytes()


@pytest.mark.parametrize("options", FORMATS)
def test_an_export_is_replaced_only_when_asked_and_only_by_a_whole_one(
    make, export, tmp_path, monkeypatch, options
):
    buffer, out = make(), tmp_path / "out::1"  # which zarr would take for a URL
    command = [buffer.path, "--out", out, *options.split()]
    add_steps(buffer, 0, 3)
    export(*command)
    before = content(out)
    add_steps(buffer, 10, 13)
    assert "--overwrite" in export(*command, fails=True)

    def interrupted(self, runs):
        yield runs.members(0, 1)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(source.Source, "blocks", interrupted)
        assert "interrupted" in export(*command, "--overwrite", fails=True)
    assert content(out) == before
    out.chmod(0o700)
    export(*command, "--overwrite")
    assert content(out) != before
    assert out.stat().st_mode & 0o777 == 0o700
    assert sorted(tmp_path.iterdir()) == [buffer.path, out]


def test_a_buffer_is_never_replaced(make, export):
    buffer = make()
    add_steps(buffer, 0, 3)
    buffer.close()
    before = fingerprint(buffer.path)
    inside = [buffer.path / "zarr.json", buffer.path / "ring/action/c.0"]
    for out, options in product([buffer.path, buffer.path.parent, *inside], FORMATS):
        export(buffer.path, "--out", out, "--overwrite", *options.split(), fails=True)
    assert fingerprint(buffer.path) == before


def test_a_killed_export_leaves_nothing_that_looks_finished_and_the_next_tidies_up(make, tmp_path):
    buffer = make()
    add_steps(buffer, 0, 3)
    code = """
import os, signal, sys
from replay_buffer_ros.export import dataset, parquet
dataset.PartWriter.finish = lambda self: os.kill(os.getpid(), signal.SIGKILL)
parquet.export_parquet(*sys.argv[1:], dataset=True)
"""
    assert python_process(code, buffer.path, tmp_path / "out").wait(60) == -signal.SIGKILL
    assert [each.name for each in tmp_path.iterdir() if each.name[0] != "."] == ["buffer"]
    assert list(tmp_path.glob(".*.partial/*.parquet"))
    assert export_parquet(buffer, tmp_path / "out", dataset=True) == 3
    assert sorted(each.name for each in tmp_path.iterdir()) == ["buffer", "out"]


def test_a_file_that_appears_meanwhile_stays(make, tmp_path, monkeypatch):
    buffer, out = make(), tmp_path / "out"
    add_steps(buffer, 0, 3)

    def blocks(self, runs):
        out.write_text("theirs")
        yield runs.members()

    monkeypatch.setattr(source.Source, "blocks", blocks)
    with pytest.raises(AlreadyExistsError):
        export_parquet(buffer, out)
    assert out.read_text() == "theirs"


def test_a_mount_point_is_refused_before_any_work(camera_buffer, export, tmp_path, monkeypatch):
    (out := tmp_path / "volume").mkdir()
    monkeypatch.setattr("os.path.ismount", lambda path: path == str(out))
    assert "mount point" in export(camera_buffer.path, "--out", out, "--dataset", fails=True)


def test_uris_and_other_file_systems(make, export, tmp_path):
    buffer = make()
    add_steps(buffer, 0, 3)
    uri = (tmp_path / "a b").as_uri() + "@1.gz"
    assert export(buffer.path, "--out", uri) == f"wrote 3 transitions to {uri}\n"
    assert pq.read_metadata(tmp_path / "a b@1.gz").num_rows == 3
    for uri in ("nothing://key:secret@x/y?sig=secret", "nothing://key:a/secret@x/y"):
        message = export(buffer.path, "--out", uri, fails=True)
        assert "URI" in message
        assert "secret" not in message
    assert "does not exist" in export(buffer.path, "--out", tmp_path / "no/x", fails=True)

    (tmp_path / "bucket").mkdir()
    remote = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    export_parquet(buffer, "bucket/set", filesystem=remote, partition_by=["episode"])
    export_parquet(buffer, "bucket/set", filesystem=remote, dataset=True, overwrite=True)
    add_steps(buffer, 10, 12, terminated=True)
    assert export_parquet(buffer, "bucket/set", filesystem=remote, append=True) == 2
    assert pq.read_table(tmp_path / "bucket/set")["reward"].to_pylist() == [1, 2, 3, 11, 12]
    assert [each.name for each in (tmp_path / "bucket").iterdir()] == ["set"]
