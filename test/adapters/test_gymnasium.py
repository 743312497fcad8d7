import signal
from functools import partial

import numpy as np
import pytest

pytest.importorskip("gymnasium", reason='needs pip install ".[gymnasium]"')

import gymnasium
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.adapters import GridworldEnv, RecordToBuffer
from replay_buffer_ros.errors import InvalidInputError, WriterBusyError
from replay_buffer_ros.gridworld.world import World

from support.buffers import stored
from support.processes import python_process
from support.worlds import assert_obeys_the_cliff


class Counter(gymnasium.Env):
    """Counts up in one array that it reuses, and overwrites the action that it is given."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Box(-1, 1, (1,))
    reward = 1.0

    def __init__(self):
        self.state = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.state += 100
        return self.state, {}

    def step(self, action):
        self.state += 1
        action[:] = 0
        return self.state, self.reward, False, False, {}


def push():
    return np.ones(1, np.float32)


def rows(path):
    with ReplayBuffer.open(path) as buffer:
        return stored(buffer)


@pytest.mark.parametrize("name", ["Cliff-v0", "Ward-v0"])
def test_the_checker_passes_on_the_worlds(name):
    check_env(gymnasium.make(f"replay_buffer_ros.adapters.gridworld:{name}").unwrapped)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped version")
def test_the_checker_passes_on_the_wrapper(path):
    with RecordToBuffer(gymnasium.make("Ward-v0"), path) as env:
        check_env(env, skip_render_check=True)  # which would run a second writer on this path
        assert len(env.buffer)


def test_a_world_times_out_renders_and_refuses_other_actions():
    env = GridworldEnv(World(("S.G",), max_steps=2), render_mode="ansi")
    env.reset()
    assert [env.step(action)[2:4] for action in (1, 0)] == [(False, False), (False, True)]
    assert env.render() == "SRG"
    env.reset()
    assert [env.step(action)[2:4] for action in (1, 1)] == [(False, False), (True, False)]
    for action in (-1, 4, 0.5, np.array([1, 2])):
        with pytest.raises(InvalidInputError, match="from 0 to 3"):
            env.step(action)


def test_the_seed_decides_the_slips():
    def walk(seed):
        env = GridworldEnv("ward")
        env.reset(seed=seed)
        return [env.step(0)[0].tolist() for _ in range(30)]

    assert walk(0) == walk(0) != walk(1)


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode)[:2])
def test_each_environment_of_a_vector_records_every_step_and_no_reset(tmp_path, mode):
    def make(number):
        world = gymnasium.make("Cliff-v0", max_episode_steps=30)
        return RecordToBuffer(world, tmp_path / str(number), events=["collision"])

    envs = gymnasium.vector.SyncVectorEnv([partial(make, n) for n in (0, 1)], autoreset_mode=mode)
    envs.reset(seed=0)
    to_the_goal = [0, *[1] * 7, 2]
    actions = np.random.default_rng(0).integers(4, size=(300, 2))
    actions[:9, 0] = to_the_goal
    rewards = np.array([envs.step(each)[1] for each in actions])
    envs.close()
    for number in (0, 1):
        found = rows(tmp_path / str(number))
        assert found["reward"].tolist() == [each for each in rewards[:, number] if each]
        assert_obeys_the_cliff(
            found["state"], found["action"][:, None], found["reward"], found["next_state"],
            found["terminated"], found["collision"],
        )  # fmt: skip
        assert set(found["step"][found["truncated"]][:-1]) == {30}
        assert found["rare"][found["collision"]].all()
    assert rows(tmp_path / "0")["terminated"][8]


def test_reused_arrays_and_early_resets_are_recorded_as_they_were(path):
    with RecordToBuffer(Counter(), path) as env:
        for _ in range(2):
            env.reset()
            env.step(push())
            env.step(push())
    found = rows(path)
    assert found["state"].ravel().tolist() == [100, 101, 202, 203]
    assert (found["next_state"] == found["state"] + 1).all()
    assert (found["action"] == 1).all()
    assert found["truncated"].tolist() == [False, True, False, True]


def test_nothing_is_joined_across_a_step_that_could_not_be_stored(path):
    with RecordToBuffer(Counter(), path) as env:
        env.reset()
        with pytest.raises(InvalidInputError, match="shape"):
            env.step(np.ones(3))
        env.step(push())  # the environment had not moved
        env.unwrapped.reward = np.nan
        with pytest.raises(InvalidInputError, match="finite"):
            env.step(push())
        with pytest.raises(InvalidInputError, match="call reset"):
            env.step(push())
    assert rows(path)["next_state"].tolist() == [[101]]


def test_nested_spaces(path):
    class Nested(gymnasium.Env):
        arm = spaces.Tuple((spaces.Discrete(3), spaces.MultiBinary(2)))
        observation_space = spaces.Dict(cam=spaces.Box(0, 255, (8, 8, 3), np.uint8), arm=arm)
        action_space = spaces.Dict(grip=spaces.Discrete(2), move=spaces.Box(-1, 1, (2,)))

        def reset(self, *, seed=None, options=None):
            return self.observation_space.sample(), {}

        def step(self, action):
            return self.observation_space.sample(), 0, True, False, {}

    with RecordToBuffer(Nested(), path) as env:
        first, _ = env.reset()
        last, *_ = env.step({"grip": 1, "move": np.array([0.5, -0.25], np.float32)})
    found = rows(path)
    assert (found["cam"][0] == first["cam"]).all()
    assert found["arm.0"][0] == first["arm"][0]
    assert (found["next_arm.1"][0] == last["arm"][1]).all()
    assert found["action"].tolist() == [[0, 1, 0.5, -0.25]]


def test_a_kill_in_mid_episode_loses_no_step(path):
    code = """
import os, sys
from replay_buffer_ros.adapters import GridworldEnv, RecordToBuffer
env = RecordToBuffer(GridworldEnv(), sys.argv[1])
env.reset()
for _ in range(3):
    env.step(0)
os.kill(os.getpid(), 9)
"""
    assert python_process(code, path).wait(100) == -signal.SIGKILL
    assert rows(path)["next_state"].tolist() == [[2, 0], [1, 0], [0, 0]]


def test_a_second_run_appends_only_the_same_kind_of_data(path):
    for provenance in ({"provenance": {"policy_version": 1}}, {}):
        with RecordToBuffer(gymnasium.make("Cliff-v0"), path, **provenance) as env:
            env.reset()
            env.step(0)
            with pytest.raises(WriterBusyError):
                RecordToBuffer(gymnasium.make("Cliff-v0"), path).reset()
    with pytest.raises(InvalidInputError, match="'Cliff-v0' and is now 'Ward-v0'"):
        RecordToBuffer(gymnasium.make("Ward-v0"), path).reset()
    with pytest.raises(InvalidInputError, match="other columns"):
        RecordToBuffer(Counter(), path, capacity=1).reset()
    counts = ReplayBuffer.open(path).view().provenance_counts()
    assert [(values.get("policy_version"), steps) for values, steps in counts] == [
        (1, 1),
        (None, 1),
    ]


def test_what_cannot_be_recorded_is_refused_at_once(path):
    talker = Counter()
    talker.observation_space = spaces.Dict(words=spaces.Text(5))
    with pytest.raises(InvalidInputError, match="holds a Text"):
        RecordToBuffer(talker, path)
    with pytest.raises(InvalidInputError, match="a path of its own"):
        RecordToBuffer(gymnasium.make_vec("Cliff-v0", 2), path)
    assert not path.exists()
