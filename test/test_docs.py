"""The manual's snippets, configs, commands and links."""

import re
import shutil

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.cli.main import build_parser, main
from replay_buffer_ros.config.loader import load_config

from support.buffers import add_steps
from support.manual import blocks, commands
from support.messages import build, write_bag
from support.processes import PROJECT_ROOT

PAGES = [*PROJECT_ROOT.glob("*.md"), *PROJECT_ROOT.glob("docs/*.md")]


@pytest.mark.parametrize("pages", [["README.md"], ["docs/sampling.md", "docs/format.md"]], ids=str)
def test_python_snippets_run(pages, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in pages:
        for snippet in (each for each in blocks(page, "python") if "Image.open" not in each):
            exec(snippet, names)
    assert len(names["batch"]["id"]) == 256


@pytest.mark.parametrize(
    ("page", "number", "package", "result"),
    [
        ("docs/export.md", 0, "pyarrow", "runs.parquet"),
        ("docs/adapters.md", 0, "torch", "ward.zarr"),
        ("docs/adapters.md", 1, "gymnasium", "random.zarr/zarr.json"),
        ("docs/adapters.md", 2, "stable_baselines3", "cartpole/env-0/zarr.json"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_export_and_adapter_snippets_run(
    make, tmp_path, monkeypatch, page, number, package, result
):
    pytest.importorskip(package, reason=f"{package} is an optional extra")
    monkeypatch.chdir(tmp_path)
    for name in ("robot1", "robot2", "ward.zarr"):
        with make(name) as buffer:
            add_steps(buffer, 0, 9, {5: "collision"})
    exec(blocks(page, "python")[number], {})
    assert (tmp_path / result).exists()


def test_the_guides_from_a_bag_to_each_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kinds = {"/odom": "nav_msgs/Odometry", "/cmd_vel": "geometry_msgs/Twist"}
    write_bag(
        tmp_path / "my_bag",
        [(1 + n / 20, t, build(k)) for n in range(40) for t, k in kinds.items()],
    )
    for command in commands("docs/bags.md") + commands("docs/robot.md"):
        assert command[0] in ("record", "status") or main(command) == 0, command
    shutil.copytree("my_bag", "old_bag")
    with ReplayBuffer.open("robot.zarr", "a") as buffer:
        buffer.start_episode(state := {"odom": np.zeros(buffer.schema.observation["odom"].shape)})
        buffer.add([0, 0], None, state, events=["collision"])
    shutil.copytree("robot.zarr", "arm.zarr")
    for command in commands("README.md") + commands("docs/export.md"):
        assert command[0] == "status" or main(command) == 0, command
    made = ("week-1.parquet", "robot-dataset/meta", "report.html", "arm/meta", "collisions.mcap")
    assert [name for name in made if not (tmp_path / name).exists()] == []


def test_configs_load_and_commands_parse(tmp_path):
    for text in (text for page in PAGES for text in blocks(page, "yaml")):
        (tmp_path / "config.yaml").write_text(text)
        assert load_config(tmp_path / "config.yaml").observation
    parsed = [build_parser().parse_args(command) for page in PAGES for command in commands(page)]
    assert {"import_", "export", "forgetting", "plan", "report"} <= {
        each.run.__name__ for each in parsed
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
