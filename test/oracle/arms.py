"""Arms that run in real time: free sensors, a policy on a timer, takes, and being driven home.

A sensor's value is its own time in ms. Command k of take t is 1000 t + k, and homing is -1.
"""

import random
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from oracle.playback import EPOCH, MS, Sent

ENDS = {
    "on change": ("success", True),
    "pulse": ("success", True),
    "computed": ("done", True),
    "flag": ("terminated", True),
    "service": ("/terminate", ""),
    "mark": ("/mark", "success"),
}


def ms(time):
    return (time - EPOCH) / MS


@dataclass(frozen=True)
class Arm:
    mode: str  # grid, by action or trigger
    hz: float  # of the first sensor
    lidar: float | None
    start: str  # service or topic
    end: str  # one of ENDS
    lag: float  # ms from the last command to the end
    homing: float | None  # ms from the end to the first command home
    commands: tuple  # in each take
    pause: bool  # the policy leaves out three commands in the middle of the first take
    gripper: bool  # a second part of the action, which is held
    bumper: str | None  # how it publishes, or fails to
    reward: str | int  # computed, sparse, held, or the phase of its timer in ms
    jitter: float
    mishap: str | None  # in the first take: the sensor fails for a while, or no end comes
    numbered: bool
    seed: int

    @property
    def trouble(self):
        return "restart" if self.bumper == "restarts" else None

    @property
    def is_clear(self):
        return False  # a listener that joins in a take has missed its start

    @property
    def timer(self):
        return None if isinstance(self.reward, str) else self.reward

    @property
    def by_event(self):
        return self.end not in ("flag", "service")

    @property
    def forgets_the_gripper(self):
        """In the second take, which then has no whole action."""
        return self.gripper and self.seed % 7 == 0

    def config(self):
        step = {"grid": {}, "by action": {"by": "action"}, "trigger": {"trigger": "x"}}[self.mode]
        delay = {"delay": 0} if self.mode == "trigger" else {}
        success = (
            {"when": "next.done[0]"} if self.end == "computed" else {"topic": "success", **delay}
        )
        events = {"success": success} if self.by_event else {}
        episode = {"terminate_on": list(events), "start": "manual"}
        if self.mode == "by action" and self.seed % 2:  # the end follows the last allowed step
            episode["max_steps"] = self.commands[0]
        if self.start == "topic":
            episode["start_topic"] = "start"
        if self.end == "flag":
            episode["terminated"] = {"topic": "terminated", "delay": 0}
        rewards = {
            "computed": {"expression": "success"} if events else None,
            "sparse": {"topic": "reward", "when_silent": "zero", **delay},
            "held": {"topic": "reward", "when_silent": "hold", **delay},
        }
        if self.bumper:
            events["bump"] = {"topic": "bump", **({} if self.bumper == "stream" else delay)}
        sensors = {"x": "x", **({"lidar": "lidar"} if self.lidar else {})}
        if self.end == "computed":
            sensors["done"] = {"topic": "done", "max_age": 60}
        return {
            "step": step,
            "observation": sensors,
            "action": ["cmd", *[{"topic": "grip", "when_silent": "hold"}] * self.gripper],
            "events": events,
            "reward": rewards.get(self.reward, "reward"),
            "episode": episode,
        }

    @cached_property
    def sent(self):
        chance, sent, unique = random.Random(self.seed), [], count(1)

        def send(at, topic, value, **more):
            sent.append(Sent(EPOCH + round(at * MS) + next(unique), topic, value, **more))

        def timer(hz, first, last, jitter=self.jitter):
            ticks = range(int((last - first) * hz / 1000))
            return [first + n * 1000 / hz + chance.uniform(-jitter, jitter) for n in ticks]

        time = 450 + chance.uniform(8, 85)
        level = {"on change": "success", "computed": "done"}.get(self.end)
        if level:
            send(1, level, False)
        for take, length in enumerate(self.commands, 1):
            send(time - 160, *(("start", True) if self.start == "topic" else ("/start", "")))
            commands = timer(10, time, time + 100 * length + 1)
            for k, at in enumerate(commands):
                if not (self.pause and take == 1 and 3 <= k < 6):
                    send(at, "cmd", 1000 * take + k)
                if self.gripper and k % 4 == 0 and (take == 1 or not self.forgets_the_gripper):
                    send(at - 0.5, "grip", 1000 * take + k)
            if self.reward == "held":
                send(commands[take - 1 : take + 1][-1] + 10, "reward", take)
            over = commands[-1] + self.lag
            time += 100 * (length + 7 + round(self.lag / 100))
            if (self.mishap, take) == ("no end", 1):
                if self.seed % 2:
                    send(commands[-1] + 15, "/end", "")
                continue
            if self.reward == "sparse":
                send(over - 0.01, "reward", 1)
            send(over, *ENDS[self.end])
            if self.end != "computed" and self.seed % 5 == 0:  # a script tidies up at once
                send(over + 1, "/end", "")
            for k in range(3 if self.homing else 0):
                send(over + self.homing + 100 * k, "cmd", -1)
            if level:
                send(over + 250, level, False)
        for topic, hz in (("x", self.hz), ("lidar", self.lidar)):
            for at in timer(hz, chance.uniform(2, 1000 / hz), time) if hz else ():
                if not (self.mishap == "outage" and topic == "x" and 700 < at < 1400):
                    send(at, topic, round(at, 3))
        for n, at in enumerate(timer(10, 100 + self.timer, time) if self.timer is not None else ()):
            send(at, "reward", n + 1)
        for at, *rest in self._bumps(timer, time):
            send(at, *rest[:2], **({"sender": b"second"} if rest[0] != "bump" else {}))
        return sorted(sent)

    def _bumps(self, timer, end):
        press, release = self.press
        if self.bumper in ("on change", "first press", "restarts"):
            yield from [(2, "bump", False)] * (self.bumper != "first press")
            yield press, "bump", True
            yield (
                (release, "/restarted", "bump")
                if self.bumper == "restarts"
                else (release, "bump", False)
            )
        elif self.bumper == "stream":
            yield from ((n, "bump", n == press) for n in range(1, int(end)))
        elif self.bumper:
            for at in timer((6, 10, 50)[self.seed % 3], 3, 1900 if self.bumper == "dies" else end):
                if press <= at < release or self.bumper != "in contact":
                    yield at, "bump", press <= at < release

    @property
    def press(self):
        return 600 + self.seed % 97, 1200 + self.seed % 89

    def messages(self):
        return self.sent

    def _on(self, topic):
        return [each for each in self.sent if each.topic == topic]

    def check(self, recording):
        rows, commands = recording.rows, self._on("cmd")
        sensors = [self._on(topic) for topic in ("x", "lidar")[: 1 + bool(self.lidar)]]
        times = [[each.time for each in sensor] for sensor in sensors]
        published = {each.value: each.time for each in commands}
        ends = [1000 * take + length - 1 for take, length in enumerate(self.commands, 1)]
        ends = ends[self.mishap == "no end" :]
        for row, take in zip(rows, recording.takes, strict=True):
            assert row.action > 0, "homing"
            assert take == row.action // 1000, "the take"
            for sensor, at, seen in zip(sensors, times, (row.state, *row.others), strict=False):
                assert seen == sensor[bisect_right(at, row.start) - 1].value, "the observation"
            assert ms(row.start) - row.state < 260, "a stale observation"
            assert ms(row.end) - ms(row.start) < 510, "it spans an outage"
            assert row.state <= row.next_state <= ms(row.end) + 1, "the next observation"
            seen_at = row.state - 0.001  # values are rounded
            assert seen_at < ms(published[row.action]) <= ms(row.end), "the action"
            # Unless steps are by action, the last command may fall in no step, and is then counted.
            unused = recording.tally.unused_commands and self.mode != "by action"
            last = row.action in ends or (unused and row.action + 1 in ends)
            assert last or not row.terminated, "the end"
            assert ("success" in row.events) == (row.terminated and self.by_event)
            if self.gripper:
                assert row.others[-1] // 1000 == take, "a command outlasts its take"
                assert row.others[-1] in (row.action // 4 * 4, (row.action + 1) // 4 * 4), (
                    "the gripper"
                )
            self._check_reward(row)
            if self.bumper and not row.terminated:
                self._check_bumper(row)
        self._check_counts(recording, published, ends)

    def _check_reward(self, row):
        if self.reward == "held":
            assert row.reward == row.action // 1000, "a reward outlasts its take"
        elif self.timer is None:
            has_reward = self.by_event or self.reward == "sparse"
            assert row.reward == (row.terminated if has_reward else None), "the reward"
        elif not row.terminated:
            at = {each.value: each.time for each in self._on("reward")}.get(row.reward, 0)
            slack = 2 * self.jitter * MS
            assert row.start - slack < at <= row.end + slack, "the timer's reward"

    def _check_bumper(self, row):
        said = self._on("bump")
        late = MS * (self.bumper == "stream")  # by its own interval
        within = [each.value for each in said if row.start + late < each.time <= row.end + late]
        before = [each.value for each in said if each.time <= row.start]
        if self.bumper == "dies":
            assert row.start < said[-1].time, "silence is stored as no contact"
        if self.bumper == "in contact":
            level = bool(before) and row.end < said[-1].time
        else:
            level = before[-1:] == [True] and (
                self.bumper != "restarts" or ms(row.end) <= self.press[1]
            )
        assert ("bump" in row.events) == (any(within) if within else level), "the bumper"

    def _check_counts(self, recording, published, ends):
        rows, tally = recording.rows, recording.tally
        stored = [row.action for row in rows]
        terminal = [row.action for row in rows if row.terminated]
        assert len(terminal) + recording.lost_ends == len(ends), "an end is lost silently"
        for reply in recording.replies:
            assert reply.done(), "a call is not answered"
        assert self.bumper == "dies" or "silent flag" not in tally.dropped, "a live flag is doubted"
        missing = len(published.keys() - {-1, *stored})
        cut_short = 2 * (self.mishap == "no end")  # a step that a call cuts is no drop
        assert missing - cut_short <= recording.dropped + tally.unused_commands, (
            "commands are not counted"
        )
        if (
            self.bumper == "dies"
            or self.forgets_the_gripper
            or self.mishap
            or self.reward == "held"
        ):
            return
        if self.timer is None:
            assert len(terminal) == len(ends), "an end is lost"
        if self.mode == "by action":
            assert stored == sorted(published.keys() - {-1}), "one step a command"
        assert recording.dropped <= 4 * self.pause + 2 * (self.timer is not None) * len(
            ends
        ) + 4 * bool(self.jitter), "needless drops"
        if self.mode == "trigger" and not self.jitter and not self.pause:
            assert len(set(stored)) >= len(published) - 1 - len(ends), "the policy's pace"
            assert all(
                ms(published[r.action] - r.start + EPOCH) <= 1000 / self.hz + 1
                for r in rows
                if r.action // 1000 == 1 and r.action % 1000 > 3
            ), "a stale observation"
        assert recording.dropped >= 1 or not self.pause, "a pause is not counted"
