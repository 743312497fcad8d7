"""Labels on takes, and `where` on labels, events and episodes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.cli.main import main
from replay_buffer_ros.errors import DamagedBufferError, InvalidInputError, NotReadyError
from replay_buffer_ros.store import Population, repair

from support.buffers import add_step, add_steps
from support.processes import python_process


@pytest.fixture
def buffer(make):
    """Episode n has the states from 100 n. Episodes 1 to 3 are one take."""
    buffer = make(provenance={"task": "old"}, chunk_rows=4)
    for episode in range(6):
        buffer.start_episode({"x": 100 * episode}, same_take=episode in (2, 3))
        for step in range(1, 6):
            events = ["help"] * (step in (3, 4) and episode in (1, 4))
            add_step(
                buffer, 100 * episode + step, events=events, terminated=step == 5 and episode == 0
            )
    return buffer


def drawn(buffer, **where):
    return set(Sampler(buffer, where=where).sample(2000)["next_observation.x"].tolist())


def episodes(buffer, **where):
    return sorted({state // 100 for state in drawn(buffer, **where)})


def test_where_takes_labels_episodes_and_events(buffer, path):
    ReplayBuffer.open(path).label([2, 4], success=True, task="pick")
    buffer.label(0, success=False)
    assert episodes(buffer, success=True) == episodes(buffer, task="pick") == [1, 2, 3, 4]
    assert episodes(buffer, success=False) == [0]
    assert episodes(buffer, success=[False, None]) == episodes(buffer, task="old") == [0, 5]
    assert episodes(buffer, **{"provenance.task": "old"}) == [0, 1, 2, 3, 4, 5]
    assert episodes(buffer, episode=[0, range(4, 99)], success=True) == [4]
    assert drawn(buffer, **{"event.help": True}) == {103, 104, 403, 404}
    assert drawn(buffer, episode=4, **{"event.help": False}) == {401, 402, 405}
    buffer.label(1, success=None)
    assert episodes(buffer, success=True) == [4]
    for key, hint in (("sucess", "'success'"), ("event.halp", "'event.help'")):
        with pytest.raises(InvalidInputError, match=f"did you mean {hint}"):
            drawn(buffer, **{key: True})
    with pytest.raises(NotReadyError):
        drawn(buffer, **{"label.later": True})


def test_a_step_chosen_by_its_event_keeps_its_past_but_not_a_future_without_it(buffer):
    where = {"event.help": True, "episode": 4}
    batch = Sampler(buffer, where=where, frame_stack=2, action_chunk=3).sample(50)
    rows = np.hstack((batch["observation.x"], batch["action"] // 2)).tolist()
    assert {tuple(each) for each in rows} == {(401, 402, 403, 404, 0), (402, 403, 404, 0, 0)}


def test_a_running_sampler_follows_labels_and_a_take_that_goes_on(buffer, path):
    sampler = Sampler(ReplayBuffer.open(path), where={"label.good": True}, prioritized=True)
    buffer.label(5, good=True)
    assert set(sampler.sample(500)["reward"] // 100) == {5}
    buffer.start_episode({"x": 600}, same_take=True)
    add_step(buffer, 601)
    add_steps(buffer, 700, 705)
    assert set(sampler.sample(500)["reward"] // 100) == {5, 6}


def test_discard_is_a_label_and_can_be_taken_back(buffer):
    buffer.discard_episode()
    buffer.label(3, discard=True)
    assert (episodes(buffer), buffer.info()["discarded_episodes"]) == ([0, 4], 4)
    buffer.label([1, 5], discard=False)
    assert episodes(buffer) == [0, 1, 2, 3, 4, 5]
    buffer.discard_episode()
    assert episodes(buffer) == [0, 1, 2, 3, 4]


def test_columns_and_reward_functions_see_labels(buffer):
    buffer.label(4, success=True, task="pick", score=3)
    columns = ["success", "task", "score", "label.later"]
    batch = Sampler(buffer, columns=columns, reward_fn=lambda steps: steps["success"]).sample(200)
    is_labelled = batch["observation.x"] // 100 == 4
    assert (batch["reward"] == is_labelled).all()
    assert (batch["task"] == np.where(is_labelled, "pick", "old")).all()
    assert np.array_equal(batch["score"], np.where(is_labelled, 3, np.nan), equal_nan=True)
    assert not batch["label.later"].any()


@pytest.mark.parametrize("when", ["at once", "at the end"])
def test_weights_count_the_evicted_steps_of_labelled_takes(make, when):
    buffer = make(capacity=40, rare={"before": 1, "after": 0}, chunk_rows=4)
    for episode in range(40):
        add_steps(
            buffer,
            100 * episode,
            100 * episode + 10,
            {100 * episode + 5: "bump"} if episode % 4 == 0 else {},
        )
        if when == "at once" and episode % 2:
            buffer.label(episode - 1, good=True)
    buffer.flush()
    if when == "at the end":
        buffer.label(range(0, 40, 2), good=True)
    population = Population.of(buffer.view(), {"good": True})
    assert (population.counts, population.represented) == ((18, 0, 20), (180, 0, 20))


@pytest.mark.parametrize(
    ("given", "values", "cause"),
    [
        (6, {"a": 1}, "no episode 6; the newest is 5"),
        (-1, {"a": 1}, "at least 0"),
        ([], {"a": 1}, "at least one"),
        (0, {}, "at least one"),
        (0, {"discard": "yes"}, "true or false"),
        (0, {"episode": 1}, "another meaning"),
        (0, {"a": [1]}, "text, a number"),
        (0, {"a": float("nan")}, "JSON"),
    ],
)
def test_a_wrong_label_is_refused(buffer, given, values, cause):
    with pytest.raises(InvalidInputError, match=cause):
        buffer.label(given, **values)
    assert not any(each["labels"] for each in buffer.episodes())


def test_labels_are_in_a_snapshot_and_its_hash(buffer, path):
    hashes = [buffer.snapshot("a")["hash"]]
    buffer.label(0, good=True)
    hashes.append(buffer.snapshot("b")["hash"])
    buffer.label(4, good=True)
    assert hashes[0] != hashes[1]
    frozen = ReplayBuffer.open(path, snapshot="b")
    assert episodes(frozen, good=True) == [0]
    with pytest.raises(InvalidInputError, match="snapshots cannot be changed"):
        frozen.label(0, good=False)
    assert buffer.verify() == []


def test_processes_label_at_once_beside_a_writer(buffer, path):
    code = """if True:
        import sys
        from replay_buffer_ros import ReplayBuffer
        buffer = ReplayBuffer.open(sys.argv[1])
        for number in range(40):
            buffer.label(0, **{f"{sys.argv[2]}{number}": number})"""
    children = [python_process(code, path, name) for name in "ab"]
    assert [each.wait() for each in children] == [0, 0]
    assert len(buffer.episodes()[0]["labels"]) == 80


@pytest.mark.usefixtures("manual_commits")
def test_a_label_does_not_pass_to_the_episode_that_replaces_a_lost_one(buffer, path, tmp_path):
    buffer.flush()
    survivor = shutil.copytree(path, tmp_path / "survivor")
    add_steps(buffer, 600, 603)
    buffer.label([5, 6], good=True)
    shutil.copy(path / "journal/labels", survivor / "journal/labels")
    with ReplayBuffer.open(survivor, "a") as reopened:
        add_steps(reopened, 700, 703)
        assert episodes(reopened, good=True) == [5]


def test_a_torn_label_is_passed_over_and_a_damaged_one_is_refused(buffer, path, tmp_path):
    buffer.label(0, good=True)
    with (log := path / "journal/labels").open("ab") as file:
        file.write(log.read_bytes()[:30])
    buffer.label(4, good=True)
    buffer.close()
    assert episodes(ReplayBuffer.open(path), good=True) == [0, 4]
    log.write_bytes(log.read_bytes().replace(b"[4]", b"[5]"))
    with pytest.raises(DamagedBufferError, match="labels is damaged"):
        ReplayBuffer.open(path)
    assert "labels" in repair(path, tmp_path / "new").lost[0]
    assert episodes(ReplayBuffer.open(tmp_path / "new"), good=True) == [0]


def test_repair_keeps_labels_with_their_steps_when_episodes_get_new_numbers(buffer, path, tmp_path):
    buffer.label(2, good=True)
    buffer.label(4, discard=True)
    buffer.close()
    for chunk in (1, 4):
        (path / f"ring/action/c.{chunk}").unlink()
    repair(path, tmp_path / "new")
    with ReplayBuffer.open(tmp_path / "new") as repaired:
        assert drawn(repaired, good=True) == {103, 104, 105, 201, 202, 203, 303, 304, 305}
        assert episodes(repaired) == [0, 1, 2, 3, 5]


def test_the_command_line_labels_lists_and_exports(buffer, path, tmp_path, capsys):
    def run(*arguments):
        assert main([str(each) for each in arguments]) == 0
        return capsys.readouterr().out

    run("label", path, "0,2", "success=True", "note=a=b \x1b[2J", "take_id=007", "score=0.5")
    run("label", path, "last", "discard=true")
    run("label", path, "1", "note=")
    listed = json.loads(run("episodes", path, "--json"))
    assert listed[1] | {"start_ns": 0} == {
        "episode": 1, "take": 1, "length": 5, "return": 515, "end": "truncated", "whole": True,
        "start_ns": 0, "events": ["help"],
        "labels": {"success": True, "take_id": "007", "score": 0.5},
    }  # fmt: skip
    assert [each["end"] for each in listed] == ["terminated", *["truncated"] * 4, "running"]
    assert "\x1b" not in (printed := run("episodes", path))
    assert "discard=true" in printed.splitlines()[-1]
    run("export", path, "--out", out := tmp_path / "all.parquet")
    table = pd.read_parquet(out).groupby("episode").first()
    assert table["label.success"].tolist() == [True] * 4 + [None]
    where = ("--where", "success=true", "--where", "event.help=true")
    run("export", path, "--out", out, "--overwrite", *where)
    assert pd.read_parquet(out)["reward"].tolist() == [103, 104]
