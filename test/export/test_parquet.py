import io
import json
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export import progress
from replay_buffer_ros.export.parquet import export_parquet
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.store.population import Population
from replay_buffer_ros.store.tables import table as store_table

from support.buffers import add_step, add_steps, stored
from support.processes import wait_for

AROUND = {"before": 2, "after": 1}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.parquet"


def states(path):
    return pq.read_table(path)["next_observation.x"].to_pylist()


def read_with_pandas(path):
    frame = pytest.importorskip("pandas").read_parquet(path)

    def plain(value):
        return [plain(each) for each in value] if isinstance(value, np.ndarray) else value

    return {name: [plain(each) for each in frame[name]] for name in frame}


def read_with_polars(path):
    return pytest.importorskip("polars").read_parquet(path).to_dict(as_series=False)


def read_with_duckdb(path):
    files = str(path / "**/*.parquet" if path.is_dir() else path)
    result = pytest.importorskip("duckdb").read_parquet(files, hive_partitioning=True)
    return dict(zip(result.columns, map(list, zip(*result.fetchall(), strict=True)), strict=True))


@pytest.mark.parametrize("read", [read_with_pandas, read_with_polars, read_with_duckdb])
@pytest.mark.parametrize("options", [[], ["--partition-by", "provenance.task"]])
def test_other_tools_read_the_exact_values(camera_buffer, export, out, read, options):
    export(camera_buffer.path, "--out", out, *options)
    found, expected = read(out), stored(camera_buffer)
    order = np.argsort(found["id"])
    names = {name: name for name in ("id", "action", "reward", "episode", "step", "stamp_ns")}
    names["event.collision"] = "collision"
    for name in camera_buffer.schema.observation:
        names |= {f"observation.{name}": name, f"next_observation.{name}": f"next_{name}"}
    for column, name in names.items():
        assert np.array(found[column])[order].tolist() == expected[name].tolist(), column
    assert found["observation.count"][0] == 2**53 + 11
    assert list(found["observation.cam"][0][1][1]) == [255, 0, 0]
    assert np.array(found["terminated"])[order].nonzero()[0].tolist() == [4, 8]
    assert np.array(found["truncated"])[order].nonzero()[0].tolist() == [2, 8]
    assert np.array(found["provenance.task"])[order][2:4].tolist() == ["pick", "place"]


def test_shapes_and_meaning_are_in_the_file(camera_buffer, out):
    assert export_parquet(camera_buffer, out, snapshot="v1") == 9
    file = pq.ParquetFile(out)
    pixels = file.schema_arrow.field("observation.cam").type
    assert pixels == pa.list_(pa.list_(pa.list_(pa.uint8(), 3), 6), 4)
    assert "buffer" not in file.schema_arrow.names
    assert file.metadata.row_group(0).column(0).compression == "ZSTD"
    (described,) = json.loads(file.schema_arrow.metadata[b"replay_buffer_ros"])["buffers"]
    assert described["definitions"] == {"rate": 20}
    assert described["provenance"] == [{"task": "pick"}, {"task": "place"}]
    assert described["snapshot"]["hash"] == camera_buffer.snapshots()[0]["hash"]


@pytest.mark.parametrize("retention", ["fifo", "reservoir"])
def test_a_wrapped_buffer_gives_each_row_once_with_its_weight(make, out, monkeypatch, retention):
    monkeypatch.setattr(store_table, "_BLOCK_BYTES", 500)
    buffer = make(capacity=20, chunk_rows=8, rare=AROUND, retention=retention)
    for first in range(0, 200, 40):
        add_steps(buffer, first, first + 30, {first + 9: "collision"})
    buffer.flush()
    export_parquet(buffer, out)
    found, expected = pq.read_table(out), stored(buffer)
    assert pq.read_metadata(out).num_row_groups > 3
    assert found["id"].to_pylist() == expected["id"].tolist()
    assert found["rare"].to_pylist() == expected["rare"].tolist()
    weights = Population.of(buffer.view()).inclusion_weights(expected["id"])
    assert found["inclusion_weight"].to_pylist() == weights.tolist()
    assert len(set(weights)) == 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--episodes 0,2-3", [*range(1, 7), *range(21, 27)]),
        ("--event collision", [2, 3, 4, 5]),
        ("--event slip --event collision", [2, 3, 4, 5, 11, 12, 13]),
        ("--where policy=2", [*range(11, 17)]),
        ("--where policy=2 --where policy=3 --event slip", [11, 12, 13]),
        ("--since 5.000000001 --until 1970-01-01T00:00:12Z", [6, 11]),
    ],
)
def test_filters(make, export, out, options, expected):
    buffer, events = make(rare=AROUND), {4: ["collision"], 12: ["slip"]}
    for policy, first in enumerate((0, 10, 20, 30), 1):
        buffer.set_provenance(policy=policy)
        buffer.start_episode({"x": first}, stamp_ns=first * 10**9)
        for state in range(first + 1, first + 7):
            add_step(buffer, state, events=events.get(state, ()), stamp_ns=state * 10**9)
    buffer.discard_episode()
    export(buffer.path, "--out", out, *options.split())
    assert states(out) == expected


def test_episodes_may_be_any_whole_numbers_and_times_must_be_numbers(camera_buffer, out):
    for episodes, steps in ((np.array([0]), 3), (np.array([0, 2]), 7), (0, 3)):
        selection = Selection(episodes=episodes)
        assert export_parquet(camera_buffer, out, selection, overwrite=True) == steps
    with pytest.raises(InvalidInputError, match="since_ns must be a number of nanoseconds"):
        Selection(since_ns="2026-11-03")


def test_long_provenance_makes_neither_huge_columns_nor_huge_metadata(make, out, monkeypatch):
    """Arrow's text columns end at 2 GB, and its readers refuse metadata over 100 MB."""
    monkeypatch.setattr(store_table, "_BLOCK_BYTES", 1 << 18)
    buffer = make(provenance={"urdf": "x" * 300_000})
    for version in range(12):
        buffer.set_provenance(version=version)
        add_steps(buffer, 0, 1)
    export_parquet(buffer, out)
    file = pq.ParquetFile(out)
    assert file.read_row_group(0).nbytes < 2 << 20
    (described,) = json.loads(file.schema_arrow.metadata[b"replay_buffer_ros"])["buffers"]
    assert [each["version"] for each in described["provenance"]] == [0, 1, 2]
    assert file.read(["provenance.version"])[0].to_pylist() == list(range(12))


def test_a_period_that_is_whole_needs_no_weights(make, out):
    buffer = make(capacity=20, rare=AROUND)
    add_steps(buffer, 0, 100)
    add_steps(buffer, 200, 210, {205: "collision"})
    export_parquet(buffer, out, Selection(episodes=[1]))
    assert pq.read_table(out)["inclusion_weight"].to_pylist() == [1.0] * 10


def test_an_episode_keeps_its_side_of_the_split_as_the_buffer_grows(make, tmp_path):
    buffer, sides = make(), []
    for name, seed in (("early", 0), ("late", 0), ("other", 1)):
        for first in range(0, 3000, 10):
            add_steps(buffer, first, first + 2)
        export_parquet(buffer, tmp_path / name, Selection(validation=0.25, seed=seed))
        split = np.array(pq.read_table(tmp_path / name)["split"]).reshape(-1, 2) == "validation"
        assert (split[:, 0] == split[:, 1]).all()
        sides.append(split[:, 0])
    assert (sides[1][:300] == sides[0]).all()
    assert (sides[2][:300] != sides[0]).any()
    assert 0.17 < sides[2].mean() < 0.33


def test_several_buffers_share_columns_and_keep_ids_apart(make, export, out):
    one = make("one", provenance={"gain": 2**53 + 1, "mixed": True})
    two = make("two", provenance={"gain": 0.5, "mixed": 3, "site": "ward"})
    add_steps(one, 0, 2, {1: "slip"})
    add_steps(two, 0, 2, {2: "collision"})
    export(one.path, two.path, "--out", out)
    found = pq.read_table(out).to_pydict()
    assert found["id"] == [1, 2, 1 + (1 << 56), 2 + (1 << 56)]
    assert found["buffer"] == [0, 0, 1, 1]
    assert found["event.slip"] == [True, False, False, False]
    assert found["event.collision"] == [False, False, False, True]
    assert found["provenance.site"] == [None, None, "ward", "ward"]
    assert found["provenance.gain"][1:3] == [str(2**53 + 1), "0.5"]
    assert found["provenance.mixed"][1:3] == ["true", "3"]


def test_rewards_of_different_definitions_are_mixed_only_on_request(make, export, out):
    one, two = (make(name, provenance={"reward_version": name}) for name in ("v1", "v2"))
    add_steps(one, 0, 2)
    add_steps(two, 10, 12)
    assert "2 definitions" in export(one.path, two.path, "--out", out, fails=True)
    one.set_provenance(reward_version="v2")
    add_steps(one, 20, 21)
    assert "2 definitions" in export(one.path, "--out", out, fails=True)
    export(one.path, two.path, "--out", out, "--where", "reward_version=v2")
    assert states(out) == [21, 11, 12]
    export(one.path, "--out", out, "--overwrite", "--episodes", 0)
    assert states(out) == [1, 2]
    export(one.path, "--out", out, "--overwrite", "--mixed-rewards")
    assert states(out) == [1, 2, 21]


@pytest.mark.parametrize("format_name", ["parquet", "lerobot", "diffusion-policy"])
def test_a_buffer_without_rewards(make, export, out, format_name):
    buffer = make(reward=False, extras={"flag": ("bool", (2,)), "half": ("float16", ())})
    extras = {"flag": [[True, False]] * 2, "half": [0.5, 1.5]}
    buffer.add_episode({"x": [0, 1, 2]}, [2, 4], None, extras=extras)
    assert "wrote 2 transitions" in export(buffer.path, "--out", out, "--format", format_name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--event colision", "did you mean 'collision'"),
        ("--where tsak=pick", "did you mean 'task'"),
        ("--where task=fly", "no transitions that pass the filters"),
        ("--since 5 --until 4", "after since"),
        ("--validation 10", "from 0 to 1"),
        ("--partition-by reward", "cannot partition by 'reward'"),
        ("--partition-by split", "needs --validation"),
        ("--fps 10", "--fps needs --format lerobot"),
        ("--format lerobot --fps 0", "fps must be"),
        ("--append --overwrite", "choose one"),
        ("--snapshot v9", "no snapshot 'v9'"),
    ],
)
def test_bad_input_changes_nothing(camera_buffer, export, out, options, message):
    assert message in export(camera_buffer.path, "--out", out, *options.split(), fails=True)
    assert not list(out.parent.iterdir())


def test_buffers_that_do_not_belong_together_are_refused(camera_buffer, make, out):
    with pytest.raises(InvalidInputError, match="different columns"):
        export_parquet([camera_buffer, make()], out)
    with pytest.raises(InvalidInputError, match="given twice"):
        export_parquet([camera_buffer, camera_buffer.path], out)


def test_an_export_beside_a_writer_is_one_version(make, out, monkeypatch):
    monkeypatch.setattr(store_table, "_BLOCK_BYTES", 2000)
    buffer, stop = make(capacity=200, chunk_rows=16), threading.Event()
    add_steps(buffer, 0, 200)

    def record():
        state = 200
        while not stop.is_set():
            add_step(buffer, state := state + 1)
            if state % 50 == 0:
                buffer.flush()

    writer = threading.Thread(target=record)
    writer.start()
    try:
        newest = 0
        for _ in range(3):
            wait_for(lambda after=newest + 200: buffer.view().recorded > after, "a wrap")
            with ReplayBuffer.open(buffer.path) as reader:
                export_parquet(reader, out, overwrite=True)
            newest = states(out)[-1]
            assert states(out) == list(range(newest - 199, newest + 1))
    finally:
        stop.set()
        writer.join()


def test_a_long_export_shows_progress(camera_buffer, out, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_PERIOD_S", 1e-9)
    export_parquet(camera_buffer, out, progress=True)
    assert "100%" in capsys.readouterr().err


def test_encoded_frames_stay_image_files_unless_they_are_decoded(arm_buffer, export, out, tmp_path):
    export(arm_buffer, "--out", out)
    export(arm_buffer, "--out", tmp_path / "decoded", "--decode")
    files, arrays = (pq.read_table(each).to_pylist() for each in (out, tmp_path / "decoded"))
    for encoded, decoded, state in zip(files, arrays, [*range(19), *range(20, 39)], strict=True):
        for side, n in (("observation", state), ("next_observation", state + 1)):
            for name, kind in (("colour", "JPEG"), ("depth", "PNG")):
                image = Image.open(io.BytesIO(encoded[f"{side}.{name}"]))
                assert (image.format, np.array(image).tolist()) == (kind, decoded[f"{side}.{name}"])
            assert decoded[f"{side}.depth"][0][0] == 100 * n
    export(arm_buffer, "--out", tmp_path / "set", "--append")
    assert "without --decode" in export(
        arm_buffer, "--out", tmp_path / "set", "--append", "--decode", fails=True
    )
