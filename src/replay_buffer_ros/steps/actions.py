"""The command that was executed in a step."""

import numpy as np

from replay_buffer_ros.config.signals import Command
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.items import LAST, nanoseconds
from replay_buffer_ros.steps.observe import OLDER_MESSAGES, Moment, extract
from replay_buffer_ros.steps.series import Values
from replay_buffer_ros.steps.timeline import Boundary, Timeline
from replay_buffer_ros.store import Array

NO_ACTION = "no action"


def answer(line: Timeline, part: Values[Command], start: Moment, end: Moment) -> tuple[Key, Array]:
    """The command in force if it followed the observation, else the first within the step."""
    seen, begin, close = _window(line, start, end.at)
    opening, spec, until = line.opening(begin), part.spec, end.at.time
    if spec.next:
        return begin, _next_observation(part, start, end)
    if line.stands_at and (standing := part.newest(line.stands_at, OLDER_MESSAGES)):
        return standing[0].key, extract(line, part, standing[0], standing[1:], until)
    past = part.between(opening, begin)[: -OLDER_MESSAGES - 1 : -1]
    within = part.between(begin, close)
    if line.config.step.by == "env":  # what a mux passes on first may still be the last action
        within.reverse()
    if begin == opening and _answers_the_final_state(line, part, begin, within):
        del within[0]
    held = past if spec.when_silent == "hold" else []
    # On a coarse clock, a command with the observation's own stamp is taken to follow it.
    is_tied = past and begin[1] == LAST and past[0].time == seen[0] and not within
    if is_tied or (past and past[0].key > seen):
        answers = [each for each in past[1:] if each.time >= seen[0]]
        return past[0].key, extract(line, part, past[0], answers + within + held, until)
    if within:
        return within[0].key, extract(line, part, within[0], within[1:] + held, until)
    stands = held and (spec.timeout is None or begin[0] - held[0].time <= nanoseconds(spec.timeout))
    if stands or (past and part.extract.runs_at(past[0], begin[0])):
        return begin, extract(line, part, past[0], held[1:], until)
    if spec.initial and not held:
        return begin, part.extract.accept(np.array(spec.initial))
    if spec.when_silent == "zero" or held:
        if part.extract.dtype is None and past:
            extract(line, part, past[0], past[1:])
        if part.extract.shape is not None:
            part.extract.dtype = part.extract.dtype or np.dtype(float)
            return begin, np.zeros(part.extract.shape, part.extract.dtype)
    raise UnusableError(f"{part.label}: nothing on {part.topic} in this step", NO_ACTION)


def _next_observation(part: Values[Command], start: Moment, end: Moment) -> Array:
    before, after = (each.observation.get(part.spec.next or "") for each in (start, end))
    if before is None or after is None:
        raise UnusableError(f"{part.label}: {part.spec.next} was not observed", "no observation")
    before, after = np.asarray(before), np.asarray(after)
    signed = np.result_type(after, np.float32)
    return part.extract.accept(
        np.subtract(after, before, dtype=signed) if part.spec.delta else after
    )


def _window(line: Timeline, start: Moment, end: Boundary) -> tuple[Key, Key, Key]:
    """The newest thing that the policy had seen, and where the step's commands begin and end."""
    at = start.at
    if line.config.trigger:
        return at.key, at.key, end.key
    if line.config.step.by == "env":  # an end may have cut the step before its command
        return at.key, at.key, max(end.key, (line.proposal or line.action)[-1].keys[-1])
    if not line.config.step.by:  # a command at the very time of a tick belongs to the next step
        return max((each.key for each in start.messages), default=at.key), at.key, (end.time, -1)
    if at.cause is None:
        return at.key, at.key, at.key
    reach = line.reach(line.commands, at.cause.key)  # the parts of a command come in a burst
    close = (max(end.cause.time - reach if end.cause else end.time, at.cause.time + reach), -1)
    line.need(close)
    return (at.cause.time - reach - 1, LAST), at.cause.key, close


def _answers_the_final_state(
    line: Timeline, part: Values[Command], reset: Key, within: list[Message]
) -> bool:
    """A policy that answers every state may get to the final one only after a quick reset."""
    final, following = line.floor(reset), line.states.after(reset)
    unanswered = reset[0] - final[0] < line.period // 2 and not part.between(final, reset)
    return unanswered and following is not None and sum(m.key < following.key for m in within) == 2
