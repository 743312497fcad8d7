"""Environments that publish next state, reward and flags for each action.

State number n has the value n. Its answer is the action n, and its reward is n. Episodes begin at
multiples of 1000.
"""

import random
from dataclasses import dataclass, replace
from itertools import count

from hypothesis import strategies as st

from oracle.playback import EPOCH, MS, Sent

OUTCOMES = ("reward", "collision", "terminated")


@dataclass(frozen=True)
class Environment:
    mode: str  # trigger, thinned, lockstep or grid
    hz: float
    order: tuple
    spacing: float  # ms between the messages of a burst
    latency: float  # ms from a state to its answer
    jitter: float  # of each state's time, as a share of the interval
    lengths: tuple
    reset: str  # at once, in time or after a pause
    answers_final: bool
    rates_reset: bool  # the reset state has a burst too
    flags: str  # always, when true or on change
    late: tuple  # the topics that a slow node publishes
    lags: tuple  # its shortest and longest, in ms
    declared: bool
    trouble: str | None  # a loss, an outage, a restart, a hiccup or a catch-up
    numbered: bool
    seed: int

    @property
    def gap(self):
        return 1000 / self.hz

    @property
    def overtakes(self):
        """Whether the policy answers in the middle of a burst."""
        return self.latency < self.spacing * (3 - self.order.index("state"))

    @property
    def is_clear(self):
        """Whether every step must be stored."""
        unsettled = self.late or (self.mode == "lockstep" and self.overtakes)
        return not self.trouble and (self.declared or not unsettled) and self.mode != "grid"

    @property
    def outage(self):
        """How many states one loses. A thinned trigger's must outlast its jitter."""
        return max(2, self.hz // 40 + 1) if self.mode == "thinned" else 2

    def config(self):
        rate = {"lockstep": None, "trigger": max(self.hz, 10)}.get(self.mode, 10)
        step = {"rate": rate, "trigger": None if self.mode == "grid" else "state"}
        topics = {name: {"topic": name} for name in OUTCOMES}
        for name in self.late if self.declared else ():
            topics[name]["delay"] = self.lags[1] / 1000
        if self.declared and self.mode == "lockstep" and self.order[0] == "state":
            step["outcome"] = "after_state"
        elif self.declared and not self.late and self.order[3] == "state" and step["trigger"]:
            step["outcome"] = "before_state"
        return {
            "step": step,
            "reward": topics["reward"],
            "events": {"collision": topics["collision"]},
            "episode": {"terminated": topics["terminated"]},
        }

    def is_final(self, state):
        return state % 1000 == self.lengths[int(state // 1000)]

    def collides(self, state):
        return state % 1000 > 0 and (int(state) * 7 + self.seed) % 11 < 2

    def _before(self, state):
        """The last state with a collision flag before this one."""
        episode = state // 1000
        if state % 1000 > 1 or self.rates_reset or not episode:
            return state - 1
        return 1000 * (episode - 1) + self.lengths[episode - 1]

    def messages(self):
        chance, sent = random.Random(self.seed), []
        time, latest, pressed, unique = chance.uniform(0, 100), {}, None, count()

        def send(at, topic, value):
            latest[topic] = at = max(at, latest.get(topic, at))
            sent.append((Sent(EPOCH + round(at * MS) + next(unique), topic, value), state))

        for episode, length in enumerate(self.lengths):
            for state in range(1000 * episode, 1000 * episode + length + 1):
                final, reset = self.is_final(state), state % 1000 == 0
                values = {"reward": state, "collision": self.collides(state), "terminated": final}
                if self.flags == "when true":
                    values = {k: v for k, v in values.items() if v is not False}
                if reset and not self.rates_reset:
                    values = {}
                if self.flags == "on change" and values.get("collision", pressed) == pressed:
                    values.pop("collision", None)
                pressed = values.get("collision", pressed)
                at = time if reset else time + chance.uniform(-1, 1) * self.jitter * self.gap
                send(at, "state", state)
                for topic, value in values.items():
                    lag = (self.order.index(topic) - self.order.index("state")) * self.spacing
                    send(
                        at + (chance.uniform(*self.lags) if topic in self.late else lag),
                        topic,
                        value,
                    )
                if self.answers_final or not final:
                    send(at + self.latency, "action", state)
                time += self.gap
            time = {"at once": at + 4.2 * self.spacing, "in time": time, "pause": time + 1300}[
                self.reset
            ]
        return sorted(self._troubled(sent, chance))

    def _troubled(self, sent, chance):
        """`sent` has each message with its state. The trouble is in the middle of an episode."""
        episode = max(range(len(self.lengths)), key=self.lengths.__getitem__)
        at = 1000 * episode + self.lengths[episode] * 2 // 3
        topic, shift = chance.choice(["state", "action", *OUTCOMES]), round(self.gap * MS)
        for each, state in sent:
            if self.trouble == "loss":
                # No later message shows that the last of a topic was lost.
                shows = each.topic in ("state", "action", "reward") or self.flags == "always"
                yield each._replace(lost=shows and (state, each.topic) == (at, topic))
            elif self.trouble == "outage":
                yield each._replace(
                    lost=at <= state <= at + self.outage - 1
                    and (each.topic != "collision" or self.flags != "on change")
                )
            elif self.trouble == "restart" and state >= at and each.topic != "action":
                yield each._replace(sender=b"second")
            elif self.trouble == "hiccup" and (state, each.topic) == (at, "reward"):
                yield each._replace(time=each.time + round(shift * (0.5, 0.99)[self.seed % 2]))
            else:
                yield each

    @property
    def restart_at(self):
        episode = max(range(len(self.lengths)), key=self.lengths.__getitem__)
        return 1000 * episode + self.lengths[episode] * 2 // 3

    def known_from(self, messages):
        """When a listener that hears only these knows the flag's level and the states' pace."""
        heard = {
            name: [m.time for m in messages if m.topic == name] for name in ("state", "collision")
        }
        changes = heard["collision"][:1] or [messages[-1].time]
        pace = heard["state"][:5] if self.mode == "thinned" else []
        if pace and pace[-1] - pace[0] > 1000 * MS:
            return max(pace[-1], changes[0])
        return changes[0] if self.flags == "on change" else messages[0].time

    def check_row(self, row):
        passed = range(int(row.state) + 1, int(row.next_state) + 1)
        assert passed, "no time passes"
        assert row.state // 1000 == row.next_state // 1000, "it crosses a reset"
        assert len(passed) == 1 or self.mode in ("thinned", "grid"), "it skips a state"
        assert len(passed) <= 1.8 * self.hz / 10 + 1 or self.mode != "thinned", "it is too long"
        assert row.action == row.state, "the action"
        assert row.reward == sum(passed), "the reward"
        hits = [n for n in passed if self.collides(n)]
        if self.flags == "on change" and len(hits) < len(passed):  # a release's step is not flagged
            hits = [n for n in hits if not self.collides(self._before(n))]
        assert bool(row.events) == bool(hits), "the event"
        assert row.terminated == self.is_final(row.next_state), "the end"

    def check(self, recording):
        rows = recording.rows
        for row in rows:
            self.check_row(row)
        for before, row, joined in zip(rows, rows[1:], recording.joined[1:], strict=False):
            assert joined == (before.end == row.start), "an episode's bounds"
        covered = {n for row in rows for n in range(int(row.state) + 1, int(row.next_state) + 1)}
        if self.trouble == "restart":
            assert self.restart_at not in covered, "it crosses a restart"
        missing = sum(self.lengths) - len(covered)
        if self.is_clear:
            assert not missing, "steps are missing"
            assert not recording.dropped, "drops that were no steps"
        if self.mode == "thinned" and self.is_clear:
            seconds = sum(self.lengths) / self.hz
            assert abs(len(rows) - 10 * seconds) <= len(self.lengths) + 1, "the rate"
        if (
            self.trouble
            and not self.late
            and not self.overtakes
            and self.mode in ("trigger", "thinned")
        ):
            assert missing <= 5 * max(self.hz / 10, 1), "it does not recover"
        if self.mode != "grid":  # there, a reset need not be followed by a tick in time
            per_drop = 1.6 * self.hz / 10 + 1 if self.mode == "thinned" else 1
            unseen = self.outage * (self.trouble in ("loss", "outage"))
            assert missing <= recording.dropped * per_drop + unseen, "steps are not counted"
        ends = sum(row.terminated for row in rows)
        assert ends == len(self.lengths) or recording.lost_ends, "an end is lost silently"
        unflagged = any(
            self.collides(n) and n not in covered
            for e, length in enumerate(self.lengths)
            for n in range(1000 * e + 2, 1000 * e + length)
            if not self.collides(n - 1)
        )
        if (
            unflagged
            and self.trouble not in ("loss", "outage")
            and self.mode in ("trigger", "lockstep")
        ):
            assert recording.protected, "an event is lost silently"


@st.composite
def environments(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    mode = one_of("trigger", "thinned", "lockstep", "grid")
    hz = one_of(
        *{
            "trigger": (10, 1, 5, 20, 50),
            "thinned": (20, 30, 50, 100, 200),
            "lockstep": (10, 100, 500),
            "grid": (10, 20, 50, 10.03),
        }[mode]
    )
    gap = 1000 / hz
    spacing = one_of(0.05, min(gap / 20, 5))
    robot = Environment(
        mode, hz, tuple(draw(st.permutations(["state", *OUTCOMES]))), spacing,
        latency=one_of(3.5 * spacing, 0.5 * spacing, 1.5 * spacing, 0.45 * min(gap, 100)),
        jitter=one_of(0, 0.01, 0.05), lengths=(), reset=one_of("at once", "in time", "pause"),
        answers_final=draw(st.booleans()), rates_reset=draw(st.booleans()),
        flags=one_of("always", "when true", "on change"), late=(), lags=(0, 0),
        declared=draw(st.booleans()), trouble=one_of(None, None, "loss", "outage", "restart", "hiccup"),
        numbered=draw(st.booleans()), seed=draw(st.integers(0, 10**6)),
    )  # fmt: skip
    scale = hz / 10 if mode in ("thinned", "grid") else 1
    steps = st.integers(round(2 * scale), round(7 * scale) if scale < 10 else 50)
    longest = max(round(12 * min(scale, 5)), 60 * (scale >= 10))
    lengths = [longest, *draw(st.lists(steps, min_size=1, max_size=2))]
    robot = replace(robot, lengths=tuple(lengths))
    if mode in ("trigger", "thinned") and hz <= 50 and one_of(True, False):
        lags = (
            one_of((10, 30))
            if hz > 10
            else one_of((30, 45), (50, 80), (25, 60), (40, 90), (70, 160))
        )
        late = one_of(OUTCOMES, ("reward",), ("terminated",))
        robot = replace(robot, late=late, lags=lags, trouble=None)
    return _decidable(robot)


def _decidable(robot):
    """Leave out the timings that docs/steps.md says no recorder can tell from others."""
    (shortest, longest), changes = robot.lags, {}
    if longest - shortest >= 0.9 * robot.gap:  # with jitter, no delay would part two reports
        changes["jitter"] = 0
    if robot.late and not robot.declared:
        # A late event counts in the step in progress, and a lone end must miss the next burst.
        misses = shortest > 20 and longest < 0.9 * robot.gap - 20 and robot.reset != "at once"
        changes["late"] = tuple(
            t for t in robot.late if t == "reward" or (t == "terminated" and misses)
        )
        if robot.hz > 10:  # where half of the reports look prompt, a few of them prove nothing
            changes["lengths"] = (50, *robot.lengths[1:])
        if longest > robot.gap + 20:
            changes = changes | {"late": robot.late, "declared": True}
    if robot.mode == "lockstep" and robot.overtakes:  # only the reward's count shows that
        flags = (each for each in robot.order if each not in ("state", "reward"))
        changes["order"] = ("state", *flags, "reward")
    if robot.mode in ("lockstep", "grid") and robot.reset == "at once":
        changes["answers_final"] = False
    lost = robot.trouble in ("loss", "outage")
    if robot.mode == "lockstep":  # where time says nothing, unless its pace is steady
        unnoticed = lost and not robot.numbered and (robot.trouble, robot.hz) != ("outage", 10)
        unnoticed |= robot.trouble == "hiccup" or (lost and not robot.numbered and robot.declared)
    elif robot.mode == "thinned":  # another command, or another flag, stands in for a lost one
        unnoticed = robot.trouble == "loss" and not robot.numbered
    else:  # a grid observes what is newest, whatever came before it
        unnoticed = robot.mode == "grid" and robot.trouble != "restart"
    unnoticed |= robot.trouble == "hiccup" and robot.declared  # which belies the config
    return replace(robot, **changes, trouble=None if unnoticed else robot.trouble)
