"""Robots whose topics each run at their own pace."""

import itertools
import random
import re
import shutil

import numpy as np
import pytest
from ruamel.yaml import YAML

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.steps.items import Handover, Label, Loss

from support.buffers import fingerprint
from support.messages import build, flag, header, ns, number, raw_image, vector

GRID = {"observation": {"x": "/x"}, "action": "/cmd"}
BUMPER = GRID | {"events": {"bump": "/bump"}}


def stream(topic, rate, start, end, make=number):
    """Messages whose value is their own time, unless `make` says otherwise."""
    times = [round(start + n / rate, 6) for n in range(round((end - start) * rate))]
    return [(time, topic, make(time)) for time in times]


def robot(start=100, end=102):
    return stream("/x", 50, start - 0.005, end + 0.035) + stream("/cmd", 10, start + 0.01, end)


def ticks(rows, where=None):
    """The ends of the steps, in tenths of a second from 100 s."""
    ends = [round(stamp / 1e8 - 1000, 3) for stamp in rows["stamp_ns"]]
    return ends if where is None else list(itertools.compress(ends, rows[where]))


def test_an_action_goes_with_the_observation_that_it_answered(bench):
    rows = bench(GRID).play(robot()).rows()
    assert ticks(rows) == list(range(1, 21))
    assert rows["x"] == pytest.approx(99.995 + np.arange(20) / 10)
    assert rows["action"] == pytest.approx(100.01 + np.arange(20) / 10)
    assert "reward" not in rows


def test_a_command_in_force_counts_if_it_followed_the_observation(bench):
    messages = stream("/x", 10, 99.95, 101) + stream("/cmd", 10, 99.96, 101)
    rows = bench(GRID).play(messages).rows()
    assert np.subtract(rows["action"], rows["x"]) == pytest.approx(0.01)


@pytest.mark.parametrize("policy_rate", [10, 100])
def test_a_fast_state_is_thinned_to_ten_steps_a_second(bench, policy_rate):
    jitter = random.Random(0)
    messages = stream("state", 100, 100, 110) + stream(
        "reward", 100, 100.0001, 110, lambda _: number(1)
    )
    messages += stream("action", policy_rate, 100.002, 110)
    recording = bench().play((t + jitter.uniform(0, 0.001), *rest) for t, *rest in messages)
    rows = recording.rows()
    assert rows["reward"] == [10] * 99 + [9]  # the last state is kept too
    assert np.subtract(rows["action"], rows["state"]) == pytest.approx(0.002)
    assert not recording.dropped


def test_a_jittery_state_at_the_step_rate_is_never_thinned(bench):
    jitter, messages = random.Random(0), []
    for state in range(200):
        time = 100 + state / 10 + jitter.uniform(-0.03, 0.03)
        messages += [(time - 1e-4, "reward", number(state)), (time, "state", vector(state))]
        messages.append((time + 1e-3, "action", vector(0)))
    rows = bench().play(messages).rows()
    assert rows["next_state"] == rows["reward"] == list(range(1, 200))


def test_a_thinned_episode_still_ends_on_its_final_state(bench):
    messages = stream("state", 100, 100, 101) + stream("action", 100, 100.002, 101)
    rows = bench(reward=None).play([*messages, (100.4405, "terminated", flag(True))]).rows()
    final = rows["terminated"].index(True)
    assert (rows["next_state"][final], rows["state"][final + 1]) == (100.44, 100.45)


@pytest.mark.parametrize("step", [{}, {"trigger": "x"}])
@pytest.mark.parametrize("at", [100.503, 100.55, 100.599])
def test_one_true_message_of_a_fast_bumper_flags_exactly_its_step(bench, step, at):
    messages = stream("/x", 10, 100, 101) + stream("/cmd", 10, 100.01, 101)
    messages += stream("/bump", 1000, 100, 101, lambda time: flag(time == at))
    assert ticks(bench(BUMPER, step=step).play(messages).rows(), "bump") == [6]


@pytest.mark.parametrize("only_during_contact", [False, True])
def test_a_slow_bumper_held_for_a_second_is_one_incident_and_clears(bench, only_during_contact):
    presses = stream("/bump", 6, 100.02, 104, lambda time: flag(101 < time < 102))
    recording = bench(BUMPER).play(
        robot(end=104) + [m for m in presses if m[2].data or not only_during_contact]
    )
    flagged = ticks(recording.rows(), "bump")
    assert recording.recorder.buffer.info()["incidents"] == 1
    assert flagged[0] == 11
    assert 19 <= flagged[-1] <= 21
    assert only_during_contact or flagged == list(range(11, 21))


def test_a_bumper_that_publishes_on_change_holds_its_level(bench):
    changes = [(100.05, "/bump", flag(0)), (100.55, "/bump", flag(1)), (101.35, "/bump", flag(0))]
    assert ticks(bench(BUMPER).play(robot() + changes).rows(), "bump") == list(range(6, 14))


@pytest.mark.parametrize("step", [{}, {"trigger": "x"}])
def test_the_first_press_counts_in_full_without_an_initial_message(bench, step):
    changes = [(100.55, "/bump", flag(1)), (101.35, "/bump", flag(0))]
    rows = bench(BUMPER, step=step).play(robot() + changes).rows()
    assert sum(rows["bump"]) == 8


def test_a_lone_yes_is_one_event_and_a_much_later_no_gets_a_warning(bench):
    changes = [(100.55, "/bump", flag(1)), (106.55, "/bump", flag(0))]
    recording = bench(BUMPER).play(robot(end=108) + changes)
    assert ticks(recording.rows(), "bump") == [6]
    assert "its first press, of 6.0 s" in recording.warnings[0]


OLD, NEW = frozenset([b"old"]), frozenset([b"new"])


def with_handover(recording, levels, gone=OLD, live=NEW, end=102):
    """`levels` has (time, value, senders) on /bump, whose publishers change at 101.05 s."""
    messages = robot(end=end) + [(t, "/bump", flag(on), False, by) for t, on, by in levels]
    recording.play(each for each in messages if each[0] < 101.05)
    recording.play([Handover("/bump", ns(101.05), gone, live)], in_order=True)
    return recording.play(each for each in messages if each[0] >= 101.05).rows()


@pytest.mark.parametrize(
    ("pressed_at", "by", "gone", "live", "flagged"),
    [
        (100.55, OLD, OLD, NEW, range(6, 11)),
        (101.045, OLD, OLD, NEW, [11]),
        (100.55, OLD, NEW, OLD, range(6, 21)),
        (100.55, OLD, frozenset([b"viewer"]), NEW, range(6, 21)),
        (100.95, NEW, OLD, NEW, range(10, 21)),
        (100.95, OLD | NEW, OLD, NEW, range(10, 21)),
    ],
    ids=[
        "restart",
        "just before it",
        "another left",
        "beside a namesake",
        "by the new one",
        "by either",
    ],
)
def test_a_level_ends_only_with_the_publisher_that_set_it(
    bench, pressed_at, by, gone, live, flagged
):
    rows = with_handover(bench(BUMPER), [(100.05, 0, OLD), (pressed_at, 1, by)], gone, live)
    assert ticks(rows, "bump") == list(flagged)


@pytest.mark.parametrize(
    ("section", "event"),
    [
        ({"events": {"bump": {"topic": "/bump", "hold": 5}}}, "bump"),
        ({"intervention": {"control": "/bump"}}, "intervention"),
    ],
)
def test_a_stated_hold_and_a_persons_control_outlast_their_publisher(bench, section, event):
    rows = with_handover(bench(GRID | section), [(100.55, 1, OLD)])
    assert ticks(rows, event) == list(range(6, 21))


def test_a_restarted_bumper_that_says_no_again_still_publishes_on_change(bench):
    levels = [(100.05, 0, OLD), (101.85, 0, NEW), (102.05, 1, NEW), (104.95, 0, NEW)]
    assert ticks(with_handover(bench(BUMPER), levels, end=106), "bump") == list(range(21, 50))


@pytest.mark.parametrize("step", [{}, {"trigger": "x"}])
def test_silent_sensors_make_two_episodes_and_an_event_protects_its_lead_up(bench, step):
    messages = (
        stream("/x", 10, 100, 102) + stream("/x", 10, 110, 112) + stream("/cmd", 10, 100.01, 112)
    )
    recording = bench(BUMPER, step=step).play([*messages, (103, "/bump", flag(True))])
    rows = recording.rows()
    assert set(rows["episode"]) == {0, 1}
    assert not [end for end in ticks(rows) if 21 < end <= 100]
    assert set(range(1, 20)) <= set(ticks(rows, "rare"))
    assert not any(rows["bump"])
    assert recording.dropped
    assert "/x was silent" in recording.warnings[0]


@pytest.mark.parametrize(
    ("when_silent", "actions"),
    [("drop", [1, 2]), ("hold", [1, 1, 1, 2, 2]), ("zero", [1, 0, 0, 2, 0])],
)
def test_teleop_that_publishes_only_on_a_key_press(bench, when_silent, actions):
    messages = [
        *stream("/x", 10, 100, 100.6),
        (100.05, "/cmd", number(1)),
        (100.35, "/cmd", number(2)),
    ]
    config = GRID | {"action": {"topic": "/cmd", "when_silent": when_silent}}
    assert bench(config).play(messages).rows()["action"] == actions


def test_recording_resumes_after_several_losses_in_a_row(bench):
    recording = bench(GRID).play(robot(end=101))
    recording.play([Loss("/cmd", ns(time)) for time in (101.04, 101.05)], in_order=True)
    rows = recording.play(robot(101.1, 102)).rows()
    assert ticks(rows) == [*range(1, 11), *range(13, 21)]


def test_losses_on_a_sensor_do_not_pile_up(bench):
    recording = bench(GRID)
    for message in stream("/x", 50, 100, 150):
        recording.play([message, Loss("/x", ns(message[0]) + 1)], in_order=True)
    (track,) = recording.recorder.timeline.sensors
    assert len(track.holes) <= 1000
    assert track.has_hole(ns(149.9), ns(149.91))


@pytest.mark.parametrize("item", [(101, "/v", vector(1, 2)), Loss("/v", ns(101))])
def test_a_label_that_is_unreadable_or_lost_ends_the_one_before(bench, item):
    messages = [(99, "/v", build("std_msgs/String", data="a")), *robot()]
    recording = bench(GRID, labels={"policy_version": "/v"})
    recording.play(each for each in messages if each[0] < 101).play([item], in_order=True)
    recording.play(each for each in messages if each[0] >= 101).rows()
    counts = recording.recorder.buffer.view().provenance_counts()
    assert [(each.get("policy_version"), count) for each, count in counts] == [
        ("a", 10),
        (None, 10),
    ]


def test_one_odd_message_costs_the_steps_that_need_it(bench):
    def scan(time):
        return vector(*[9 if time == 101.5 else 1] * (37 if time == 100.5 else 361))

    config = GRID | {"observation": {"x": {"topic": "/x", "bounds": [0, 4]}}}
    recording = bench(config).play(
        stream("/x", 10, 100, 102.1, scan) + stream("/cmd", 10, 100.01, 102)
    )
    assert ticks(recording.rows()) == [end for end in range(1, 21) if end not in (5, 6, 15, 16)]
    assert recording.dropped == {"wrong shape": 2, "out of bounds": 2}
    assert "observation 'x': /x: sent shape [37], but [361] is stored" in recording.warnings[0]


def test_an_odd_first_message_does_not_decide_the_shape(bench):
    scans = stream("/x", 5, 100, 102.1, lambda time: vector(*[1] * (37 if time == 100 else 361)))
    rows = bench(GRID).play(scans + stream("/cmd", 10, 100.01, 102)).rows()
    assert ticks(rows) == list(range(3, 20))
    assert np.shape(rows["x"]) == (17, 361)


def test_the_joints_of_a_slow_publisher_are_part_of_the_shape(bench):
    def joint(name):
        return lambda time: build("sensor_msgs/JointState", name=[name], position=[len(name)])

    messages = stream("/x", 200, 100, 102, joint("arm")) + stream(
        "/x", 10, 100.15, 102, joint("jaws")
    )
    rows = bench(GRID).play(messages + stream("/cmd", 10, 100.01, 102)).rows()
    assert rows["x"] == [[3, 4]] * 17


def test_an_image_from_before_a_reset_never_starts_the_next_episode(bench):
    def frame(time):
        return raw_image(np.full((2, 2), 1 if time < 100.5 else 2, np.uint8), "mono8")

    messages = (
        stream("/x", 10, 100, 100.6)
        + stream("/x", 10, 100.501, 101)
        + stream("/cam", 10, 99.95, 101, frame)
    )
    messages += [*stream("/cmd", 10, 100.01, 101), (100.5005, "terminated", flag(True))]
    config = GRID | {"observation": {"x": "/x", "cam": "/cam"}}
    for step in ({"trigger": "x"}, {}):
        rows = bench(config, step=step).play(messages).rows()
        assert {(e, cam[0][0]) for e, cam in zip(rows["episode"], rows["cam"], strict=True)} == {
            (0, 1),
            (1, 2),
        }


def test_on_a_grid_the_reset_state_is_no_episodes_last(bench):
    messages = stream("/x", 10, 99.95, 100.55) + stream("/cmd", 10, 99.96, 101)
    messages += [(100.4501, "terminated", flag(True)), (100.4502, "/x", number(-1))]
    rows = bench(GRID).play(messages + stream("/x", 10, 100.55, 101)).rows()
    assert rows["next_x"][rows["terminated"].index(True)] == 100.45
    assert -1 not in rows["next_x"]


def test_a_latched_goal_and_policy_version_are_used(bench):
    config = GRID | {
        "observation": {"x": "/x", "goal": "/goal"},
        "labels": {"policy_version": "/v"},
    }
    messages = [
        (99, "/goal", number(7), True),
        (99, "/v", build("std_msgs/String", data="a"), True),
    ]
    recording = bench(config).play(messages + robot(end=101))
    recording.play([Label(ns(101.02), "policy_version", "b")], in_order=True)
    rows = recording.play(
        stream("/x", 50, 101.035, 102.035) + stream("/cmd", 10, 101.03, 102)
    ).rows()
    assert rows["goal"] == [7] * 20
    counts = recording.recorder.buffer.view().provenance_counts()
    assert [(values["policy_version"], count) for values, count in counts] == [("a", 10), ("b", 10)]


def speed_reward(observation, action, next_observation, events):
    return next_observation["x"][0] - observation["x"][0] - 10 * events["far"]


@pytest.mark.parametrize(
    "reward",
    [{"expression": "next.x[0] - x[0] - 10 * far"}, {"function": f"{__name__}:speed_reward"}],
)
def test_computed_events_and_rewards_and_episode_rules(bench, reward):
    events = {"far": {"when": "101 < max(next.x) < 101.3"}}
    rules = {"terminate_on": "far", "max_steps": 4}
    rows = bench(GRID, events=events, reward=reward, episode=rules).play(robot()).rows()
    assert ticks(rows) == [*range(1, 12), *range(14, 21)]
    assert ticks(rows, "truncated") == [4, 8, 17, 20]
    assert ticks(rows, "terminated") == ticks(rows, "far") == [11]
    assert rows["reward"] == pytest.approx([-9.9 if far else 0.1 for far in rows["far"]])


def test_a_reward_that_cannot_be_computed_is_a_drop(bench):
    recording = bench(GRID, reward={"expression": "log(100.5 - next.x[0])"}).play(robot())
    assert ticks(recording.rows()) == [1, 2, 3, 4, 5]
    assert recording.dropped == {"failed computation": 15}


def test_a_topic_starts_episodes(bench):
    starts = [(time, "/go", build("std_msgs/Empty")) for time in (100.25, 101.25)]
    rows = bench(GRID, episode={"start_topic": "/go", "max_steps": 2}).play(robot() + starts).rows()
    assert ticks(rows) == [4, 5, 14, 15]


def test_an_intervention_keeps_the_action_the_proposal_and_who_was_in_control(bench):
    config = GRID | {"intervention": {"control": "/human", "proposal": "/policy"}}
    messages = stream("/policy", 10, 100.005, 100.4, lambda _: number(-1))
    messages += [(100.25, "/human", flag(True)), (100.45, "/human", flag(False))]
    rows = bench(config).play(robot(end=100.6) + messages).rows()
    assert ticks(rows, "intervention") == [3, 4]
    assert rows["proposed_action"] == pytest.approx([-1] * 4 + [np.nan] * 2, nan_ok=True)
    assert min(rows["action"]) > 100


def test_sim_time_waits_for_the_clock_and_survives_a_reset(bench):
    messages = stream("/x", 10, 99, 100) + stream("/cmd", 10, 99.01, 100)
    for step, sim in enumerate([10.0, 10.1, 10.2, 0.0, 0.1, 0.2]):
        wall = 100 + step
        messages.append((wall, "/clock", build("rosgraph_msgs/Clock", clock=header(sim)["stamp"])))
        messages += [(wall + 0.1, "/x", number(sim)), (wall + 0.2, "/cmd", number(sim))]
    rows = bench(GRID, step={"clock": "sim"}).play(messages).rows()
    assert rows["x"] == rows["action"] == [10.0, 10.1, 0.0, 0.1]
    assert rows["stamp_ns"] == [ns(each) for each in (10.1, 10.2, 0.1, 0.2)]
    assert rows["truncated"] == [False, True, False, True]


def stamped(offset):
    return lambda time: build(
        "geometry_msgs/PointStamped", header=header(time + offset), point={"x": time}
    )


def test_headers_on_two_clocks_work_by_default_and_are_explained_in_header_mode(bench):
    messages = stream("/x", 10, 100, 102, stamped(-88)) + stream(
        "/cmd", 10, 100.01, 102, stamped(1.7e9)
    )
    assert len(bench(GRID).play(messages).rows()["x"]) == 19
    recording = bench(GRID, step={"clock": "header"}).play(messages)
    assert not recording.rows()
    assert "1.7e+09 s on /cmd but 12 s on /x" in recording.warnings[0]


def test_header_mode_does_not_depend_on_when_messages_arrive(bench):
    messages = stream("/x", 30, 100, 103, stamped(0)) + stream("/cmd", 10, 100.01, 103, stamped(0))
    delayed = [
        (time + (0.2 if topic == "/x" else 0), topic, message) for time, topic, message in messages
    ]
    prompt, late = (
        bench(GRID, step={"clock": "header"}).play(each).rows() for each in (messages, delayed)
    )
    assert prompt == late
    assert ticks(prompt) == list(range(1, 30))


@pytest.mark.parametrize(
    ("observation", "difference"),
    [
        ({"topic": "/q", "joints": ["b", "a"]}, r"joints was \['a', 'b'\] and is now \['b', 'a'\]"),
        ({"topic": "/other", "joints": ["a", "b"]}, "topic was '/q' and is now '/other'"),
        ({"topic": "q", "joints": ["a", "b"], "dtype": "float32"}, "has dtype float64 in"),
    ],
)
def test_appending_with_another_meaning_is_refused(bench, tmp_path, observation, difference):
    joints = stream(
        "/q", 10, 100, 101, lambda _: build("sensor_msgs/JointState", name="ab", position=[1, 2])
    )
    first = bench(GRID, "arm", observation={"q": {"topic": "/q", "joints": ["a", "b"]}})
    assert first.play(joints + robot()).rows()["q"][0] == [1, 2]
    first.recorder.destination.close()
    before = fingerprint(tmp_path)
    with pytest.raises(InvalidInputError, match=difference):
        bench(GRID, "arm", observation={"q": observation}, buffer={"capacity": 2})
    assert fingerprint(tmp_path) == before


def test_a_full_disk_pauses_loudly_and_recording_resumes(bench, monkeypatch):
    usage = shutil.disk_usage("/")
    recording = bench(GRID)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
        recording.play(robot(end=101))
        assert recording.recorder.disk_full
    rows = recording.play(
        stream("/x", 50, 101.035, 102.035) + stream("/cmd", 10, 101.11, 102)
    ).rows()
    assert ticks(rows)[-1] == 20
    assert "RECORDING IS PAUSED" in recording.warnings[0]
    assert "resumed" in recording.warnings[1]
    assert recording.dropped["disk full"] + len(rows["x"]) == 20 - recording.dropped["no action"]


def test_rewards_at_the_step_rate_beside_a_fast_trigger_need_their_delay(bench):
    messages = stream("state", 100, 100, 110) + stream("action", 10, 100.035, 110)
    messages = jittered(messages + stream("reward", 10, 100.035, 110, lambda _: number(1)))
    recording = bench().play(messages)
    assert set(recording.rows().get("reward", ())) <= {1}
    line = YAML(typ="safe").load(re.search("`(.*)`", recording.warnings[0])[1])
    assert bench(line).play(messages).rows()["reward"] == [1] * 99


@pytest.mark.parametrize(("phase", "lag"), [(0.03, 0.005), (0.097, 0.005), (0.001, -0.002)])
def test_a_tick_never_parts_an_observation_from_its_reward(bench, phase, lag):
    messages = stream("/x", 10, 100 + phase, 103) + stream("/cmd", 10, 100.008 + phase, 103)
    messages += stream("/r", 10, 100 + phase + lag, 103, lambda time: number(time - lag))
    rows = bench(GRID, reward="/r").play(messages).rows()
    assert len(rows["reward"]) >= 27
    assert rows["reward"] == pytest.approx(rows["next_x"])


def jittered(messages):
    chance = random.Random(0)
    return [(time + chance.gauss(0, 0.001), *rest) for time, *rest in messages]


def test_jitter_around_the_tick_gives_each_step_one_reward(bench):
    messages = robot(100, 110) + jittered(stream("/r", 10, 100, 110.1, lambda _: number(1)))
    recording = bench(GRID, reward="/r").play(messages)
    assert recording.rows()["reward"] == [1] * 100
    assert not recording.dropped


@pytest.mark.parametrize("lag", [-0.002, 0.002])
def test_a_burst_that_jitters_around_the_tick_loses_no_step(bench, lag):
    states = jittered(stream("/x", 10, 100, 110))
    answers = [
        (t + after, topic, x)
        for t, _, x in states
        for topic, after in (("/r", lag), ("/cmd", 0.004))
    ]
    rows = bench(GRID, reward="/r").play(states + answers).rows()
    steady = {name: np.array(column[4:]) for name, column in rows.items()}
    assert len(steady["x"]) >= 93
    assert steady["reward"] == pytest.approx(steady["next_x"])
    assert steady["action"] == pytest.approx(steady["x"])
    assert steady["next_x"] == pytest.approx(steady["x"] + 0.1)


@pytest.mark.parametrize("period", [0.0997, 0.1003])
@pytest.mark.parametrize("lag", [-0.015, -0.005, 0.005])
def test_a_burst_that_drifts_past_the_tick_keeps_its_reward(bench, period, lag):
    messages = [
        (100.05 + state * period + after, topic, number(state))
        for state in range(400)
        for topic, after in (("/x", 0), ("/r", lag), ("/cmd", 0.002))
    ]
    rows = bench(GRID, reward="/r").play(messages).rows()
    passed = zip(rows["x"], rows["next_x"], strict=True)
    assert rows["reward"] == [sum(range(int(x) + 1, int(last) + 1)) for x, last in passed]
    assert len(rows["reward"]) >= 396


@pytest.mark.parametrize("scan_rate", [5.5, 7.5, 12, 15, 15.02])
@pytest.mark.parametrize("phase", [0, 0.008, 0.015])
def test_a_sensor_at_another_pace_does_not_move_a_reward_on_a_timer(bench, scan_rate, phase):
    messages = robot(100, 120) + stream("/scan", scan_rate, 99.525, 120.5)
    messages += jittered(stream("/r", 10, 99.5 + phase, 120.1, lambda _: number(1)))
    recording = bench(GRID, observation={"x": "/x", "scan": "/scan"}, reward="/r").play(messages)
    assert recording.rows()["reward"][1:] == [1] * 199


def clock(time):
    return build("rosgraph_msgs/Clock", clock=header(time - 100)["stamp"])


def test_a_fast_state_is_thinned_under_a_coarse_simulated_clock(bench):
    messages = stream("/clock", 10, 100, 106.2, clock) + stream("state", 30, 100.013, 106)
    messages += stream("action", 30, 100.015, 106)
    rows = bench(reward=None, step={"clock": "sim"}).play(messages).rows()
    assert set(np.diff(rows["stamp_ns"])) == {ns(0.1)}
    assert len(rows["state"]) == 59


@pytest.mark.parametrize(
    "step", [{"trigger": "x", "rate": None}, {"clock": "sim"}, {"clock": "sim", "trigger": "cam"}]
)
def test_frames_do_not_pile_up_while_a_simulator_is_paused(bench, step):
    messages = stream("/clock", 10, 100, 101, clock) * ("clock" in step) + robot(end=101)
    recording = bench(GRID, step=step, observation={"x": "/x", "cam": "/cam"})
    recording.play(messages + stream("/cam", 30, 100, 200))
    assert max(len(each.messages) for each in recording.recorder.timeline.sensors) < 400


def test_a_held_command_can_time_out(bench):
    messages = [*stream("/x", 10, 100, 100.6), (100.05, "/cmd", number(1))]
    config = GRID | {"action": {"topic": "/cmd", "when_silent": "hold", "timeout": 0.2}}
    assert bench(config).play(messages).rows()["action"] == [1, 1, 1, 0, 0]


@pytest.mark.parametrize(("rate", "phase"), [(10, 0.037), (10, 0.005), (10.03, 0.05), (9.98, 0.05)])
def test_a_timers_reward_beside_one_sensor_at_its_pace_counts_once_in_each_step(bench, rate, phase):
    messages = stream("/x", rate, 99.8 + phase, 200.2) + stream("/cmd", 50, 100.003, 200)
    messages += jittered(stream("/r", 10, 99.8, 200.2, lambda _: number(1)))
    rewards = bench(GRID, reward="/r").play(messages).rows()["reward"]
    assert len(rewards) >= 990
    assert set(rewards) == {1}


def test_a_reward_that_follows_each_command_by_a_steady_lag_gets_advice(bench):
    messages = stream("/x", 10, 100.04, 105) + stream("/cmd", 10, 100.043, 105)
    recording = bench(GRID, step={"by": "action"}, reward="/r")
    recording.play(messages + stream("/r", 10, 100.07, 105)).rows()
    assert "write `reward: {topic: /r, delay: 0.04}`" in recording.warnings[0]
