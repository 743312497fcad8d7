"""An environment's next state, reward and flags, in every order and at every pace."""

import itertools
import random

import pytest

from replay_buffer_ros.steps.items import Loss, Start

from support.messages import flag, ns, number, vector

ORDERS = list(itertools.permutations(["state", "reward", "collision", "terminated"]))
PACES = {"10 Hz": (10, 0.1), "lockstep": (None, 0.0003), "slow lockstep": (None, 0.1)}
LENGTH = 4


def episodes(orders, pause, answer_after, sparse=False, answers_final=False):
    """One episode for each order. `answer_after` is how many messages the policy lets pass."""
    time = 100.0
    for episode, order in enumerate(orders):
        first = 10 * episode
        yield (time := time + 1e-4), "state", vector(first)
        if answers_final and episode:
            yield (time := time + 1e-4), "action", vector(-1)
        yield (time := time + 1e-4), "action", vector(first + 0.5)
        for state in range(first + 1, first + LENGTH + 1):
            last, hit = state == first + LENGTH, state % 2 == 0
            values = {
                "state": vector(state),
                "reward": number(state),
                "collision": flag(hit),
                "terminated": flag(last),
            }
            burst = [
                (t, values[t])
                for t in order
                if not sparse or t in ("state", "reward") or values[t].data
            ]
            if not last:
                at = [topic for topic, _ in burst].index("state") + 1 + answer_after
                burst.insert(at, ("action", vector(state + 0.5)))
            time += pause
            for topic, message in burst:
                yield (time := time + 1e-4), topic, message


def assert_right(rows, count):
    following = [10 * episode + step for episode in range(count) for step in range(1, LENGTH + 1)]
    assert rows["next_state"] == rows["reward"] == following
    assert rows["state"] == [state - 1 for state in following]
    assert rows["action"] == [state - 0.5 for state in following]
    assert rows["collision"] == [state % 2 == 0 for state in following]
    assert rows["terminated"] == [state % 10 == LENGTH for state in following]
    assert not any(rows["truncated"])


@pytest.mark.parametrize("pace", PACES)
@pytest.mark.parametrize("answer_after", [0, 1, 3])
@pytest.mark.parametrize("shuffled", [False, True])
def test_all_orders_give_the_same_rows(bench, pace, answer_after, shuffled):
    rate, pause = PACES[pace]
    orders = random.Random(answer_after).sample(ORDERS, 24) if shuffled else ORDERS
    recording = bench(step={"rate": rate}).play([Start("state", ns(99), fresh=True)], in_order=True)
    assert_right(recording.play(episodes(orders, pause, answer_after)).rows(), 24)
    assert not recording.dropped


@pytest.mark.parametrize("pace", PACES)
@pytest.mark.parametrize("answer_after", [0, 3])
def test_flags_that_are_published_only_when_true(bench, pace, answer_after):
    rate, pause = PACES[pace]
    for order in ORDERS[::2]:
        recording = bench(step={"rate": rate}).play(
            [Start("state", ns(99), fresh=True)], in_order=True
        )
        assert_right(
            recording.play(episodes([order] * 3, pause, answer_after, sparse=True)).rows(), 3
        )


@pytest.mark.parametrize("order", [ORDERS[0], ORDERS[-1]])
def test_joining_in_the_middle_of_a_burst(bench, order):
    messages = list(episodes([order] * 2, 0.1, 0))
    for missed in range(2, 12):
        rows = bench().play(messages[missed:]).rows()
        assert rows["reward"] == rows["next_state"]
        assert rows["collision"] == [state % 2 == 0 for state in rows["next_state"]]
        assert rows["next_state"][-5:] == [4, 11, 12, 13, 14]


def test_an_answer_to_the_final_state_is_not_the_next_episodes_first_action(bench):
    assert_right(bench().play(episodes(ORDERS[:3], 0.1, 0, answers_final=True)).rows(), 3)


@pytest.mark.parametrize("order", [ORDERS[0], ORDERS[-1]])
@pytest.mark.parametrize("pace", ["10 Hz", "slow lockstep"])
@pytest.mark.parametrize("state", [1, 2, 12])
def test_a_missing_reward_is_a_dropped_step_and_shifts_nothing(bench, order, pace, state):
    rate, pause = PACES[pace]
    messages = [
        m for m in episodes([order] * 2, pause, 0) if m[1] != "reward" or m[2].data != state
    ]
    recording = bench(step={"rate": rate})
    rows = recording.play(messages).rows()
    assert (
        rows["reward"]
        == rows["next_state"]
        == [s for s in (1, 2, 3, 4, 11, 12, 13, 14) if s != state]
    )
    assert recording.dropped == {"no reward": 1}


@pytest.mark.parametrize("order", [ORDERS[0], ORDERS[-1]])
@pytest.mark.parametrize("topic", ["state", "action", "reward", "collision", "terminated"])
@pytest.mark.parametrize("lost", [5, 6, 7])
def test_nothing_is_paired_across_a_lost_message(bench, order, topic, lost):
    messages = list(episodes([order] * 4, 0.0003, 0))
    on_topic = [index for index, each in enumerate(messages) if each[1] == topic]
    del messages[on_topic[lost]]
    messages.insert(on_topic[lost - 1] + 1, Loss(topic, ns(messages[on_topic[lost - 1]][0])))
    recording = bench(step={"rate": None})
    rows = recording.play([Start("state", ns(99), fresh=True), *messages], in_order=True).rows()
    assert rows["reward"] == rows["next_state"] == [state + 1 for state in rows["state"]]
    assert rows["action"] == [state + 0.5 for state in rows["state"]]
    assert rows["collision"] == [state % 2 == 0 for state in rows["next_state"]]
    assert rows["terminated"] == [state % 10 == LENGTH for state in rows["next_state"]]
    assert 11 <= len(rows["state"]) <= 16 - (topic != "state")
    assert recording.dropped["lost message"]


def test_several_rewards_in_a_burst_are_summed(bench):
    messages = [(100, "state", vector(0)), (100.001, "action", vector(0))]
    for state in range(1, 9):
        time = 100 + state / 10
        messages += [(time + offset / 1e4, "reward", number(state)) for offset in (-1, 1, 2)]
        messages += [(time, "state", vector(state)), (time + 0.001, "action", vector(0))]
    assert bench().play(messages).rows()["reward"] == [3 * state for state in range(1, 9)]


def test_a_slow_reward_node_is_paired_by_the_stated_order(bench):
    messages = []
    for state in range(8):
        time = 100 + state / 10
        messages += [(time, "state", vector(state)), (time + 0.001, "action", vector(0))]
        messages.append((time + 0.08, "reward", number(state)))
    rows = bench(step={"outcome": "after_state"}).play(messages).rows()
    assert rows["reward"] == rows["next_state"] == list(range(1, 8))


def test_a_latched_terminated_ends_nothing(bench):
    messages = [(99.5, "terminated", flag(True), True), *episodes(ORDERS[:1], 0.1, 0)]
    assert_right(bench().play(messages).rows(), 1)


def ticking(lags, pause=0.1, rate=10):
    """Three episodes of seven steps. Every state, the reset one too, has each topic at its lag."""
    time = 100.0
    for state in (100 * episode + step for episode in range(3) for step in range(8)):
        final = state % 100 == 7
        values = {"state": vector(state), "action": vector(state), "reward": number(state)}
        values |= dict.fromkeys(("collision", "terminated"), flag(final))
        yield from ((time + lags.get(topic, 0), topic, each) for topic, each in values.items())
        time += pause if final else 1 / rate


@pytest.mark.parametrize(
    ("lags", "pause", "rate"),
    [
        ({"action": 1e-4, "reward": 2e-4, "collision": 3e-4, "terminated": 4e-4}, 0.1, 10),
        ({"action": 1e-4, "reward": 2e-4, "collision": 3e-4, "terminated": 4e-4}, 1, 1),
        ({"reward": -1e-4, "action": 0.002, "collision": 0.005, "terminated": 0.005}, 2, 10),
        ({"reward": -1e-4, "action": 0.002, "collision": 0.005, "terminated": 0.005}, 0.003, 10),
        ({"reward": 0.03, "action": 0.045, "collision": 0.03, "terminated": 0.03}, 0.1, 10),
    ],
    ids=[
        "one timer",
        "one timer at 1 Hz",
        "a monitor",
        "a monitor and a quick reset",
        "slow, but before the answer",
    ],
)
@pytest.mark.parametrize("from_the_start", [False, True])
def test_scripts_that_publish_every_topic_with_every_state(
    bench, lags, pause, rate, from_the_start
):
    recording = bench().play([Start("state", ns(99), from_the_start)], in_order=True)
    rows = recording.play(ticking(lags, pause, rate)).rows()
    following = [100 * episode + step for episode in range(3) for step in range(1, 8)]
    assert rows["next_state"] == rows["reward"] == following
    assert rows["state"] == rows["action"] == [state - 1 for state in following]
    assert rows["terminated"] == rows["collision"] == [state % 100 == 7 for state in following]
    assert not recording.dropped


def test_a_reward_that_may_rate_the_last_state_gets_a_warning(bench):
    recording = bench().play(ticking({"action": 0.002, "reward": 0.03}))
    recording.rows()
    assert "30 ms after each state" in recording.warnings[0]


def test_a_slow_end_flag_still_keeps_the_reset_out_of_the_episode(bench):
    rows = bench().play(ticking({"reward": -1e-4, "action": 0.002, "terminated": 0.04})).rows()
    assert rows["next_state"] == [
        100 * episode + step for episode in range(3) for step in range(1, 8)
    ]
    assert rows["terminated"] == [state % 100 == 7 for state in rows["next_state"]]


def test_a_reward_that_comes_a_step_late_is_not_added_to_the_next(bench):
    messages = ticking({"reward": 1e-3, "action": 2e-3})
    late = [
        (t + 0.0995 * (topic == "reward" and m.data == 3), topic, m) for t, topic, m in messages
    ]
    rows = bench().play(late).rows()
    assert rows["reward"] == rows["next_state"]
    assert rows["reward"][:3] == [1, 2, 5]


def test_a_reward_that_crosses_the_end_of_the_burst_is_not_counted_twice(bench):
    messages = [
        (time - 0.002 * (topic == "reward" and message.data >= 3), topic, message)
        for time, topic, message in ticking({"reward": 0.021, "action": 2e-3})
    ]
    recording = bench().play(messages)
    assert recording.rows()["reward"][:4] == [0, 1, 4, 5]
    assert recording.dropped["late message"] == 1
