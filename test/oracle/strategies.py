"""The robots that are generated: all but those that docs/steps.md says cannot be told apart."""

from dataclasses import replace

from hypothesis import strategies as st

from oracle.arms import Arm
from oracle.environments import OUTCOMES, Environment

RATES = {
    "trigger": (10, 1, 5, 20, 50),
    "thinned": (20, 30, 50, 100, 200),
    "lockstep": (10, 100, 500),
    "grid": (10, 20, 50, 10.03),
}
TROUBLES = ("loss", "outage", "restart", "hiccup", "catch-up", "hurry", "stalls")
SEEDS = st.integers(0, 10**6)


@st.composite
def environments(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    mode = one_of(*RATES)
    hz = one_of(*RATES[mode])
    spacing, scale = one_of(0.05, min(50 / hz, 5)), hz / 10 if mode in ("thinned", "grid") else 1
    short = st.integers(round(2 * scale), min(round(7 * scale), 50))
    robot = Environment(
        mode, hz, tuple(draw(st.permutations(["state", *OUTCOMES]))), spacing,
        latency=one_of(3.5 * spacing, 0.5 * spacing, 1.5 * spacing, 450 / max(hz, 10)),
        jitter=one_of(0, 0.01, 0.05),
        lengths=(min(round(12 * scale), 60), *draw(st.lists(short, min_size=1, max_size=2))),
        reset=one_of("at once", "in time", "pause"),
        answers_final=one_of(False, True), rates_reset=one_of(False, True),
        flags=one_of("always", "when true", "on change"),
        extra=one_of(None, None, None, "bonus", "camera", "no final state", "no reward"),
        late=(), lags=(0, 0), declared=one_of(False, True),
        trouble=one_of(None, None, None, None, *TROUBLES),
        numbered=one_of(True, False), seed=draw(SEEDS),
    )  # fmt: skip
    if mode in ("trigger", "thinned") and hz <= 50 and one_of(False, True):
        lags = one_of((30, 45), (50, 80), (25, 60), (40, 90), (70, 160), (10, 190))
        late = one_of(OUTCOMES, ("reward",), ("terminated",))
        robot = _late(replace(robot, late=late, lags=(10, 30) if hz > 10 else lags))
    if mode == "lockstep" and robot.overtakes:
        robot = _overtaking(robot)
    return _noticeable(_with_clear_ends(robot))


def _late(robot):
    shortest, longest = robot.lags
    robot = replace(robot, trouble=None, extra=None)
    if longest - shortest >= 0.9 * robot.gap:  # no delay would part two reports that jitter
        robot = replace(robot, jitter=0)
    if longest - shortest > robot.gap:  # only the count of many rewards shows that none does
        return replace(robot, late=("reward",), declared=True, lengths=(25, 2), reset="pause")
    if robot.declared or longest > robot.gap + 20:
        return replace(robot, declared=True)
    # A late event counts in the step in progress, and a lone end must miss the next burst.
    misses = shortest > 20 and longest < 0.9 * robot.gap - 20 and robot.reset != "at once"
    late = tuple(t for t in robot.late if t == "reward" or (t == "terminated" and misses))
    if late == ("terminated",):
        robot = replace(robot, answers_final=True)
    # Where half of the reports look prompt, a few of them prove nothing.
    lengths = (50, *robot.lengths[1:]) if robot.hz > 10 else robot.lengths
    return replace(robot, late=late, lengths=lengths)


def _overtaking(robot):
    """In lockstep, an answer within a burst shows only in a topic that every state has."""
    flags = [each for each in robot.order if each not in ("state", "reward")]
    order = ("state", *flags, "reward")
    if robot.flags == "always" and not robot.declared:
        order = robot.order
    lengths = (40, 2) if robot.hz == 10 else robot.lengths
    if robot.hz > 10 and not robot.declared:  # either would even the count
        robot = replace(robot, rates_reset=False, answers_final=False)
    return replace(robot, order=order, extra=None, lengths=lengths, trouble=None)


def _with_clear_ends(robot):
    if robot.mode in ("lockstep", "grid") and robot.reset == "at once":
        robot = replace(robot, answers_final=False)  # or that answer would be the reset's
    if (robot.mode, robot.extra) == ("grid", "no final state"):  # and no tick within a burst
        robot = replace(robot, spacing=0.05, jitter=0, reset="pause")
    elif robot.mode == "grid" and robot.extra != "bonus":  # only a reward shows a grid its bursts
        robot = replace(robot, extra=None)
    if (robot.mode, robot.extra, robot.flags) == ("thinned", "no reward", "when true"):
        robot = replace(robot, flags="always")  # or they might pass for a sensor in contact
    if robot.flags == "on change" and (robot.extra or robot.late) and robot.rates_reset:
        robot = replace(
            robot, reset="pause"
        )  # only its prompt reward shows that a reset has a burst
        robot = replace(robot, rates_reset=robot.mode != "lockstep")
    if robot.extra == "no final state":  # a reset that is on time would pass for the final state
        robot = replace(robot, hz=10, mode=robot.mode.replace("thinned", "trigger"), trouble=None)
        robot = replace(robot, lengths=(12, 3, 4), latency=3.5 * robot.spacing)
    return robot


def _noticeable(robot):
    """Leave out the troubles that leave no trace, or that belie the config."""
    lost, blind = robot.trouble in ("loss", "outage"), not robot.numbered
    if (robot.mode, robot.trouble, blind) == ("thinned", "loss", True):
        robot = replace(robot, seed=robot.seed // 5 * 5 + 2)  # so that it is a reward
    if robot.trouble == "hurry":  # the answer still follows the whole burst
        robot = replace(robot, latency=3.5 * robot.spacing, jitter=0)
    unnoticed = {
        "trigger": False,
        # Another command or flag stands in for a lost one, and only rewards add up over states.
        "thinned": lost and blind and robot.extra == "no reward",
        # Time says nothing here, unless the pace is steady.
        "lockstep": robot.trouble in ("hiccup", "catch-up")
        or (lost and blind and (robot.trouble, robot.hz, robot.declared) != ("outage", 10, False)),
        "grid": robot.trouble != "restart",
    }[robot.mode]
    unnoticed |= robot.trouble == "hiccup" and robot.declared
    unnoticed |= robot.trouble == "catch-up" and (
        robot.latency > 4 * robot.spacing or bool(robot.extra)
    )
    unnoticed |= robot.trouble == "catch-up" and robot.overtakes and robot.flags != "always"
    unnoticed |= robot.trouble == "stalls" and not (robot.mode == "lockstep" and robot.numbered)
    unnoticed |= robot.trouble == "hurry" and (robot.mode != "trigger" or bool(robot.extra))
    return replace(robot, trouble=None) if unnoticed else robot


@st.composite
def arms(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    robot = Arm(
        mode=one_of("grid", "by action", "trigger"), hz=one_of(50, 30, 100),
        lidar=one_of(None, 10.03, 5.5), start=one_of("topic", "service"),
        end=one_of("on change", "pulse", "flag", "service", "mark", "computed"),
        lag=one_of(35, 90, 250, 600), homing=one_of(None, 2, 150),
        commands=(draw(st.integers(8, 11)), draw(st.integers(1, 5))),
        pause=one_of(False, True), gripper=one_of(False, True),
        bumper=one_of(None, "periodic", "on change", "first press", "in contact", "dies",
                      "restarts", "stream"),
        reward=one_of("computed", "computed", "sparse", "held", 0, 8, 50), jitter=one_of(0, 1),
        mishap=one_of(None, None, None, "outage", "no end"),
        numbered=one_of(True, False), seed=draw(SEEDS),
    )  # fmt: skip
    if robot.mishap:  # long enough to recover, and for a second start to be no repeat
        robot = replace(robot, commands=(16, robot.commands[1]), pause=False)
        robot = replace(robot, bumper="periodic" if robot.mishap == "no end" else None)
        robot = replace(robot, gripper=robot.gripper and robot.mishap != "outage")
    if robot.reward == "held":
        robot = replace(robot, commands=(robot.commands[0], 5))
    if robot.mode != "grid" and not isinstance(robot.reward, str):
        robot = replace(robot, reward="computed")
    if robot.end == "computed":  # which is seen only at a step's end
        robot = replace(robot, homing=robot.homing and 150, reward="computed")
    if robot.bumper == "stream":
        robot = replace(robot, mode="trigger", hz=30, reward="computed", commands=(8, 1), lag=35)
    return robot


# Too seldom drawn to rely on: a take ends during an outage, and homing follows at once.
RARE_ROBOTS = [
    Arm("trigger", 30, None, "service", "pulse", 250, 2, (10, 1), False, False, None, "sparse", 0,
        "outage", True, 759),
]  # fmt: skip


def robots():
    return st.one_of(environments(), environments(), arms())
