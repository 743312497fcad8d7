import base64
import io
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest
from PIL import Image

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.cli.main import main
from replay_buffer_ros.export.report import write_report
from replay_buffer_ros.export.report.episodes import whole_episodes
from replay_buffer_ros.store.population import Population

from support.buffers import add_step, add_steps, fingerprint

MARKUP = '</td></svg><script>alert(1)</script><img src=x onerror="alert(1)">{{ 7 * 7 }}'


class Parser(HTMLParser):
    """Builds a tree, and fails on tags that do not match up."""

    def __init__(self):
        super().__init__()
        self.tree, self.open = TreeBuilder(), []

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, {key: value or "" for key, value in attributes})
        self.open.append(tag)
        if tag in ("meta", "img"):
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self.tree.end(tag)

    def handle_data(self, data):
        if self.open:
            self.tree.data(data)


def parse(html):
    parser = Parser()
    parser.feed(html)
    page = parser.tree.close()
    assert all(re.fullmatch(r"[MLHVhz\d .-]+", each.get("d")) for each in page.iter("path"))
    return page


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def report(out):
    def report(buffer, **options):
        write_report(buffer, out, overwrite=True, **options)
        return parse(out.read_text())

    return report


def text(element):
    return " ".join("".join(element.itertext()).split())


def section(page, name):
    return page.find(f".//section[@id='{name}']")


def texts(element, tag):
    return [text(each) for each in element.iter(tag)]


def table(page):
    return [texts(row, "td") for row in page.iter("tr")][1:]


def points(path):
    return np.array(re.findall(r"[ML](\S+?) ([\d.]+)", path.get("d")), float)


def test_only_whole_ordinary_episodes_have_a_return(make, report):
    buffer = make(capacity=12, rare={"before": 5, "after": 0})
    add_steps(buffer, 0, 2, events={2: "collision"}, terminated=True)  # kept only as an incident
    add_steps(buffer, 10, 20, terminated=True)  # loses its start
    add_steps(buffer, 30, 33, terminated=True)
    add_steps(buffer, 40, 42)
    buffer.discard_episode()
    add_steps(buffer, 50, 52)  # simply stops
    add_steps(buffer, 60, 61)  # goes on
    found = whole_episodes(Population.of(buffer.view()))
    assert found.numbers.tolist() == [2, 4]
    assert found.lengths.tolist() == [3, 2]
    assert found.returns.tolist() == [31 + 32 + 33, 51 + 52]
    assert found.terminated.tolist() == [True, False]
    shown = text(section(report(buffer), "episodes"))
    assert "Return by episode; mean 99.5" in shown
    assert "2 of 6 episodes are drawn" in shown


def test_an_evicted_lead_up_is_drawn_with_the_event_at_zero(make, report):
    buffer = make(capacity=10, rare={"before": 4, "after": 2}, provenance={"policy_version": 7})
    add_steps(buffer, 0, 200, events={100: "collision"})
    buffer.flush()
    [incident] = report(buffer).iter("details")
    assert re.fullmatch(
        r"1. collision episode 0, step 100 .* policy 7", texts(incident, "summary")[0]
    )
    assert texts(incident, "figcaption") == ["x", "action", "reward"]
    plot = incident.find(".//svg")
    curve = points(plot.find("path[@class='line c0']"))
    ticks = {each.text: each for each in plot.iter("text")}
    assert len(curve) == 8  # states 95 to 102
    assert curve[5].tolist() == [float(ticks["0"].get("x")), float(ticks["100"].get("y")) - 4]
    assert points(plot.find("path[@class='line rule alarm']"))[0, 0] == curve[5, 0]


def test_marks_by_hand_and_events_in_a_gap_have_lead_ups(make, report):
    buffer = make()
    add_steps(buffer, 0, 30)
    buffer.mark("odd")
    add_step(buffer, 31)
    add_steps(buffer, 50, 57)
    buffer.mark("collision", flag=False)
    buffer.discard_episode()
    in_gap, by_hand = map(text, report(buffer).iter("details"))
    assert "odd episode 0, step 30" in by_hand
    assert "collision episode 1, step 7" in in_gap
    for remark in ("No stored step", "discarded"):
        assert remark in in_gap
        assert remark not in by_hand


@pytest.mark.parametrize("channels_first", [False, True])
def test_frames_are_the_right_ones_in_the_right_colours(path, report, channels_first):
    frames = np.zeros((21, 16, 24, 3), np.uint8)
    frames[:, :, :, 2], frames[15] = 255, (255, 0, 0)
    frames = np.moveaxis(frames, 3, 1) if channels_first else frames
    depth = np.broadcast_to(np.arange(21.0)[:, None, None], (21, 8, 8)).copy()
    depth[15] = np.inf
    shapes = {"cam": ("uint8", frames.shape[1:]), "depth": ("float32", (8, 8))}
    with ReplayBuffer.create(path, shapes, ("float32", ()), reward=False) as buffer:
        bump = {"bump": np.arange(1, 21) == 15}
        buffer.add_episode({"cam": frames, "depth": depth}, np.zeros(20), None, events=bump)
        page = report(buffer)
    pixels = {
        each.get("alt"): Image.open(io.BytesIO(base64.b64decode(each.get("src").split(",")[1])))
        for each in page.iter("img")
    }
    assert pixels["cam at step 0"].size == (24, 16)
    assert pixels["cam at step 0"].getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=4)
    assert pixels["cam at step -1"].getpixel((5, 5)) == pytest.approx((0, 0, 255), abs=4)
    assert [pixels[f"depth at step {n}"].getpixel((0, 0)) for n in (-15, 5)] == [0, 255]
    assert "no reward" in text(section(page, "episodes"))


@pytest.mark.parametrize(("rate", "paused", "dropped"), [(0.1, "1", "0.25"), (None, "3.6", "1.8")])
def test_hours_by_policy_version_include_evicted_steps(make, report, rate, paused, dropped):
    buffer = make(capacity=150, rare={"before": 5}, definitions={"rate": rate})

    def run(version, steps, seconds_each, event_at=-1):
        buffer.set_provenance(policy_version=version)
        zeros, stamps = np.zeros(steps, int), np.arange(steps + 1) * seconds_each * 10**9
        events = {"collision": np.arange(steps) == event_at}
        buffer.add_episode({"x": [0, *zeros]}, zeros, zeros, events=events, stamps_ns=stamps)

    run("old", 200, 36, event_at=3)
    buffer.note(dropped={"paused": 360})
    run("new", 50, 72)
    buffer.note(dropped={"stale scan": 60, "disk full": 30})
    run("old", 50, 36)
    page = report(buffer)
    assert table(page) == [
        ["old", "250", "2.5", paused, "0", "1"],
        ["new", "50", "1", "0", dropped, "0"],
        ["All", "300", "3.5", paused, dropped, "1"],
    ]
    assert texts(section(page, "drops"), "b") == ["paused: 360", "stale scan: 60", "disk full: 30"]
    assert texts(page, "dd")[3] == "90"


def test_a_clock_that_is_set_back_takes_no_hours_away(make, report):
    buffer, hours = make(), np.array([100, 101, 0, 1])
    buffer.add_episode({"x": hours}, [0] * 3, [0] * 3, stamps_ns=hours * 3600 * 10**9)
    assert table(report(buffer))[-1][:3] == ["All", "3", "3"]


def test_coverage_weights_incidents_down_to_their_recorded_rate(make, report):
    buffer = make(capacity=100, rare={"before": 99, "after": 0})
    for state, steps in ((1, 100), (0, 400)):
        crash = {"collision": (np.arange(steps) == 99) & bool(state)}
        buffer.add_episode({"x": [state] * (steps + 1)}, [0] * steps, [0] * steps, events=crash)
    bars = section(report(buffer), "coverage").find(".//path[@class='boxes c0 apart']")
    ends = np.array(re.findall(r" ([\d.]+)H[\d.]+V([\d.]+)", bars.get("d")), float)
    ordinary, protected = ends[:, 0] - ends[:, 1]
    assert ordinary / protected == pytest.approx(4, rel=0.02)  # though 100 of each are kept


def test_awkward_numbers_and_wide_columns_are_drawn_or_declared(path, report):
    columns = {
        "grid": np.array([(0, 0), (0, 1), (2, 1), (2, 1)]),
        "blank": np.full((4, 2), np.nan),
        "huge": np.array([-1.7e308, 1e299, 1.7e308, np.inf]),
        "stamp": np.full(4, 2**62),
        "tiny": np.array([0, 5e-324, 0, 0]),
        "scan": np.ones((4, 361)),
        "seventh": np.zeros(4),
    }
    shapes = {name: (values.dtype, values.shape[1:]) for name, values in columns.items()}
    found = {"action": [{"joints": ["shoulder", "elbow"], "shape": [2]}]}
    with ReplayBuffer.create(
        path, shapes, ("bool", (2,)), definitions={"action": [{}], "found": found}
    ) as buffer:
        buffer.add_episode(columns, np.ones((3, 2)), [3e38] * 3, events={"bump": [0, 1, 0]})
        shown = text(section(report(buffer), "coverage"))
    for expected in (
        "grid[1] across, grid[0] down 3 of 6 cells", "blank[0] (3 not finite)", "action elbow",
        "361 components of scan", "not drawn: seventh",
    ):  # fmt: skip
        assert expected in shown


def test_empty_thinned_and_mixed_buffers_say_so(make, report):
    assert "There are no steps" in text(report(make("empty")))
    reservoir = make("reservoir", retention="reservoir", capacity=20)
    for version in range(2):
        reservoir.set_provenance(reward_version=version)
        add_steps(reservoir, 0, 100, events={50: "collision"}, terminated=True)
    reservoir.flush()
    shown = text(section(report(reservoir), "episodes"))
    assert "reservoir keeps single steps" in shown
    assert "rewards of 2 definitions" in shown


@pytest.fixture
def labelled(make):
    buffer = make("<b>&.zarr", provenance={"policy_version": MARKUP})
    add_steps(buffer, 0, 9, events={5: "collision"}, terminated=True)
    buffer.note(dropped={MARKUP: 1, "half a character \ud83d": 2})
    return buffer


def assert_labels_stay_text(page):
    assert texts(page, "h1") == ["<b>&.zarr"]
    assert table(page)[0][0] == MARKUP
    assert f"{MARKUP}: 1" in texts(section(page, "drops"), "b")
    assert not [each for each in page.iter() if each.tag in ("script", "img", "link")]
    assert all(each.get("href").startswith("#") for each in page.iter("a"))


def test_labels_stay_text_and_no_directory_is_named(labelled, report, out):
    assert_labels_stay_text(report(labelled))
    assert str(out.parent) not in out.read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_reads_the_same_page(labelled, report, out, tmp_path):
    written = report(labelled)
    command = [
        "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
        "--disable-background-networking", "--disable-component-update", "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0),
        "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom", out.as_uri(),
    ]  # fmt: skip
    page = parse(subprocess.run(command, capture_output=True, text=True, timeout=100).stdout)
    assert_labels_stay_text(page)
    assert texts(page, "figure") == texts(written, "figure")


def test_a_million_steps_and_100_000_incidents_make_a_small_page(make, report, out):
    buffer = make(rare={"before": 3, "after": 1})
    for episode, length in enumerate([20_000] * 40 + [180] * 1000 + [20_000]):
        steps = np.arange(length)
        buffer.set_provenance(policy_version=episode)
        events = {"near_miss": steps % 10 == 5, "collision": (steps == 5) & (episode == 3)}
        buffer.add_episode({"x": np.arange(length + 1)}, steps, steps, events=events)
    page = report(buffer)
    assert out.stat().st_size < 300_000
    assert "collision episode 3, step 6" in texts(page, "summary")[-1]  # the oldest, but rare
    for left_out in ("20 of 100,000 incidents", "of 1,000,000 steps, so", "1,011 earlier versions"):
        assert left_out in text(page)
    assert table(page)[-1][1::4] == ["1,000,000", "100,000"]


def test_the_command_reads_snapshots_and_overwrites_only_when_asked(make, path, out, capsys):
    add_steps(buffer := make(), 0, 100, events={10: "collision", 80: "collision"})
    buffer.snapshot("v1")
    add_steps(buffer, 0, 5)
    buffer.close()
    before = fingerprint(path)

    def run(*arguments):
        code = main(["report", *map(str, arguments)])
        error = capsys.readouterr().err
        assert len(error.splitlines()) == code
        return error

    assert not run(path, "--out", out, "--snapshot", "v1", "--lead-ups", 1)
    page = parse(first := out.read_text())
    assert texts(page, "dd")[0] == "100"
    assert len(texts(page, "details")) == 1
    assert "--overwrite" in run(path, "--out", out)
    assert "is a directory" in run(path, "--out", out.parent, "--overwrite")
    assert "missing does not exist" in run(path, "--out", out.parent / "missing" / "report.html")
    assert "inside the buffer" in run(path, "--out", path / "zarr.json", "--overwrite")
    assert "at least 0" in run(path, "--out", out, "--overwrite", "--lead-ups", -1)
    assert run(out.parent / "nothing", "--out", out, "--overwrite")
    assert out.read_text() == first
    assert not run(path, "--out", out, "--overwrite")
    assert texts(parse(out.read_text()), "dd")[0] == "105"
    assert fingerprint(path) == before


def test_chosen_episodes_are_shown_with_frames_and_signals(arm_buffer, out, capsys):
    assert main(["report", str(arm_buffer), "--out", str(out), "--episodes", "1"]) == 0
    (shown,) = section(parse(out.read_text()), "episodes").iter("details")
    assert text(shown).startswith("Episode 1 19 steps")
    assert {"elbow.position", "wrist.position"} <= set(text(shown).split())
    pictures = [each for each in shown.iter("img") if each.get("alt").startswith("mono")]
    assert len(pictures) == 14
    for each in pictures:
        image = Image.open(io.BytesIO(base64.b64decode(each.get("src").partition(",")[2])))
        step = int(each.get("alt").split()[-1])
        assert image.getpixel((0, 0)) == pytest.approx(5 * (20 + step), abs=2)
    assert main(["report", str(arm_buffer), "--out", f"{out}2", "--episodes", "1,7"]) == 1
    assert "no step of episode 7" in capsys.readouterr().err


def test_labels_are_counted_and_stay_text(make, report):
    buffer = make()
    for first in (0, 10, 20):
        add_steps(buffer, first, first + 2)
    buffer.label([0, 2], success=True)
    buffer.label(1, success=False, note=MARKUP[:30])
    page = report(buffer, episodes=[1])
    assert table(section(page, "labels")) == [
        ["note", f'"{MARKUP[:30]}"', "1", "1"],
        ["success", "true", "2", "0, 2"],
        ["success", "false", "1", "1"],
    ]
    assert f"note={MARKUP[:30]}" in text(section(page, "episodes"))
