"""Draft a topic's `delay` and `hold` from a whole bag."""

import math
from bisect import bisect_right

from replay_buffer_ros.bags.drafting.survey import TopicSurvey
from replay_buffer_ros.config.models import Stepping
from replay_buffer_ros.steps.items import nanoseconds
from replay_buffer_ros.steps.lags import delay_for, is_habit, is_stray, lags_of, usual_gap


def drafted_delay(trigger: TopicSurvey, topic: TopicSurvey, is_event: bool) -> float | None:
    """None if it comes in bursts with the states, or is an event at any time."""
    states, interval = trigger.times, usual_gap(trigger.times)
    times = [time for time in topic.times if states[0] <= time < states[-1]]
    burst, strays = nanoseconds(Stepping().burst), 0
    for time in times:
        index = bisect_right(states, time)
        strays += is_stray(time - states[index - 1], states[index] - time, burst, interval)
    if not is_habit(strays, len(times)):
        return None
    lags = lags_of(states, times)
    if is_event and (len(lags) < len(states) // 2 or max(lags) - min(lags) > interval):
        return None
    return delay_for(lags, interval) if lags else 0


def drafted_hold(topic: TopicSurvey) -> float | None:
    """Only where the default would misread the topic."""
    if topic.first_flags[:2] == [True, False] and topic.first_flags[2:3] != [False]:
        return math.inf  # on change, with nothing at its start
    is_rare = topic.interval > 2
    return 0 if is_rare and topic.first_flags[:3] == [False, True, True] else None
