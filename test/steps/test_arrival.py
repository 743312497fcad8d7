from collections import Counter
from types import SimpleNamespace

import pytest

from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.steps.arrival import THIS_HOST, Arrivals
from replay_buffer_ros.steps.items import Loss, Start

from support.messages import flag, ns, number, vector

STEPS = 100


def deliver(
    recording,
    arrival=lambda topic, time: time + 0.001,
    offsets=None,
    frozen=(0, 0),
    lost=(),
    hosts=None,
):
    """Publish ten seconds of steps, and poll every 10 ms as the node does."""
    arrivals = Arrivals(recording.recorder.input, recording.recorder.tally, ns(0.25))
    queue = []
    for sequence, state in enumerate(range(STEPS + 1), 1):
        time = 100 + state / 10
        for topic, delay, message in (
            ("reward", -1e-4, number(state)),
            ("state", 0, vector(state)),
            ("action", 2e-3, vector(state)),
        ):
            arrivals.watch(topic, (hosts or {}).get(topic))
            if (topic, state) not in lost:
                stamp = ns(time + delay + (offsets or {}).get(topic, 0))
                queue.append(
                    (arrival(topic, time + delay), sequence, Message(topic, stamp, message))
                )
    queue.sort(key=lambda each: each[:2], reverse=True)
    for now in (99 + poll / 100 for poll in range(1700)):
        if not frozen[0] < now < frozen[1]:
            while queue and queue[-1][0] <= now:
                arrived, sequence, message = queue.pop()
                arrivals.receive(message, ns(arrived), None, sequence)
            arrivals.release(ns(now))
    rows = recording.rows()
    assert rows["action"] == rows["state"]
    assert rows["reward"] == rows["next_state"] == [state + 1 for state in rows["state"]]
    return len(rows["state"]), arrivals


def test_the_order_of_arrival_does_not_matter(bench):
    assert (
        deliver(bench(), lambda topic, time: time + {"state": 0.04}.get(topic, 0.001))[0] == STEPS
    )


def test_a_frozen_node_changes_no_row_even_if_one_topic_is_resent_late(bench):
    def arrival(topic, time):
        return max(time, 106.5 if topic == "action" else 104) if time > 103 else time

    assert deliver(bench(), arrival, frozen=(103, 104))[0] == STEPS


def test_a_long_freeze_waits_for_what_was_published_at_its_start(bench):
    def arrival(topic, time):
        return max(time, 111.5 if topic == "action" else 109) if time > 102 else time

    assert deliver(bench(), arrival, frozen=(102, 109))[0] == STEPS


@pytest.mark.parametrize(("busy", "most_behind"), [(0, 4.75), (0.5, 0.25)])
def test_stall_after_stall_does_not_keep_steps_from_the_disk(busy, most_behind):
    complete = []
    arrivals = Arrivals(SimpleNamespace(advance=complete.append), None, ns(0.25))
    arrivals.watch("a silent bumper")
    for now in range(ns(100), ns(120) + 1, ns(0.5)):
        arrivals.release(now, ns(busy))
    assert ns(120 - most_behind) <= complete[-1] <= ns(119.75)


def test_a_topic_that_has_stopped_has_no_rate(bench):
    health = deliver(bench())[1].topics["state"]
    assert (health.rate(ns(110.5)), health.rate(ns(112))) == (pytest.approx(10), 0)


@pytest.mark.parametrize("offset", [-3600, -0.15, 0.15, 40])
def test_a_host_whose_clock_is_off_is_corrected(bench, offset):
    recording = bench()
    assert deliver(recording, offsets={"action": offset})[0] == STEPS
    assert f"action's host is {offset:+.2f} s off" in recording.warnings[0]


@pytest.mark.parametrize("offset", [-0.02, -0.004, 0.004, 1])
@pytest.mark.parametrize("remote", [["action"], ["state", "reward"], ["state", "reward", "action"]])
def test_a_known_host_is_corrected_even_by_milliseconds(bench, offset, remote):
    def arrival(topic, time):
        return time + (0.005 if time <= 100 and topic == "state" else 0.0005)

    hosts = dict.fromkeys(["state", "reward", "action"], THIS_HOST) | dict.fromkeys(remote, "robot")
    assert deliver(bench(), arrival, dict.fromkeys(remote, offset), hosts=hosts)[0] == STEPS


def test_a_slow_topic_on_this_host_is_not_taken_for_another_clock(bench):
    def arrival(topic, time):
        return time + (0.09 if topic == "state" else 0.001)

    recording, hosts = bench(), dict.fromkeys(["state", "reward", "action"], THIS_HOST)
    assert deliver(recording, arrival, hosts=hosts)[0] == STEPS
    assert "clock offset" not in recording.recorder.tally.problems


def test_a_gap_in_the_sequence_is_counted_and_not_paired_across(bench):
    steps, arrivals = deliver(bench(), lost=[("reward", 50), ("reward", 51)])
    assert (steps, arrivals.topics["reward"].lost) == (STEPS - 3, 2)


def test_a_message_that_is_too_late_costs_its_step_and_is_counted(bench):
    def arrival(topic, time):
        return max(time, 105.6) if topic == "action" and time > 105 else time

    steps, arrivals = deliver(bench(), arrival)
    assert STEPS - 8 <= steps < STEPS
    assert arrivals.topics["action"].late


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((b"old", None, {b"old"}), (b"new", None, {b"new"})),
        ((None, 1, {b"old"}), (None, None, {b"old", b"new"})),
    ],
    ids=["Cyclone DDS", "Jazzy, while the killed publisher is matched"],
)
def test_a_new_sender_is_a_restart_without_sequence_numbers(old, new):
    items = []
    consumer = SimpleNamespace(feed=items.append, advance=lambda _: None)
    arrivals = Arrivals(consumer, None, ns(0.25))
    arrivals.watch("state", THIS_HOST)
    for time, (publisher, sequence, senders) in enumerate((old, new, new), 100):
        message = Message("state", ns(time), None, senders=frozenset(senders))
        arrivals.receive(message, ns(time), publisher, sequence)
    arrivals.flush(ns(200))
    assert [type(each) for each in items[-4:]] == [Message, Start, Message, Message]


@pytest.mark.parametrize("late", [["camera"], ["state", "action"], ["state", "action", "camera"]])
@pytest.mark.parametrize("is_lost", [False, True])
def test_no_lockstep_step_gets_another_steps_frame_in_an_outage(bench, late, is_lost):
    observation = {"state": "state", "camera": "camera"}
    step = {"rate": None, "trigger": "state", "outcome": "before_state"}
    recording = bench({"observation": observation, "action": "action", "step": step})
    arrivals, queue = Arrivals(recording.recorder.input, recording.recorder.tally, ns(0.25)), []
    for n in range(2000):
        for at, topic in enumerate(("camera", "state", "action")):
            arrivals.watch(topic, THIS_HOST)
            sent, is_held = 100 + n / 500 + at / 5000, topic in late and 200 <= n < 1500
            if not (is_held and is_lost):
                message = Message(topic, ns(sent), number(n))
                queue.append((103 if is_held else sent, n + 1, at, message))
    queue.sort(key=lambda each: each[:3], reverse=True)
    for now in (99 + poll / 100 for poll in range(700)):
        while queue and queue[-1][0] <= now:
            arrived, sequence, _, message = queue.pop()
            arrivals.receive(message, ns(arrived), None, sequence)
        arrivals.release(ns(now))
    rows = recording.rows()
    assert rows["camera"] == rows["state"] == rows["action"]
    assert rows["next_camera"] == rows["next_state"] == [n + 1 for n in rows["state"]]
    assert len(rows["state"]) > 690


def test_a_lost_frame_is_not_replaced_by_the_step_befores(bench):
    config = {"observation": {"state": "state", "camera": "camera"}, "action": "action"}
    sent = [
        (100 + n / 10 + at / 5000, topic, number(n))
        for n in range(40)
        for at, topic in enumerate(("camera", "state", "action"))
    ]
    sent[3 * 25] = Loss("camera", ns(102.41))
    rows = bench(config | {"step": {"trigger": "state"}}).play(sent, in_order=True).rows()
    assert rows["camera"] == rows["state"] == [*range(24), *range(26, 39)]
    assert rows["next_camera"] == rows["next_state"]


def test_lockstep_rewards_are_not_summed_while_the_answers_go_unheard(bench):
    sent = [
        (100 + n / 300 + at / 5000, topic, number(n))
        for n in range(200)
        for at, topic in enumerate(("reward", "state", "action"))
        if topic != "action" or not 100 <= n < 150
    ]
    rows = bench({"step": {"rate": None}}).play(sent).rows()
    assert rows["reward"] == rows["next_state"]
    assert len(rows["reward"]) > 140


@pytest.mark.parametrize(
    "held", [["state"], ["action"], ["action", "reward", "terminated", "state"]]
)
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_lockstep_outage_across_an_end_is_counted_and_moves_no_end(bench, held, is_lost):
    recording = bench({"step": {"rate": None, "outcome": "before_state"}})
    arrivals, queue = Arrivals(recording.recorder.input, recording.recorder.tally, ns(0.25)), []
    topics, sequences = ("action", "reward", "terminated", "state"), Counter()
    for first in (0, 500, 1000):
        for n in range(first, first + 501):
            for topic in topics[3 * (n == first) :]:
                arrivals.watch(topic, THIS_HOST)
                sequences[topic] += 1
                sent, is_held = 100 + sequences.total() / 4000, topic in held and 300 <= n < 800
                content = flag(n == first + 500) if topic == "terminated" else number(n)
                arrival = 102.5 if topic in held and n >= 300 and not is_lost else sent
                if not (is_held and is_lost):
                    queue.append(
                        (arrival, sent, sequences[topic], Message(topic, ns(sent), content))
                    )
    queue.sort(key=lambda each: each[:2], reverse=True)
    for now in (99 + poll / 100 for poll in range(900)):
        while queue and queue[-1][0] <= now:
            arrived, _, sequence, message = queue.pop()
            arrivals.receive(message, ns(arrived), None, sequence)
        arrivals.release(ns(now))
    rows = recording.rows()
    assert rows["action"] == rows["reward"] == rows["next_state"]
    assert rows["terminated"] == [n % 500 == 0 for n in rows["reward"]]
    assert sum(recording.dropped.values()) == pytest.approx(1500 - len(rows["state"]), abs=3)
