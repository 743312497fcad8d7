"""Takeovers are kept whole, and can be half of each batch."""

import numpy as np
import pytest

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import InvalidInputError, NotReadyError

from support.buffers import add_step, add_steps, protected_states

HELP = {"event.intervention": True}


@pytest.mark.parametrize(("event", "protected"), [("intervention", 62), ("bump", 3)])
def test_a_takeover_is_protected_for_its_whole_length(make, path, event, protected):
    buffer = make(capacity=5, rare={"before": 1, "after": 1})
    add_steps(buffer, 0, 100, dict.fromkeys(range(10, 70), event))
    for each in (buffer, ReplayBuffer.open(path)):
        assert protected_states(each) == [*range(9, 9 + protected)]


def test_half_of_each_batch_is_demonstrations_and_takeovers(make):
    demos, online = make("demos"), make("online")
    add_steps(demos, 1000, 1030)
    add_steps(online, 0, 50)
    online.declare_events(["intervention"])
    options = {"where": [None, HELP, None], "shares": [1, None, 1], "updates_per_step": 1}
    sampler = Sampler([demos, online, online], name="a", prioritized=True, **options)
    assert (sampler.sample(400)["reward"] > 1000).sum() == 200
    for state in range(51, 61):
        add_step(online, state, events=["intervention"])
    rewards = sampler.sample(400)["reward"]
    assert ((rewards[:200] > 1000).sum(), (rewards[:200] > 50).sum()) == (150, 200)
    assert set(rewards[200:]) <= set(np.arange(1, 61))
    assert len(sampler.sample_many(4, 999)) == 30 + 60 - 2
    with pytest.raises(NotReadyError, match="has a share, but no transitions where"):
        Sampler([online, demos], where=[None, {"label.x": 1}], shares=[1, 1]).sample(1)
    with pytest.raises(InvalidInputError, match="2 filters in where for 1 buffers"):
        Sampler(online, where=[None, HELP])
