"""Give each topic a role in the draft, or a reason for having none."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from replay_buffer_ros.bags.drafting.entries import IMAGES, SENSOR_FIELDS, TWISTS, read_samples
from replay_buffer_ros.bags.drafting.survey import COMMAND_NAMES, TopicSurvey
from replay_buffer_ros.errors import UnusableError

_EVENT_NAMES = re.compile(r"bump|collision|contact|cliff|crash|e_?stop")
_PLUMBING = re.compile(
    r"/(rosout|rosout_agg|clock|parameter_events|diagnostics\w*|camera_info)$|^/events/|/_action/"
)
_ORDERS = re.compile(r"cmd|command|action|set_?point|joint_trajectory")
_REPORTS = re.compile(r"odom|states?$|feedback|/out/")
_SET_POINTS = "JointTrajectoryControllerState"


@dataclass
class Roles:
    action: list[TopicSurvey] = field(default_factory=list)
    observed: list[TopicSurvey] = field(default_factory=list)
    events: list[TopicSurvey] = field(default_factory=list)
    rewards: list[TopicSurvey] = field(default_factory=list)
    offered: list[TopicSurvey] = field(default_factory=list)  # which could be observed too
    left_out: dict[str, str] = field(default_factory=dict)  # why, by topic


def assign_roles(topics: Sequence[TopicSurvey]) -> Roles:
    roles, numeric, values = Roles(), [], {}
    for topic in topics:
        if reason := _never(topic):
            roles.left_out[topic.name] = reason
        elif _EVENT_NAMES.search(topic.name.lower()) and topic.kind not in SENSOR_FIELDS:
            roles.events.append(topic)
        elif topic.name.endswith("reward") and not roles.rewards:
            roles.rewards.append(topic)
        else:
            try:
                values[topic.name] = read_samples(topic)
                numeric.append(topic)
            except UnusableError as error:
                roles.left_out[topic.name] = str(error)
    _choose_action(numeric, roles)
    rest = [t for t in numeric if t not in roles.action and t.name not in roles.left_out]
    for topic in list(rest):
        if len(rest) > 1 and _repeats(topic, values[topic.name], roles.action):
            roles.left_out[topic.name] = "it repeats the action, which a policy must not be shown"
            rest.remove(topic)
    _choose_observations(rest, roles)
    return roles


def _never(topic: TopicSurvey) -> str | None:
    if not topic.samples:
        return topic.problem or "it has no messages"
    if topic.kind == "TFMessage":
        links = [link for each in topic.contents for link in each.transforms]
        frames = sorted(
            {name.lstrip("/") for t in links for name in (t.header.frame_id, t.child_frame_id)}
        )
        return (
            f"to observe a pose, write {{tf: [PARENT, CHILD]}} with two of {', '.join(frames):.300}"
        )
    if topic.name in ("/terminated", "/truncated"):
        return "it needs no line: it ends episodes by default"
    if topic.kind == "String" and not _PLUMBING.search(topic.name):
        return f"it is text; if it names the task, write labels: {{task: {topic.name}}}"
    return "it is about ROS, not the robot" if _PLUMBING.search(topic.name) else None


def _choose_action(topics: Sequence[TopicSurvey], roles: Roles) -> None:
    def rank(topic: TopicSurvey) -> int:
        name = topic.name.lower()
        return (
            0
            if "joy" in name or topic.kind == "Joy"
            else 1 + bool(_ORDERS.search(name) or topic.kind == _SET_POINTS)
        )

    candidates = [
        topic
        for topic in topics
        if topic.kind == _SET_POINTS
        or (
            topic.may_command
            and (topic.kind not in SENSOR_FIELDS or _ORDERS.search(topic.name))
            and topic.kind not in (*IMAGES, "Bool", "PointCloud2")
            and not _REPORTS.search(topic.name)
        )
    ]
    best = max(map(rank, candidates), default=0)
    chosen = [topic for topic in candidates if rank(topic) == best]
    for topic in sorted(
        chosen, key=lambda t: (t.kind != _SET_POINTS, not t.name.endswith("/cmd_vel"), -t.count)
    ):
        if twin := next((each for each in roles.action if _commands_the_same(each, topic)), None):
            roles.left_out[topic.name] = f"it seems to command the same as {twin.name}"
        else:
            roles.action.append(topic)
    roles.action.sort(key=lambda topic: topic.name)
    for topic in (each for each in candidates if each not in chosen and not _is_velocity(each)):
        roles.left_out[topic.name] = (
            "it may be a command, but others look more like the robot's own"
        )


def _is_velocity(topic: TopicSurvey) -> bool:
    """Whether it is a measured one, as far as its name tells."""
    return topic.kind in TWISTS and not COMMAND_NAMES.search(topic.name.lower())


def _commands_the_same(taken: TopicSurvey, other: TopicSurvey) -> bool:
    """A base's velocity passes through several topics, and a controller reports its set point."""
    if taken.kind in TWISTS and other.kind in TWISTS:
        mine, theirs = (each.name.rpartition("/")[0] for each in (taken, other))
        return "cmd_vel" in taken.name and (theirs + "/").startswith(mine + "/")
    if taken.kind == other.kind == "Joy":
        return True
    return bool(other.joints) and other.joints.keys() <= taken.joints.keys()


def _repeats(topic: TopicSurvey, values: dict[int, Any], action: Sequence[TopicSurvey]) -> bool:
    """A leader arm has the numbers of the command that follows. A follower has the one before."""
    if re.search(r"\b(leader|master)(\b|_)", topic.name):
        return bool(action)
    if len({each.tobytes() for each in values.values()}) < 3 or topic.kind in IMAGES:
        return False
    for command in action:
        matches = 0
        for number, value in values.items():
            following = command.commands.get(bisect_left(command.times, topic.times[number]))
            if following is not None and value.size <= following.size:
                matches += bool(
                    np.isclose(value.reshape(-1, 1), following, 1e-6, 1e-9).any(1).all()
                )
        if matches > 0.8 * len(values):
            return True
    return False


def _choose_observations(topics: Sequence[TopicSurvey], roles: Roles) -> None:
    """A patchy topic costs each step that it misses."""
    steady = [t for t in topics if t.coverage > 0.8 and t.interval < 1] or list(topics)
    raw_images = {t.name for t in steady if t.kind == "Image"}
    twins = [t for t in steady if t.kind in IMAGES and t.name.rpartition("/")[0] in raw_images]
    known = [t for t in steady if (t.kind in SENSOR_FIELDS or _is_velocity(t)) and t not in twins]
    roles.observed = known or [t for t in steady if not COMMAND_NAMES.search(t.name)] or steady
    roles.offered = [topic for topic in topics if topic not in roles.observed]
    for topic in roles.offered:
        roles.left_out[topic.name] = (
            "it is too slow or patchy, and would cost steps"
            if topic not in steady
            else "it is a copy of a raw image"
            if topic in twins
            else "it may not be a sensor; it is offered above"
        )
