"""A seeded few of the generated robots. CONTRIBUTING.md says how to run many."""

from pathlib import Path

import pytest
from hypothesis import given, settings

from replay_buffer_ros import steps

from oracle.properties import check
from oracle.rules import RULES
from oracle.strategies import RARE_ROBOTS, arms, environments


@settings(max_examples=6 * settings().max_examples)
@given(environments())
def test_environments(robot):
    check(robot)


@given(arms())
def test_arms(robot):
    check(robot)


@pytest.mark.parametrize("robot", RARE_ROBOTS)
def test_rare_robots(robot):
    check(robot)


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_can_still_be_switched_off(rule):
    module, old, new = RULES[rule]
    source = Path(steps.__file__).with_name(f"{module}.py").read_text()
    assert source.count(old) == 1
    compile(source.replace(old, new), module, "exec")
