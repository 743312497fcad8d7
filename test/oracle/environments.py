"""Environments that publish next state, reward and flags for each action.

State number n has the value n. Its answer is the action n, and its reward is n. Episodes begin at
multiples of 1000. A camera's value is the episode that it shows.
"""

import random
from dataclasses import dataclass
from itertools import count

from oracle.playback import EPOCH, MS, Sent

OUTCOMES = ("reward", "collision", "terminated")
BONUS = 0.5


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
    extra: str | None  # a bonus at the end, a camera, no final state, or no reward
    late: tuple  # the topics that a slow node publishes
    lags: tuple  # its shortest and longest, in ms
    declared: bool
    trouble: str | None  # a loss, an outage, a restart, a hiccup, a catch-up, a hurry or stalls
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
        whole = self.trouble in (None, "stalls") and self.extra not in ("camera", "no final state")
        fits = not self.late or self.lags[1] - self.lags[0] <= self.gap - (self.reset == "at once")
        return whole and fits and (self.declared or not unsettled) and self.mode != "grid"

    @property
    def outage(self):
        """How many states one loses. A thinned trigger's must outlast its jitter."""
        return max(2, self.hz // 40 + 1) if self.mode == "thinned" else 2

    @property
    def troubled_state(self):
        return self.lengths[0] * 2 // 3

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
        if self.extra == "no final state" and self.mode != "grid":
            topics["terminated"]["delay"] = 0
        return {
            "step": step,
            "observation": {
                name: name for name in ("state", "camera")[: 1 + (self.extra == "camera")]
            },
            "action": "action",
            "reward": None if self.extra in ("no reward", "no final state") else topics["reward"],
            "events": {"collision": topics["collision"]},
            "episode": {"terminated": topics["terminated"]},
        }

    def is_final(self, state):
        return state % 1000 == self.lengths[int(state // 1000)]

    def collides(self, state):
        # Not at a steady interval, which would look like a sensor in contact.
        return state % 1000 > 0 and random.Random(int(state) // 9 + self.seed).randrange(7) in (
            state % 9,
            state % 9 - 1,
        )

    def _before(self, state):
        """The last state with a collision flag before this one."""
        episode = state // 1000
        if state % 1000 > 1 - self.rates_reset or not episode:
            return state - 1
        return 1000 * (episode - 1) + self.lengths[episode - 1] - (self.extra == "no final state")

    def _outcomes(self, state):
        if state % 1000 == 0 and not self.rates_reset:
            return {}
        values = {
            "reward": state,
            "collision": self.collides(state),
            "terminated": self.is_final(state),
        }
        first = state == 1 - self.rates_reset
        if (
            self.flags == "on change"
            and not first
            and values["collision"] == self.collides(self._before(state))
        ):
            del values["collision"]
        if self.config()["reward"] is None:
            del values["reward"]
        return {k: v for k, v in values.items() if v is not False or self.flags != "when true"}

    def _lag(self, chance, state):
        is_erratic = self.lags[1] - self.lags[0] > self.gap
        return self.lags[state // 2 % 2] - 1 if is_erratic else chance.uniform(*self.lags)

    def messages(self):
        chance, sent, latest, unique = random.Random(self.seed), [], {}, count()
        time = chance.uniform(35, 45) if self.extra == "no final state" else chance.uniform(0, 100)

        def send(at, topic, value):
            latest[topic] = at = max(at, latest.get(topic, at))
            sent.append((Sent(EPOCH + round(at * MS) + next(unique), topic, value), state))

        for episode, length in enumerate(self.lengths):
            for state in range(1000 * episode, 1000 * episode + length + 1):
                at = time + chance.uniform(-1, 1) * self.jitter * self.gap * (state % 1000 > 0)
                if self.trouble == "catch-up" and state == self.troubled_state:
                    at = time + self.gap * (1 - self.jitter) - self.latency - 3.5 * self.spacing
                final = self.is_final(state)
                if final and self.extra == "no final state":
                    send(at - 0.3 * self.gap, "terminated", True)
                    continue
                send(at, "state", state)
                for topic, value in self._outcomes(state).items():
                    lag = (self.order.index(topic) - self.order.index("state")) * self.spacing
                    lag = self._lag(chance, state) if topic in self.late else lag
                    send(at + lag, topic, value)
                    if final and (topic, self.extra) == ("reward", "bonus"):
                        send(at + lag, topic, BONUS)
                if self.answers_final or not final:
                    send(at + self.latency, "action", state)
                if self.extra == "camera" and self.seed % 2:  # in the state's burst
                    send(at + 0.2 * self.spacing, "camera", episode)
                elif self.extra == "camera" and not final:
                    send(at + 0.6 * self.gap, "camera", episode)
                is_hurried = self.trouble == "hurry" and state == 1000
                time += 8 * self.spacing if is_hurried else self.gap
            pauses = {"at once": at + 4.2 * self.spacing, "in time": time, "pause": time + 1300}
            time = pauses[self.reset] + 1.5 * self.gap * (self.extra == "no final state")
        ordered = sorted(self._troubled(each, state) for each, state in sent)
        return list(self._stalled(ordered, chance)) if self.trouble == "stalls" else ordered

    def _stalled(self, messages, chance):
        """A simulator on a busy machine may be held up between any two messages."""
        late = 0
        for each in messages:
            late += round(chance.uniform(0, 15) * MS) * (chance.random() < 0.3)
            yield each._replace(time=each.time + late)

    def _troubled(self, sent, state):
        at, topic = self.troubled_state, ("state", "action", *OUTCOMES)[self.seed % 5]
        if self.trouble == "loss":  # no later message would show that a rare flag was lost
            shows = sent.topic in ("state", "action", "reward") or self.flags == "always"
            return sent._replace(lost=shows and (state, sent.topic) == (at, topic))
        if self.trouble == "outage":
            shows = sent.topic != "collision" or self.flags != "on change"
            return sent._replace(lost=shows and at <= state < at + self.outage)
        if self.trouble == "restart" and state >= at and sent.topic != "action":
            return sent._replace(sender=b"second")
        if self.trouble == "hiccup" and (state, sent.topic) == (at, "reward"):
            return sent._replace(time=sent.time + round(self.gap * MS * (0.5, 0.99)[self.seed % 2]))
        return sent

    def known_from(self, messages):
        """When a listener that hears only these knows the flag's level and the states' pace."""
        states = [each.time for each in messages if each.topic == "state"]
        flags = [each.time for each in messages if (each.topic, each.value) == ("collision", False)]
        known = [messages[0].time]
        if self.flags == "on change":
            known += flags[:1] or [messages[-1].time]
        if self.mode == "thinned" and states[:5][-1] - states[0] > 1000 * MS:
            known += states[:5]
        first = next(each.value for each in messages if each.topic == "state")
        if self.mode == "lockstep" and self.is_final(first):  # its reset seems to lack a reward
            later = (
                m.time
                for m in messages
                if m.topic == "state" and m.value // 1000 > first // 1000 + 1
            )
            known.append(next(later, messages[-1].time))
        return max(known)

    def check(self, recording):
        rows = recording.rows
        for row in rows:
            self._check_row(row)
        for before, row, joined in zip(rows, rows[1:], recording.joined[1:], strict=False):
            assert joined == (before.end == row.start), "an episode's bounds"
        covered = {state for row in rows for state in _passed(row)}
        assert self.trouble != "restart" or self.troubled_state not in covered, "across a restart"
        ends = sum(row.terminated for row in rows)
        assert ends == len(self.lengths) or recording.lost_ends, "an end is lost silently"
        if self.mode == "grid":  # where a reset need not be followed by a tick in time
            most = 3 * len(self.lengths) + 2 if not self.jitter else len(covered) + 99
            assert sum(self.lengths) - len(covered) <= most * self.hz / 10, "steps are missing"
        else:
            self._check_counts(recording, covered)

    def _check_row(self, row):
        passed = _passed(row)
        assert passed, "no time passes"
        assert row.state // 1000 == row.next_state // 1000, "it crosses a reset"
        most = 1.8 * self.hz / 10 + 1 if self.mode in ("thinned", "grid") else 1
        assert len(passed) <= most, "it skips states"
        assert row.action == row.state, "the action"
        final = self.is_final(row.next_state)
        if row.reward is not None:
            assert row.reward == sum(passed) + BONUS * (final and self.extra == "bonus"), (
                "the reward"
            )
        hits = [state for state in passed if self.collides(state)]
        if self.flags == "on change" and len(hits) < len(passed):  # a release's step is not flagged
            hits = [state for state in hits if not self.collides(self._before(state))]
        # A late release that a quick reset overtakes could be either state's.
        unclear = final and self.reset == "at once" and self.flags == "on change" and not hits
        unclear &= "collision" in self.late
        assert bool(row.events) == bool(hits) or (unclear and self.collides(row.state)), "the event"
        assert row.terminated == final, "the end"
        assert row.others in ((), (row.state // 1000,)), "an image from before the reset"

    def _check_counts(self, recording, covered):
        missing, states = (
            sum(self.lengths) - len(covered),
            max(self.hz / 10, 1) if self.mode == "thinned" else 1,
        )
        if self.is_clear:
            assert not missing, "steps are missing"
            assert not recording.dropped, "drops that were no steps"
            steps = sum(self.lengths) / states
            assert abs(len(recording.rows) - steps) <= len(self.lengths) + 1, "the rate"
        elif not self.late and not self.overtakes and self.mode != "lockstep":
            most = 6 * bool(self.trouble) + 1.6 * len(self.lengths) * bool(self.extra)
            # A rare flag that was lost may have been in any step since the one before it.
            lost = {each.topic for each in self.messages() if each.lost}
            is_unsure = self.flags == "when true" and "collision" in lost
            assert is_unsure or missing <= most * states, "it does not recover"
        unseen = self.outage * (self.trouble in ("loss", "outage"))
        per_drop = 1.6 * states + 1 if self.mode == "thinned" else 1
        assert missing <= recording.dropped * per_drop + unseen, "steps are not counted"
        if self.late and not self.declared:
            assert "delay: " in "".join(recording.tally.advice()), "no line is given"
        rising = [
            n for n in range(2, self.lengths[0]) if self.collides(n) and not self.collides(n - 1)
        ]
        if not covered.issuperset(rising) and not unseen and self.mode != "thinned":
            assert recording.protected, "an event is lost silently"


def _passed(row):
    return range(int(row.state) + 1, int(row.next_state) + 1)
