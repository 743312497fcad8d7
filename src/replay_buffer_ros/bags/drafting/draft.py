"""Write a config from a bag's topics."""

import re
from collections.abc import Sequence

from replay_buffer_ros.bags.drafting.choice import Roles, assign_roles
from replay_buffer_ros.bags.drafting.entries import RATE, action_of, observation_of
from replay_buffer_ros.bags.drafting.survey import TopicSurvey, flag_fields
from replay_buffer_ros.bags.drafting.timing import drafted_delay, drafted_hold
from replay_buffer_ros.config.flow import flow
from replay_buffer_ros.errors import printable

_DEFAULT_TOPICS = ("/state", "/action", "/reward", "/collision", "/terminated", "/truncated")


def draft_config(topics: Sequence[TopicSurvey]) -> tuple[str, list[str]]:
    """Return the YAML text, and what the user must still supply."""
    usable = {topic.name: topic for topic in topics if topic.samples}
    if {"/state", "/action"} <= usable.keys():
        lines = ["# This bag has the default topics: state, action, reward and collision."]
        lines += [] if "/reward" in usable else ["reward: null"]
        lines += [] if "/collision" in usable else ["events: {}"]
        lines += [*_default_outcomes(usable), f"step: {{rate: {RATE}}}  # null: one step per state"]
        others = [topic.name for topic in topics if topic.name not in _DEFAULT_TOPICS]
        left_out, missing = dict.fromkeys(others, "it is not a default topic"), []
    else:
        roles = assign_roles(topics)
        lines, left_out = _lines(roles), roles.left_out
        missing = [
            what
            for what, found in (("observation", roles.observed), ("action", roles.action))
            if not found
        ]
    lines += ["# Left out:"] * bool(left_out)
    lines += [printable(f"#   {name}: {reason}") for name, reason in sorted(left_out.items())]
    return "\n".join([*lines, ""]), missing


def _lines(roles: Roles) -> list[str]:
    action, observed = roles.action, roles.observed
    lines = ["# Drafted from a bag. Check each guess; docs/config.md has every key."]
    lines += [f"step: {{rate: {RATE}}}"]
    if action and 0.85 < action[0].interval * RATE < 1.15:
        lines[-1] += "  # the commands come at this rate; `by: action` makes one step for each"
    keys = _keys([*observed, *roles.offered, *roles.events])
    first = keys[observed[0].name] if observed else "state"
    lines += ["observation:", *(f"  {keys[t.name]}: {flow(observation_of(t))}" for t in observed)]
    lines += [f"  # {keys[t.name]}: {flow(observation_of(t))}" for t in roles.offered]
    if action:
        lines += ["action:", *(f"  - {_action(topic)}" for topic in action)]
    else:
        moved = next((keys[t.name] for t in observed if t.kind == "JointState"), first)
        lines += ["action: {topic: /cmd_vel}  # this bag has no command topic"]
        lines += [
            f"# For a demonstration, the action may be where the robot went: {{next: {moved}}}"
        ]
    if roles.events:
        lines += ["events:", *(f"  {keys[t.name]}: {_event(t)}" for t in roles.events)]
    return lines + (
        [f"reward: {flow({'topic': t.name})}" for t in roles.rewards]
        or [
            "# With no reward, the buffer has no reward column. To compute one:",
            f'# reward: {{expression: "next.{first}[0]"}}',
        ]
    )


def _default_outcomes(topics: dict[str, TopicSurvey]) -> list[str]:
    """Lines for those of the default topics that need a `delay` or `hold`."""
    entries = {}
    for name in ("reward", "collision", "terminated", "truncated"):
        if topic := topics.get(f"/{name}"):
            is_event = name == "collision"
            keys = {
                "delay": drafted_delay(topics["/state"], topic, is_event),
                "hold": drafted_hold(topic) if is_event else None,
            }
            if any(each is not None for each in keys.values()):
                entries[name] = f"{name}: {flow({'topic': name, **keys})}"
    lines = [entries.pop("reward")] if "reward" in entries else []
    lines += [f"events: {{{entries.pop('collision')}}}"] if "collision" in entries else []
    return lines + [f"episode: {{{', '.join(entries.values())}}}"] * bool(entries)


def _keys(topics: Sequence[TopicSurvey]) -> dict[str, str]:
    """The shortest tail of each topic's name that is unique and can stand in an expression."""
    keys: dict[str, str] = {}
    for topic in topics:
        parts = [re.sub(r"\W", "_", part).strip("_") for part in topic.name.split("/")[1:]]
        vague = parts[-1] in ("data", "compressed", "image_raw", "image", "raw", "action", "next")
        tails = [
            "_".join(parts[-size:])[-60:].lstrip("_") for size in range(1 + vague, len(parts) + 2)
        ]
        free = [tail for tail in tails if tail not in keys.values()]
        keys[topic.name] = free[0] if free else f"{tails[-1]}_{len(keys)}"
    return keys


def _action(topic: TopicSurvey) -> str:
    values, remarks = action_of(topic), []
    if values["when_silent"] == "hold":
        remarks.append("`timeout: SECONDS` if the robot stops by itself")
        remarks += ["`initial: [...]` for before its first command"] * bool(topic.coverage < 0.95)
    return flow(values) + f"  # add {', or '.join(remarks)}" * bool(remarks)


def _event(topic: TopicSurvey) -> str:
    return flow(
        {"topic": topic.name, "fields": flag_fields(topic.type), "hold": drafted_hold(topic)}
    )
