"""Ends, takes and levels, and steps by action."""

import pytest

from replay_buffer_ros import Sampler
from replay_buffer_ros.errors import NotReadyError
from replay_buffer_ros.steps.items import Control, Start

from support.messages import flag, ns, number

ARM = {
    "observation": {"x": "/x"},
    "action": "/cmd",
    "events": {"success": "/success"},
    "reward": {"expression": "success"},
    "episode": {"terminate_on": ["success"]},
}
PLAIN = {"observation": {"x": "/x"}, "action": "/cmd"}


def times(rate, start, end):
    return [round(start + n / rate, 6) for n in range(round((end - start) * rate))]


def sensor(rate, start, end, topic="/x"):
    return [(time, topic, number(time)) for time in times(rate, start, end)]


def commands(start, values):
    return [(start + n / 10, "/cmd", number(value)) for n, value in enumerate(values)]


def with_calls(recording, messages, calls):
    """`calls` maps times to a verb and perhaps an event. Return the replies."""
    controls = [Control(ns(time), *call.split()) for time, call in calls.items()]
    order = sorted([*messages, *controls], key=lambda m: ns(m[0]) if type(m) is tuple else m.time)
    recording.play(order, in_order=True)
    return [each.reply for each in controls]


@pytest.mark.parametrize("step", [{}, {"by": "action"}, {"trigger": "x"}])
@pytest.mark.parametrize("lag", [0.035, 0.09, 0.6, 30])
def test_success_after_the_last_command_goes_to_that_step(bench, step, lag):
    over = 100.75 + lag
    messages = sensor(100, 99.503, over + 2) + commands(100.05, range(8))
    messages += [
        (99.98, "/go", flag(1)),
        (over, "/success", flag(1)),
        *commands(over + 0.3, [-1] * 9),
    ]
    episode = ARM["episode"] | {"start_topic": "/go"}
    recording = bench(ARM, step=step, episode=episode).play(messages)
    rows = recording.rows()
    assert rows["action"] == list(range(8))
    assert rows["terminated"] == rows["success"] == rows["reward"] == [0] * 7 + [1]
    assert not recording.dropped


@pytest.mark.parametrize("rate", [10, None])
@pytest.mark.parametrize("pause", [0.25, 2])
def test_a_last_step_with_no_final_observation_is_dropped_and_the_next_episode_is_whole(
    bench, rate, pause
):
    messages = [(99, "/success", flag(0))]
    for start in (100 + episode * (0.7 + pause) for episode in range(4)):
        messages += [(start + k / 10, "/x", number(k)) for k in range(8)]
        messages += commands(start + 0.003, range(8))
        messages += [(start + 0.74, "/success", flag(1)), (start + 0.8, "/success", flag(0))]
    recording = bench(ARM, step={"trigger": "x", "rate": rate}).play(messages)
    rows = recording.rows()
    assert rows["x"] == rows["action"] == list(range(7)) * 4
    assert not any(rows["reward"])
    assert recording.dropped.total() == 4
    assert "its last step is not stored" in "".join(recording.warnings)


def test_nothing_is_recorded_while_the_bumper_that_ended_the_episode_is_held(bench):
    levels = [
        (99, "/success", flag(0)),
        (101.03, "/success", flag(1)),
        (103.03, "/success", flag(0)),
    ]
    recording = bench(ARM).play(sensor(10, 99.91, 105) + commands(99.914, range(50)) + levels)
    rows = recording.rows()
    assert not [x for x in rows["next_x"] if 101.03 < x < 103.03]
    assert (sum(rows["terminated"]), set(rows["episode"])) == (1, {0, 1})
    assert not recording.dropped


def test_a_held_command_does_not_outlast_its_episode(bench):
    messages = [*sensor(50, 100, 102), (100.05, "/cmd", number(1)), (101.55, "/cmd", number(2))]
    messages += [(100.8001, "terminated", flag(1)), (100.803, "/cmd", number(-1))]
    for step in ({}, {"trigger": "x"}):
        rows = (
            bench(PLAIN, step=step, action={"topic": "/cmd", "when_silent": "hold"})
            .play(messages)
            .rows()
        )
        assert set(zip(rows["episode"], rows["action"], strict=True)) == {(0, 1), (1, 2)}


def test_a_held_reward_does_not_outlast_its_episode(bench):
    messages = sensor(10, 100, 102) + commands(100.01, range(20))
    messages += [
        (100.1001, "/r", number(1)),
        (100.8001, "/r", number(9)),
        (101.5001, "/r", number(2)),
    ]
    reward = {"topic": "/r", "when_silent": "hold"}
    recording = bench(PLAIN, step={"trigger": "x"}, reward=reward)
    rows = recording.play([*messages, (100.8002, "terminated", flag(1))]).rows()
    assert rows["reward"] == [1] * 7 + [9] + [2] * 5


def test_marking_an_ending_event_is_like_publishing_it(bench):
    recording = bench(ARM, episode=ARM["episode"] | {"start": "manual"})
    messages = sensor(100, 99.503, 103) + commands(100.05, range(20))
    calls = {99.6: "terminate", 99.98: "start", 100.57: "mark success", 101.5: "terminate"}
    replies = with_calls(recording, messages, calls)
    rows = recording.rows()
    assert rows["terminated"] == rows["success"] == rows["reward"] == [0] * 5 + [1]
    assert [type(each.exception()) for each in replies] == [
        NotReadyError,
        type(None),
        type(None),
        NotReadyError,
    ]


def test_a_mark_flags_the_step_that_ended_last(bench):
    recording = bench(PLAIN, step={"trigger": "x"})
    with_calls(recording, sensor(10, 100, 103) + commands(100.01, range(30)), {101.53: "mark odd"})
    rows = recording.rows()
    assert rows["next_x"][rows["odd"].index(True)] == 101.5


def test_a_discard_takes_every_episode_of_the_take_and_no_other(bench):
    recording = bench(PLAIN, episode={"start": "manual"})
    messages = sensor(100, 99.503, 106) + commands(100.05, [1] * 5)
    messages += [each for start in (101.05, 102.05, 103.05) for each in commands(start, [2] * 5)]
    calls = {99.98: "start", 100.9: "start", 104: "discard", 104.5: "start", 105: "discard"}
    replies = with_calls(recording, messages, calls)
    recording.rows()
    assert replies[2].result() == "episodes 1 to 3 will not be sampled or exported"
    assert "no stored step" in str(replies[4].exception())
    assert recording.dropped == {"no action": 10}
    assert set(Sampler(recording.recorder.buffer, seed=0).sample(200)["action"].ravel()) == {1}


def test_a_policy_on_its_own_timer_loses_commands_on_a_grid_and_none_by_action(bench):
    issued = [
        (100 + n / 10 + (-0.007 if n % 5 == 3 else 0.002), "/cmd", number(n)) for n in range(150)
    ]
    messages = sensor(100, 99.5055, 116) + issued
    recording = bench(PLAIN).play(messages)
    never_stored = 150 - len(set(recording.rows()["action"]))
    assert recording.recorder.tally.unused_commands == never_stored > 0
    assert "`step: {by: action}`" in recording.recorder.tally.advice()[0]
    rows = (
        bench(PLAIN, step={"by": "action"}, action={"topic": "/cmd", "delay": 0.03})
        .play(messages)
        .rows()
    )
    assert rows["action"] == list(range(150))
    assert all(0.03 <= each[0] - x < 0.04 for each, x in zip(issued, rows["x"], strict=True))
    assert len(set(rows["episode"])) == 1


def test_the_first_collision_of_a_topic_that_says_only_yes_is_stored_at_once(bench):
    messages = sensor(50, 99.505, 103.4) + commands(100.01, range(34)) + [(103.05, "/b", flag(1))]
    recording = bench(PLAIN, events={"bump": "/b"}).play(messages)
    assert len(recording.recorder.buffer) == 31
    assert recording.recorder.buffer.info()["incidents"] == 1


@pytest.mark.parametrize("hold", [None, 0])
def test_a_steady_bumper_that_falls_silent_drops_steps_until_hold_says_otherwise(bench, hold):
    messages = sensor(50, 99.505, 106) + commands(100.01, range(59))
    messages += [(time, "/b", flag(0)) for time in times(10, 99.55, 103.05)]
    recording = bench(PLAIN, events={"bump": {"topic": "/b", "hold": hold}}).play(messages)
    assert len(recording.rows()["x"]) == (30 if hold is None else 59)
    assert recording.dropped["silent flag"] == (29 if hold is None else 0)


def test_a_computed_event_that_rises_in_a_dropped_step_protects_its_lead_up(bench):
    spiking = [(t, "/v", number(9 if t == 104.99 else 1)) for t in times(10, 99.99, 107)]
    observation = {"v": {"topic": "/v", "bounds": [-4, 4]}, "x": "/x"}
    recording = bench(
        PLAIN, observation=observation, events={"near": {"when": "104.95 < next.x[0] < 105"}}
    )
    rows = recording.play(sensor(10, 99.99, 107) + spiking + commands(100.01, range(69))).rows()
    assert not any(rows["near"])
    assert sum(rows["rare"]) >= 20


@pytest.mark.parametrize("step", [{}, {"trigger": "x"}, {"trigger": "x", "rate": None}])
def test_no_step_spans_a_new_publisher_of_an_observation(bench, step):
    recording = bench(PLAIN, step=step).play(
        sensor(10, 100.05, 102.05) + commands(100.06, range(20))
    )
    recording.play([Start("/x", ns(102.05), fresh=True)], in_order=True)
    rows = recording.play(sensor(10, 102.05, 104.05) + commands(102.06, range(20))).rows()
    assert 102.05 not in rows["next_x"]
    assert set(rows["episode"]) == {0, 1}


def test_the_last_step_is_stored_once_all_is_silent_unless_an_end_is_expected(bench):
    for config, stored in ((PLAIN, 10), (ARM, 9)):
        recording = bench(config, step={"trigger": "x"})
        recording.play(sensor(10, 100, 101.1) + commands(100.01, range(10)))
        recording.recorder.input.advance(ns(104))
        assert len(recording.recorder.buffer) == stored


@pytest.mark.parametrize("step", [{}, {"by": "action"}, {"trigger": "x"}])
@pytest.mark.parametrize("then", ["start", "pause"])
@pytest.mark.parametrize("after", [0.005, 0.4])
def test_a_call_that_follows_an_end_costs_no_step(bench, step, then, after):
    events = {"bump": {"topic": "/b", "delay": 0}}
    recording = bench(PLAIN, step=step, events=events, episode={"start": "manual"})
    messages = sensor(10, 90, 105) + commands(100.01, range(20))
    messages += [(time, "/b", flag(0)) for time in times(1, 90.2, 105)]
    with_calls(recording, messages, {99.85: "start", 101.95: "terminate", 101.95 + after: then})
    rows = recording.rows()
    assert (rows["action"], rows["terminated"]) == (list(range(20)), [0] * 19 + [1])


def test_a_success_that_follows_the_last_allowed_step_is_kept(bench):
    messages = (
        sensor(100, 99.503, 103) + commands(100.05, range(8)) + [(101.4, "/success", flag(1))]
    )
    rows = bench(ARM, episode=ARM["episode"] | {"max_steps": 8}).play(messages).rows()
    assert rows["terminated"] == rows["reward"] == [0] * 7 + [1]


@pytest.mark.parametrize(("rate", "episodes"), [(1 / 3, 3), (1, 1)])
def test_a_new_start_within_a_take_begins_another(bench, rate, episodes):
    starts = [(time, "/go", flag(1)) for time in times(rate, 99.98, 108.98)]
    messages = sensor(100, 99.503, 109) + commands(100.05, range(89)) + starts
    rows = bench(PLAIN, episode={"start_topic": "/go"}).play(messages).rows()
    assert len(set(rows["episode"])) == episodes


@pytest.mark.parametrize("rate", [10, None])
@pytest.mark.parametrize("lag", [-0.001, 0.001])
def test_the_final_states_image_never_starts_the_next_episode(bench, rate, lag):
    messages = []
    for state in range(30):
        time, episode = 100 + state / 10 - 0.095 * (state // 10), state // 10
        messages += [(time, "/x", number(episode)), (time + lag, "/cam", number(episode))]
        messages.append(
            (time + 0.002, "terminated", flag(1))
            if state % 10 == 9
            else (time + 0.003, "/cmd", number(0))
        )
    config = {"observation": {"x": "/x", "cam": "/cam"}, "step": {"trigger": "x", "rate": rate}}
    recording = bench(PLAIN, **config).play(messages)
    rows = recording.rows()
    assert rows["cam"] == rows["x"]
    assert len(rows["x"]) == (27 if lag < 0 else 24)
    assert ("make it the `trigger`" in "".join(recording.warnings)) == (lag > 0)


@pytest.mark.parametrize("order", [1, -1])
def test_steps_are_counted_while_a_held_part_of_the_action_has_never_spoken(bench, order):
    action = ["/cmd", {"topic": "/grip", "when_silent": "hold"}][::order]
    recording = bench(PLAIN, action=action, episode={"start_topic": "/go"})
    messages = sensor(100, 99.503, 103) + commands(100.05, range(20))
    rows = recording.play([*messages, (99.98, "/go", flag(1)), (101.04, "/grip", number(1))]).rows()
    assert len(rows["x"]) == 10
    assert "nothing on /grip in this step; step dropped" in recording.warnings[0]


@pytest.mark.parametrize(("verdict", "reward"), [("success", 1), ("failure", 0)])
def test_an_operators_verdict_gives_the_reward_and_a_label(bench, verdict, reward):
    recording = bench(ARM, events={"success": {"by": "operator"}}, episode={})
    messages = sensor(100, 99.503, 103) + commands(100.05, range(4))
    (reply,) = with_calls(recording, messages, {101.5: f"terminate {verdict}"})
    rows = recording.rows()
    assert reply.result()
    assert (rows["reward"], rows["terminated"]) == ([0, 0, 0, reward], [0, 0, 0, 1])
    assert recording.recorder.buffer.episodes()[0]["labels"] == {"success": bool(reward)}
