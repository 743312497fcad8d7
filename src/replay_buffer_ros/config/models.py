"""The config that recording and import share. docs/config.md describes every key."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from replay_buffer_ros.checks import check_choice
from replay_buffer_ros.config.expression import Expression
from replay_buffer_ros.config.section import (
    ConfigKeyError,
    Count,
    Fields,
    FilePath,
    Function,
    Name,
    Names,
    Number,
    Seconds,
    Section,
    ShortSeconds,
    Topic,
    WhenSilent,
    Whole,
    absolute,
    check_at,
    listed,
)
from replay_buffer_ros.config.signals import Command, Reading
from replay_buffer_ros.store import MAX_EVENT_CLASSES, MAX_FIELDS, Protection, Settings, plain_json

SIGNALS_VERSION = 2  # raised whenever the same message comes to be stored as other numbers


def _source_text(source: "Event | Reward", computation: str | None) -> str:
    parts = (source.topic and absolute(source.topic), *source.fields, computation, source.function)
    return " ".join(" ".join(part for part in parts if part).split())


class Flag(Section):
    """Set while any of a topic's fields is non-zero."""

    topic: Topic
    fields: Fields = []
    hold: Seconds | None = None
    delay: ShortSeconds | None = None


class Event(Section):
    topic: Topic | None = None
    fields: Fields = []
    hold: Seconds | None = None
    delay: ShortSeconds | None = None
    when: str | None = None
    function: Function | None = None
    by: Literal["operator"] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        self._one_of("topic", "when", "function", "by")
        if self.topic is None:
            self.refuse("fields", "hold", "delay", because="this event has no topic")
        return self


class Reward(Section):
    topic: Topic | None = None
    fields: Fields = []
    when_silent: WhenSilent = "drop"
    delay: ShortSeconds | None = None
    expression: str | None = None
    function: Function | None = None
    version: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        self._one_of("topic", "expression", "function")
        if self.topic is None:
            self.refuse("fields", "when_silent", "delay", because="this reward is computed")
        return self


class Stepping(Section):
    rate: Annotated[Number, Field(ge=0.01, le=10_000)] | None = 10
    trigger: str | None = None
    by: Literal["action", "env"] | None = None
    clock: Literal["source", "header", "sim"] = "source"
    lateness: ShortSeconds = 0.25
    burst: ShortSeconds = 0.02
    outcome: Literal["auto", "before_state", "after_state"] = "auto"

    @property
    def period_ns(self) -> int | None:
        return None if self.rate is None else round(1e9 / self.rate)


class Episode(Section):
    terminated: Flag | None = Flag(topic="terminated")
    truncated: Flag | None = Flag(topic="truncated")
    terminate_on: Names = []
    truncate_on: Names = []
    max_steps: Count | None = None
    start: Literal["auto", "manual"] = "auto"
    start_topic: Flag | None = None
    reset_service: Topic | None = None

    @model_validator(mode="after")
    def _flags_are_instants(self) -> Self:
        for name in ("terminated", "truncated", "start_topic"):
            if flag := getattr(self, name):
                flag.refuse("hold", because=f"{name} is an instant, not a level", under=(name,))
        if self.start_topic:
            self.start_topic.refuse("delay", because="it is no outcome", under=("start_topic",))
        return self


class Intervention(Section):
    control: Flag
    proposal: Annotated[list[Command], BeforeValidator(listed)] | None = None


class Buffer(Section):
    path: FilePath | None = None
    capacity: Count | None = None
    retention: Literal["fifo", "reservoir"] | None = None
    seed: Whole | None = None
    max_bytes: Count | None = None
    min_free_bytes: Whole | None = None


_DEFAULT_TOPICS = {
    "observation": {"state": "state"},
    "action": "action",
    "reward": "reward",
    "events": {"collision": "collision"},
}


class Config(Section):
    buffer: Buffer = Buffer()
    step: Stepping = Stepping()
    observation: Annotated[
        dict[Name, Annotated[list[Reading], BeforeValidator(listed), Field(min_length=1)]],
        Field(min_length=1, max_length=MAX_FIELDS),
    ]
    action: Annotated[list[Command], BeforeValidator(listed), Field(min_length=1)]
    reward: Reward | None = None
    events: Annotated[dict[Name, Event], Field(max_length=MAX_EVENT_CLASSES - 2)] = {}
    episode: Episode = Episode()
    intervention: Intervention | None = None
    rare: dict[str, Any] | bool | None = None
    labels: dict[Name, Topic] = {}
    provenance: dict[str, Any] = {}
    meaning: str | None = None
    serve: dict[Name, FilePath] = {}
    msg_paths: Annotated[list[FilePath], BeforeValidator(listed)] = []

    @model_validator(mode="before")
    @classmethod
    def _default_topics(cls, given: object) -> object:
        if not isinstance(given := given or {}, Mapping):
            return given
        given = {
            key: value
            for key, value in given.items()
            if value is not None or key in ("reward", "observation")
        }
        if "observation" not in given and isinstance(step := given.get("step", {}), Mapping):
            trigger = None if step.get("by") else "state"
            return {**_DEFAULT_TOPICS, **given, "step": {"trigger": trigger, **step}}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_at(("rare",), Protection.parse, self.rare)
        check_at(("buffer",), lambda: Settings.parse(**self.settings))
        check_at(("provenance",), plain_json, "provenance", self.provenance)
        self._check_action_keys()
        self._check_env_keys()
        for name, parts in self.observation.items():
            for part in parts if len(parts) > 1 else ():
                part.refuse("store", because="the parts are joined", under=("observation", name))
        if self.step.by:
            self.step.refuse("trigger", because="commands make the steps", under=("step",))
        elif (trigger := self.step.trigger) is not None:
            check_at(("step", "trigger"), check_choice, "observation", trigger, self.observation)
        elif self.step.rate is None and len(self.observation) > 1:
            raise ConfigKeyError(("step", "rate"), "with no rate, trigger must name an observation")
        if self.step.outcome != "auto" and self.trigger is None:
            raise ConfigKeyError(("step", "outcome"), "outcome needs a trigger to be relative to")
        for key in ("terminate_on", "truncate_on"):
            for name in getattr(self.episode, key):
                check_at(("episode", key), check_choice, "event", name, self.event_names)
        for name in Protection.parse(self.rare).events or ():
            check_at(("rare", "events"), check_choice, "event", name, self.event_names)
        whole = self.rare.get("whole") if isinstance(self.rare, dict) else None
        for name in Protection.parse(self.rare).whole if whole else ():
            check_at(("rare", "whole"), check_choice, "event", name, self.event_names)
        known = [name for name in self.event_names if name not in self.computed_events]
        for name, event in self.computed_events.items():
            if event.when is not None:
                check_at(("events", name, "when"), Expression, event.when, self.observation, known)
            known.append(name)
        if self.reward and (text := self.reward.expression) is not None:
            check_at(("reward", "expression"), Expression, text, self.observation, known)
        return self

    def _check_action_keys(self) -> None:
        for part in (each for each in self.action if each.next):
            check_at(("action", "next"), check_choice, "observation", part.next, self.observation)
        if self.action[0].next and self.step.by:
            raise ConfigKeyError(
                ("step", "by"), "steps by action need commands, on its first topic"
            )
        if not (self.step.rate or self.step.outcome != "auto" or any(p.topic for p in self.action)):
            raise ConfigKeyError(
                ("step", "rate"), "with no rate and no commands, give step.outcome"
            )
        leading = self.action[:1] if self.step.by == "action" else []
        for part in leading:
            part.refuse("when_silent", because="each step has this command", under=("action",))
        reason = "it is for the action's first topic, with step.by: action"
        for part in self.action[len(leading) :]:
            part.refuse("delay", because=reason, under=("action",))
        for part in (self.intervention and self.intervention.proposal) or ():
            part.refuse("delay", because=reason, under=("intervention", "proposal"))
            part.refuse(
                "next", because="a proposal is a command", under=("intervention", "proposal")
            )

    def _check_env_keys(self) -> None:
        if self.step.by != "env":
            reason = "it is for RobotEnv, with `step: {by: env}`"
            self.episode.refuse("reset_service", because=reason, under=("episode",))
            for part in (*self.action, *self.commands):
                part.refuse("type", because=reason, under=("action",))
            return
        if self.step.rate is None or self.step.clock == "header":
            raise ConfigKeyError(
                ("step",), "RobotEnv needs a rate, and the source or the sim clock"
            )
        if self.intervention and not self.intervention.proposal:
            raise ConfigKeyError(("intervention",), "RobotEnv needs `proposal`, to send actions to")
        for part in self.action:
            part.refuse("next", because="RobotEnv's action is the policy's", under=("action",))
        if len({absolute(part.topic) for part in self.commands}) < len(self.commands):
            raise ConfigKeyError(("action",), "RobotEnv needs a topic for each part of the action")
        for key, outcome in self.outcomes().items():
            if (outcome.delay or 0) >= 1 / self.step.rate:
                place = (*self.place_of(key), "delay")
                raise ConfigKeyError(
                    place, "`step` waits for this delay, so it must be under a period"
                )

    @property
    def commands(self) -> list[Command]:
        """Where a policy sends its action."""
        return (self.intervention and self.intervention.proposal) or self.action

    def stepping(self) -> dict[str, Any]:
        """All that decides what a step holds, as JSON."""
        others = {"buffer", "rare", "provenance", "meaning", "serve", "msg_paths"}
        return dict(json.loads(json.dumps(self.model_dump(exclude=others))))

    @property
    def trigger(self) -> str | None:
        """The observation whose messages make the steps; None for a grid, or steps by action."""
        step = self.step
        return step.trigger or (None if step.rate or step.by else next(iter(self.observation)))

    def outcomes(self) -> dict[str, Reward | Event | Flag]:
        """The topics that report on a step, as reward, terminated, truncated or events.<name>."""
        found = {
            "reward": self.reward,
            "terminated": self.episode.terminated,
            "truncated": self.episode.truncated,
            **{f"events.{name}": event for name, event in self.events.items()},
        }
        if self.intervention:
            found["events.intervention"] = self.intervention.control
        return {key: each for key, each in found.items() if each and each.topic}

    def place_of(self, outcome: str) -> list[str]:
        """The keys under which one of `outcomes` stands in the file."""
        if self.intervention and outcome == "events.intervention":
            return ["intervention", "control"]
        return (
            outcome.split(".", 1)
            if outcome.startswith(("events.", "reward"))
            else ["episode", outcome]
        )

    def delay_of(self, outcome: Reward | Event | Flag) -> float | None:
        """In seconds. Infinity is until the next state, and None leaves it to the rules."""
        by_order = {"auto": None, "before_state": 0, "after_state": math.inf}[self.step.outcome]
        return by_order if outcome.delay is None else outcome.delay

    def hold_of(self, flag: Reward | Event | Flag) -> float | None:
        """Who is in control lasts until it changes, unless the config says otherwise."""
        is_control = self.intervention and flag is self.intervention.control
        hold: float | None = getattr(flag, "hold", None)
        return math.inf if hold is None and is_control else hold

    def pairing(self) -> str:
        """How messages were placed in steps, with the defaults filled in."""
        step = self.step
        if self.trigger is None:
            by_action = f"by action, delay {self.action[0].delay or 0:g}"
            parts = [{None: "grid", "action": by_action, "env": "by env"}[step.by]]
        else:
            parts = [f"{'trigger' if step.rate else 'lockstep on'} {self.trigger}"]
        default = "0" if self.trigger is None else f"{step.burst:g} (burst)"
        default = "to the next action" if self.trigger and not step.rate else default
        for key, outcome in self.outcomes().items():
            delay, hold = self.delay_of(outcome), self.hold_of(outcome)
            text = (
                default
                if delay is None
                else "to the next state"
                if delay == math.inf
                else f"{delay:g}"
            )
            parts.append(f"{key} delay {text}" + ("" if hold is None else f", hold {hold:g}"))
        return "; ".join(parts)

    @property
    def event_names(self) -> list[str]:
        return list(dict.fromkeys([*self.events, *(["intervention"] if self.intervention else [])]))

    @property
    def computed_events(self) -> dict[str, Event]:
        return {name: event for name, event in self.events.items() if event.when or event.function}

    @property
    def settings(self) -> dict[str, Any]:
        """The buffer settings that the config gives. The others keep their stored values."""
        given = self.buffer.model_dump(exclude={"path"}, exclude_none=True)
        return given | ({} if self.rare is None else {"rare": self.rare})

    def required_topics(self) -> Iterator[tuple[str, str]]:
        """Yield what each topic is for, and its name. Episode flags and labels are optional."""
        for name, parts in self.observation.items():
            yield from ((f"observation {name!r}", part.topic) for part in parts if not part.tf)
        yield from (("action", part.topic) for part in self.action if part.needs_messages)
        if self.reward and self.reward.topic:
            yield "reward", self.reward.topic

    def run_provenance(self) -> dict[str, Any]:
        """The user's provenance, and the definitions that may change between runs."""
        events = {
            name: _source_text(event, event.when or event.by) for name, event in self.events.items()
        }
        described = {"event_definitions": "; ".join(f"{n} = {text}" for n, text in events.items())}
        described |= {"pairing": self.pairing(), "signals_version": str(SIGNALS_VERSION)}
        if reward := self.reward:
            # A reward changes with the events that it reads, and with those that they read.
            definition = _source_text(reward, reward.expression)
            for name in [
                *reversed(self.computed_events),
                *sorted(events.keys() - self.computed_events),
            ]:
                if reward.function or name in re.findall(r"\w+", definition):
                    definition += f"; {name} = {events[name]}"
            described |= {"reward_definition": definition, "reward_version": reward.version or ""}
        return {key: value for key, value in described.items() if value} | self.provenance

    def definitions(self) -> dict[str, Any]:
        """What stored values mean. A buffer takes new steps only with the same definitions."""
        return {
            "observation": {
                name: [part.meaning() for part in parts] for name, parts in self.observation.items()
            },
            "action": [part.meaning() for part in self.action],
            "rate": self.step.rate,
            "meaning": self.meaning,
        }
