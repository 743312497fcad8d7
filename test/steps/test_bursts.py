"""An environment's next state, reward and flags, in every order and at every pace."""

import itertools
import random
import re

import pytest
from ruamel.yaml import YAML

from replay_buffer_ros.steps.items import Loss, Start

from support.messages import flag, ns, number, vector

ORDERS = list(itertools.permutations(["state", "reward", "collision", "terminated"]))
PACES = {"10 Hz": (10, 0.1), "lockstep": (None, 0.0003), "slow lockstep": (None, 0.1)}
LENGTH = 4
OUTCOMES = ("reward", "collision", "terminated")
TICKING = [100 * episode + step for episode in range(3) for step in range(1, 8)]
yaml = YAML(typ="safe")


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


def assert_none_wrong(rows):
    following = rows.get("next_state", [])
    assert rows.get("reward", []) == following == [state + 1 for state in rows.get("state", [])]
    assert rows.get("action", []) == [state - 0.5 for state in following]
    assert rows.get("collision", []) == [state % 2 == 0 for state in following]
    assert rows.get("terminated", []) == [state % 10 == LENGTH for state in following]


# In lockstep, the policy must let the whole burst pass.
ANSWERS = [("10 Hz", 0), ("10 Hz", 1), *((pace, 3) for pace in PACES)]


@pytest.mark.parametrize(("pace", "answer_after"), ANSWERS)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
def test_all_orders_give_the_same_rows(bench, pace, answer_after, sparse, shuffled):
    rate, pause = PACES[pace]
    orders = random.Random(answer_after).sample(ORDERS, 24) if shuffled else ORDERS
    recording = bench(step={"rate": rate}).play(episodes(orders, pause, answer_after, sparse))
    assert_right(recording.rows(), 24)
    assert not recording.dropped


@pytest.mark.parametrize("longest_stall", [0.001, 0.03])
def test_in_lockstep_no_stall_makes_a_final_no_pass_for_the_resets(bench, longest_stall):
    chance, time, messages = random.Random(0), 100, []
    for _, topic, message in episodes(ORDERS * 3, 0, answer_after=3):
        time += 1e-5 + chance.uniform(0, longest_stall) * (chance.random() < 0.2)
        messages.append((time, topic, flag(not message.data) if topic == "collision" else message))
    assert bench(step={"rate": None}).play(messages).rows()["collision"] == [True, False] * 144


@pytest.mark.parametrize("pace", ["lockstep", "slow lockstep"])
def test_in_lockstep_an_answer_in_the_middle_of_a_burst_is_dropped_and_named(bench, pace):
    for order in (each for each in ORDERS if each[-1] != "state"):
        messages = list(episodes([order] * 4, PACES[pace][1], answer_after=0))
        recording = bench(step={"rate": None}).play(messages)
        assert_none_wrong(recording.rows())
        assert "`step: {outcome: after_state}`" in recording.recorder.tally.advice()[0]
        if order[0] == "state":
            step = {"rate": None, "outcome": "after_state"}
            assert_right(bench(step=step).play(messages).rows(), 4)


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
    outcome = "after_state" if order[0] == "state" else "before_state"
    recording = bench(step={"rate": rate, "outcome": "auto" if rate else outcome})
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
    messages = list(episodes([order] * 4, 0.0003, 3))
    on_topic = [index for index, each in enumerate(messages) if each[1] == topic]
    del messages[on_topic[lost]]
    messages.insert(on_topic[lost - 1] + 1, Loss(topic, ns(messages[on_topic[lost - 1]][0])))
    recording = bench(step={"rate": None})
    rows = recording.play([Start("state", ns(99), fresh=True), *messages], in_order=True).rows()
    assert_none_wrong(rows)
    assert 11 <= len(rows["state"]) <= 16 - (topic != "state")
    assert recording.dropped["lost message"] or (topic, lost) == ("state", 5)  # a reset state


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
    ],
    ids=[
        "one timer",
        "one timer at 1 Hz",
        "a monitor",
        "a monitor and a quick reset",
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


def test_a_reward_that_comes_a_step_late_is_not_added_to_the_next(bench):
    messages = ticking({"reward": 1e-3, "action": 2e-3})
    late = [
        (t + 0.0995 * (topic == "reward" and m.data == 3), topic, m) for t, topic, m in messages
    ]
    rows = bench().play(late).rows()
    assert rows["reward"] == rows["next_state"]
    assert rows["reward"][:3] == [1, 2, 5]


def test_a_reward_that_is_sometimes_too_late_for_the_burst_is_never_misplaced(bench):
    messages = [
        (time - 0.002 * (topic == "reward" and message.data >= 3), topic, message)
        for time, topic, message in ticking({"reward": 0.021, "action": 2e-3})
    ]
    recording = bench().play(messages)
    rows = recording.rows()
    assert rows.get("reward") == rows.get("next_state")
    assert recording.dropped["ambiguous timing"] + len(rows.get("reward", ())) == 21


@pytest.mark.parametrize("answer", [0.002, 0.045])
def test_late_reports_are_dropped_and_named_and_then_paired_by_their_delay(bench, answer):
    messages = list(ticking({"action": answer} | dict.fromkeys(OUTCOMES, 0.03)))
    recording = bench().play(messages)
    assert not recording.rows()
    assert "write `reward: {topic: reward, delay: 0.04}`" in recording.warnings[0]
    assert "`events: {collision: {topic: collision, delay: 0.04}}`" in "".join(recording.warnings)
    reward, collision, terminated = ({"topic": name, "delay": 0.04} for name in OUTCOMES)
    declared = bench(
        reward=reward, events={"collision": collision}, episode={"terminated": terminated}
    )
    rows = declared.play(messages).rows()
    assert rows["reward"] == rows["next_state"] == TICKING
    assert rows["terminated"] == rows["collision"] == [state % 100 == 7 for state in TICKING]


def test_a_late_end_with_no_delay_still_keeps_the_reset_out_of_the_episode(bench):
    recording = bench().play(ticking({"reward": -1e-4, "action": 0.002, "terminated": 0.04}))
    rows = recording.rows()
    assert rows["next_state"] == [state + 1 for state in rows["state"]]
    assert not any(rows["terminated"])
    assert 7 not in rows["next_state"]
    assert "`episode: {terminated: {topic: terminated, delay: 0.05}}`" in recording.warnings[0]


@pytest.mark.parametrize("rate", [20, 30, 50])
def test_thinned_states_that_are_rated_late_get_the_line_that_makes_them_right(bench, rate):
    chance, messages = random.Random(rate), []
    for state in range(30 * rate):
        time = 100 + state / rate
        messages += [(time, "state", vector(state)), (time + 0.002, "action", vector(state))]
        messages.append((time + chance.uniform(0.01, 0.03), "reward", number(state)))
    recording = bench().play(messages)
    assert not recording.rows()
    (advice,) = recording.recorder.tally.advice()
    rows = bench(yaml.load(re.search("`(.*)`", advice)[1])).play(messages).rows()
    passed = zip(rows["state"], rows["next_state"], strict=True)
    assert rows["reward"] == [sum(range(int(x) + 1, int(last) + 1)) for x, last in passed]
    assert len(rows["reward"]) >= 298


def test_a_lockstep_reward_may_come_long_before_its_state(bench):
    lags = {"action": 0.003} | dict.fromkeys(OUTCOMES, -0.06)
    rows = (
        bench(step={"rate": None})
        .play(m for m in ticking(lags) if m[1] != "action" or m[2].data[0] % 100 < 7)
        .rows()
    )
    assert rows["reward"] == rows["next_state"] == TICKING


def test_a_terminal_bonus_is_summed_although_the_reset_follows_at_once(bench):
    messages = list(episodes(ORDERS[-1:] * 3, 0.1, 0))
    bonuses = [
        (t + 1e-5, topic, number(100))
        for t, topic, m in messages
        if topic == "reward" and m.data % 10 == LENGTH
    ]
    rows = bench().play(messages + bonuses).rows()
    assert rows["reward"] == [s + 100 * (s % 10 == LENGTH) for s in rows["next_state"]]
    assert sum(rows["terminated"]) == 3


@pytest.mark.parametrize("order", ORDERS[::5])
def test_a_first_step_that_follows_its_reset_at_once_is_kept(bench, order):
    messages = list(episodes([order] * 3, 0.1, 3))
    hurried = [(t - 0.0998 * (n > 1), *rest) for n, (t, *rest) in enumerate(messages)]
    assert_right(bench().play(hurried).rows(), 3)
