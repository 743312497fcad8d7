"""RobotEnv's steps, fed by hand."""

import pytest

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.recording.tally import Tally
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.steps.driven import DrivenSteps

from support.messages import flag, ns, number

CONFIG = {
    "step": {"by": "env"},
    "observation": {"x": {"topic": "x", "shape": 1, "dtype": "float64"}},
    "action": {"topic": "cmd", "bounds": [0, 9]},
    "intervention": {"control": "human", "proposal": "policy"},
}


@pytest.mark.parametrize(
    ("was_helped", "sent", "is_helped"),
    [
        (True, [(50, "cmd"), (60, False)], True),  # the person lets go after the last command
        (True, [(10, True), (40, False), (60, "cmd")], False),
        (True, [(60, "cmd"), (60.2, False)], False),  # the mux reports just after each command
        (False, [(60, "cmd"), (60.2, True)], True),
        (False, [(10, "cmd"), (90, True)], False),  # and the person has yet to command
        (False, [(10, "cmd"), (40, True), (50, "cmd")], True),
    ],
)
def test_a_step_is_an_intervention_if_its_action_was_the_persons(was_helped, sent, is_helped):
    steps = DrivenSteps(Config.model_validate(CONFIG), Tally(print))

    def feed(ms, topic, content):
        steps.feed(Message(topic, ns(100 + ms / 1000), content))

    feed(-5, "human", flag(was_helped))
    feed(0, "x", number(0))
    steps.begin()
    steps.command([number(1)])
    for ms, what in sent:
        feed(ms, *(("cmd", number(2)) if what == "cmd" else ("human", flag(what))))
    feed(100, "x", number(1))
    step = steps.finish(steps.now(), [])
    assert (step.problem, "intervention" in step.events) == (None, is_helped)


@pytest.mark.parametrize("episode", [{}, {"reset_service": "reset"}])
@pytest.mark.parametrize(
    ("was_helped", "after"),
    [(False, ("human", flag(True))), (True, ("human", flag(False))), (False, ("cmd", number(0)))],
)
def test_an_end_between_steps_gets_the_command_and_the_control_that_led_to_it(
    episode, was_helped, after
):
    config = CONFIG | {"episode": {"terminated": "done", **episode}}
    steps = DrivenSteps(Config.model_validate(config), Tally(print))

    def feed(ms, topic, content):
        steps.feed(Message(topic, ns(100 + ms / 1000), content))

    feed(-5, "human", flag(was_helped))
    feed(0, "x", number(0))
    steps.begin()
    steps.command([number(1)])
    feed(5, "cmd", number(7))
    for ms in range(10, 101, 10):
        feed(ms, "x", number(ms))
    steps.finish(steps.now(), [])
    for each in ((110, "x", number(110)), (111, "done", flag(True)), (125, *after)):
        feed(*each)
    steps.let_stand(steps.reported_end())
    last = steps.finish(steps.now(), [])
    assert (last.problem, [*last.ends], last.action.tolist()) == (None, ["terminated"], [7])
    assert ("intervention" in last.events) == was_helped
