import random
from collections import Counter

import numpy as np
import pytest

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.gridworld.q_learning import QLearner
from replay_buffer_ros.gridworld.world import load_world


@pytest.mark.parametrize(("name", "optimum"), [("cliff", 0.579), ("ward", 3.311)])
def test_the_optimum(name, optimum):
    world = load_world(name)
    rewards, onward = world.model
    q = rewards
    for _ in range(2000):
        q = rewards + world.gamma * onward @ q.max(1)
    assert world.value(q.argmax(1)) == pytest.approx(optimum, abs=5e-4)
    assert world.optimal_q.reshape(q.shape) == pytest.approx(q)


def test_the_top_row_of_the_cliff():
    policy = np.zeros((4, 8), int)
    policy[0], policy[:, 7] = 1, 2
    assert load_world("cliff").value(policy) == pytest.approx(-3.38, abs=5e-3)


def test_the_ward_slips_to_either_side():
    world, chance = load_world("ward"), random.Random(0)
    landings = Counter(world.step((2, 5), 0, chance) for _ in range(20_000))
    shares = {outcome.cell: count / 20_000 for outcome, count in landings.items()}
    assert shares == pytest.approx({(1, 5): 0.8, (2, 4): 0.1, (2, 6): 0.1}, abs=0.01)
    assert landings.most_common(1)[0][0] == ((1, 5), -10, True, True)


def test_the_learner_applies_the_weight():
    learner = QLearner(load_world("cliff"), random.Random(0))
    for action, weight in ((1, 0.1), (2, 1), (3, 0.2)):
        learner.update((0, 0), action, 10 - action, (0, 0), 0, weight)
    assert learner.policy()[0, 0] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("map: [S., .]", "rectangle"),
        ("map: SG\nslipp: 1", "did you mean 'slip'"),
        ("[", "is not a world"),
    ],
)
def test_a_wrong_world_file(tmp_path, text, cause):
    (tmp_path / "w.yaml").write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        load_world(str(tmp_path / "w.yaml"))
