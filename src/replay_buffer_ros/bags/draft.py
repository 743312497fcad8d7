"""Guess a config from a bag's topics. The user has the last word, so guesses are commented."""

import re
from collections.abc import Sequence
from typing import Any

from replay_buffer_ros.bags.survey import TopicSurvey, flag_fields
from replay_buffer_ros.bags.timing import drafted_delay, drafted_hold
from replay_buffer_ros.config.flow import flow
from replay_buffer_ros.signals.fields import numbers

_RATE = 10
_TWIST = ["linear.x", "linear.y", "linear.z", "angular.x", "angular.y", "angular.z"]
_IMAGES = ("Image", "CompressedImage")
_OBSERVATION_FIELDS: dict[str, list[str]] = {
    "Odometry": ["pose.pose.position", "pose.pose.orientation", "twist.twist"],
    "Imu": ["orientation", "angular_velocity", "linear_acceleration"],
    "NavSatFix": ["latitude", "longitude", "altitude"],
    "Range": ["range"],
    "JointState": ["position"],
    **{
        kind: []
        for kind in (
            "LaserScan", "Pose", "PoseStamped", "PoseWithCovarianceStamped", "Pose2D", "Point",
            "PointStamped", "Vector3", "Vector3Stamped", "Wrench", "WrenchStamped", *_IMAGES,
        )
    },
}  # fmt: skip
_COMMAND_NAMES = re.compile(
    r"cmd|command|action|setpoint|teleop|drive|control(?!ler)|joy|servo|pwm"
)
_COMMAND_TYPES = ("Twist", "TwistStamped", "JointTrajectory", "AckermannDriveStamped", "Joy")
_EVENT_NAMES = re.compile(r"bump|collision|contact|cliff|crash|e_?stop")
_NEVER = re.compile(
    r"^/(rosout|tf|clock|parameter_events|diagnostics|events/)|camera_info|/_action/"
)


def draft_config(topics: Sequence[TopicSurvey]) -> tuple[str, list[str]]:
    """Return the YAML text, and what the user must still supply."""
    usable = [t for t in topics if t.samples and not _NEVER.search(t.name)]
    names = {topic.name for topic in usable}
    if {"/state", "/action"} <= names:
        lines = ["# This bag has the default topics: state, action, reward and collision."]
        lines += [] if "/reward" in names else ["reward: null"]
        lines += [] if "/collision" in names else ["events: {}"]
        lines += _default_outcomes({topic.name: topic for topic in usable})
        return "\n".join([*lines, f"step: {{rate: {_RATE}}}  # null: one step per state", ""]), []
    events = [
        t
        for t in usable
        if _EVENT_NAMES.search(t.name.lower()) and _kind(t) not in _OBSERVATION_FIELDS
    ]
    rewards = [t for t in usable if t.name.endswith("reward")][:1]
    rest = [topic for topic in usable if topic not in events + rewards]
    action = _choose_action(rest)
    observed, optional = _choose_observations([topic for topic in rest if topic not in action])
    lines = ["# Drafted from a bag. Check each guess; docs/config.md has every key."]
    lines += [f"step: {{rate: {_RATE}}}"]
    if action and 0.85 < action[0].interval * _RATE < 1.15:
        lines[-1] += "  # the commands come at this rate; `by: action` makes one step for each"
    lines += ["observation:"]
    keys = _keys([*observed, *optional, *events])
    lines += [f"  {keys[t.name]}: {_observation(t)}" for t in observed]
    lines += [f"  # {keys[t.name]}: {_observation(t)}" for t in optional]
    lines += ["action:" if action else "action: {topic: /cmd_vel}  # this bag has no command topic"]
    lines += [f"  - {_action(topic)}" for topic in action]
    if events:
        lines += ["events:", *(f"  {keys[t.name]}: {_event(t)}" for t in events)]
    lines += [f"reward: {{topic: {t.name}}}" for t in rewards] or [
        "# With no reward, the buffer has no reward column. To compute one:",
        f'# reward: {{expression: "next.{keys[observed[0].name] if observed else "state"}[0]"}}',
    ]
    missing = [what for what, found in (("observation", observed), ("action", action)) if not found]
    return "\n".join([*lines, ""]), missing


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


def _kind(topic: TopicSurvey) -> str:
    return topic.type.rpartition("/")[2]


def _is_numeric(topic: TopicSurvey) -> bool:
    if _kind(topic) in _IMAGES:
        return True
    if _kind(topic) in ("PointCloud2", "OccupancyGrid", "Path", "MarkerArray", "Marker"):
        return False
    sizes = [numbers(sample).size for sample in topic.samples]
    steady = _kind(topic) in ("LaserScan", "JointState", "JointTrajectory") or len(set(sizes)) == 1
    return steady and max(sizes) > 0


def _choose_action(topics: Sequence[TopicSurvey]) -> list[TopicSurvey]:
    def score(topic: TopicSurvey) -> tuple[bool, bool, bool, int]:
        name = topic.name.lower()
        return (
            bool(re.search("cmd|command|action", name)),
            name == "/cmd_vel",
            "joy" not in name,
            topic.count,
        )

    candidates = [
        topic
        for topic in topics
        if (_COMMAND_NAMES.search(topic.name.lower()) or _kind(topic) in _COMMAND_TYPES)
        and (_kind(topic) not in _OBSERVATION_FIELDS or re.search("cmd|command", topic.name))
        and _kind(topic) not in (*_IMAGES, "Bool")
        and not re.search("odom|state$|feedback", topic.name)
        and _is_numeric(topic)
    ]
    if not candidates:
        return []
    best = max(candidates, key=score)
    if _kind(best) in ("Float64", "Float32"):  # one topic for each joint
        return [t for t in candidates if t.type == best.type and score(t)[0] == score(best)[0]]
    return [best]


def _choose_observations(
    topics: Sequence[TopicSurvey],
) -> tuple[list[TopicSurvey], list[TopicSurvey]]:
    """Return those to record, and those to offer. A patchy topic costs each step it misses."""
    numeric = [topic for topic in topics if _is_numeric(topic)]
    steady = [t for t in numeric if t.coverage > 0.8 and t.interval < 1] or numeric
    raw_images = {t.name for t in steady if _kind(t) == "Image"}
    known = [
        topic
        for topic in steady
        if _kind(topic) in _OBSERVATION_FIELDS and topic.name.rpartition("/")[0] not in raw_images
    ]
    chosen = known or [t for t in steady if not _COMMAND_NAMES.search(t.name)] or steady
    return chosen, [topic for topic in numeric if topic not in chosen]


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


def _signal(topic: TopicSurvey) -> dict[str, Any]:
    kind, samples = _kind(topic), topic.samples
    values: dict[str, Any] = {"topic": topic.name, "fields": _OBSERVATION_FIELDS.get(kind)}
    if kind == "JointState":
        filled = [
            f
            for f in ("position", "velocity", "effort")
            if all(len(getattr(s, f)) for s in samples)
        ]
        values["fields"] = filled[:1]
    if kind in ("JointState", "JointTrajectory"):
        field = "name" if kind == "JointState" else "joint_names"
        values["joints"] = list(dict.fromkeys(n for s in samples for n in getattr(s, field)))
    return values


def _observation(topic: TopicSurvey) -> str:
    values = _signal(topic)
    if _kind(topic) in _IMAGES:
        values["resize"] = [84, 84]
    # Long enough for this topic's usual hiccups, too short to bridge a dropout.
    age = max(2.5 * topic.interval, min(1.5 * topic.long_interval, 0.5), 2.5 / _RATE)
    return flow(values | {"max_age": round(float(age), 2)})


def _action(topic: TopicSurvey) -> str:
    values = _signal(topic)
    if _kind(topic) in ("Twist", "TwistStamped"):
        planar = not any(numbers(sample)[1:5].any() for sample in topic.samples)
        values["fields"] = [_TWIST[0], _TWIST[-1]] if planar else _TWIST
    # Slower than the steps, or only on a key press: the robot keeps the last command.
    holds = topic.count < 3 or topic.longest_gap > 1 / _RATE or topic.coverage < 0.95
    advice = "  # add `timeout: SECONDS` if the robot stops by itself" if holds else ""
    return flow(values | {"when_silent": "hold" if holds else None}) + advice


def _event(topic: TopicSurvey) -> str:
    return flow(
        {"topic": topic.name, "fields": flag_fields(topic.type), "hold": drafted_hold(topic)}
    )
