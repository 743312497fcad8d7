import os
import shutil

import numpy as np
import pytest

pytest.importorskip("stable_baselines3", reason='needs pip install ".[sb3]"')

import gymnasium
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from replay_buffer_ros import ReplayBuffer
from replay_buffer_ros.adapters import DiskReplayBuffer, GridworldEnv
from replay_buffer_ros.errors import InvalidInputError, NotFoundError

from support.buffers import stored

torch.set_num_threads(1)


def on_disk(path, **more):
    return {"replay_buffer_class": DiskReplayBuffer, "replay_buffer_kwargs": {"path": path, **more}}


def short_cartpoles():
    return make_vec_env(lambda: gymnasium.make("CartPole-v1", max_episode_steps=15), 3, seed=0)


def normalised_pendulums():
    return VecNormalize(make_vec_env(lambda: gymnasium.make("Pendulum-v1", max_episode_steps=9), 2))


def lakes():
    return make_vec_env(lambda: gymnasium.make("FrozenLake-v1", max_episode_steps=5), 2)


def dict_wards():
    def make():
        space = spaces.Dict(cell=spaces.Box(0, 9, (2,)), row=spaces.Discrete(5))
        return gymnasium.wrappers.TransformObservation(
            GridworldEnv("ward"), lambda cell: {"cell": cell, "row": int(cell[0])}, space
        )

    return make_vec_env(make, 2)


def sampled(model):
    """Every distinct sample, and the type and shape of each tensor."""
    samples = model.replay_buffer.sample(20_000, model.get_vec_normalize_env())
    tensors = [
        tensor
        for part in samples
        if part is not None
        for tensor in (part.values() if isinstance(part, dict) else [part])
    ]
    table = np.hstack([tensor.numpy().reshape(20_000, -1) for tensor in tensors])
    return np.unique(table, axis=0), [(tensor.dtype, tensor.shape) for tensor in tensors]


@pytest.mark.parametrize(
    ("algorithm", "policy", "envs"),
    [
        (DQN, "MlpPolicy", short_cartpoles),
        (SAC, "MlpPolicy", normalised_pendulums),
        (DQN, "MlpPolicy", lakes),
        (DQN, "MultiInputPolicy", dict_wards),
    ],
)
def test_it_returns_the_very_samples_of_the_stock_buffer(path, algorithm, policy, envs):
    def run(**buffer):
        model = algorithm(policy, envs(), buffer_size=120, learning_starts=999, seed=0, **buffer)
        # It wraps, and the second call resets the environments in mid-episode.
        return sampled(model.learn(100).learn(80))

    (ours, our_types), (stock, stock_types) = run(**on_disk(path)), run()
    assert our_types == stock_types
    np.testing.assert_array_equal(ours, stock)


def clipped_cartpoles():
    return VecNormalize(short_cartpoles(), clip_reward=0.5)


@pytest.mark.parametrize("envs", [short_cartpoles, clipped_cartpoles])
def test_n_step_returns_are_those_of_the_stock_buffer(path, envs):
    def run(**buffer):
        model = DQN("MlpPolicy", envs(), learning_starts=999, seed=0, **buffer)
        return sampled(model.learn(150))[0]

    ours, stock = run(**on_disk(path, n_steps=3, gamma=0.9)), run(n_steps=3, gamma=0.9)
    for table in (ours, stock):
        table[table[:, -3] == 1, -1] = 0  # after termination the discount has no effect
    np.testing.assert_allclose(ours, stock, rtol=1e-6)


def test_each_environment_has_its_episodes_on_disk_at_once(path):
    model = DQN("MlpPolicy", short_cartpoles(), seed=0, **on_disk(path)).learn(360)
    assert model.replay_buffer.size() == 120
    for number in range(3):
        found = stored(ReplayBuffer.open(path / f"env-{number}"))
        assert len(found["step"]) == 120
        fell = (np.abs(found["next_state"][:, [0, 2]]) > (2.4, np.radians(12))).any(axis=1)
        assert (found["terminated"] == fell).all()
        assert (found["truncated"] == (found["step"] == 15) & ~fell).all()
        assert found["truncated"].any()


def test_events_protect_steps(path):
    buffer = on_disk(path, events=["collision"], rare={"before": 1, "after": 0})
    DQN("MlpPolicy", GridworldEnv(), buffer_size=10, learning_starts=999, seed=0, **buffer).learn(
        200
    )
    found = stored(ReplayBuffer.open(path / "env-0"))
    assert (found["collision"] == (found["reward"] == -100)).all()
    assert found["collision"].sum() > 10


def test_saving_loading_and_continuing(path, tmp_path):
    model = DQN("MlpPolicy", short_cartpoles(), learning_starts=10, **on_disk(path)).learn(60)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "pointer")
    DQN.load(tmp_path / "model").predict(np.zeros(4))  # beside the writer
    model.replay_buffer.close()

    resumed = DQN.load(tmp_path / "model", short_cartpoles())
    resumed.load_replay_buffer(tmp_path / "pointer")
    assert resumed.learn(60).replay_buffer.size() == 40
    resumed.replay_buffer.close()
    with pytest.raises(InvalidInputError, match="n_envs was 3 and is now 1"):
        DQN.load(tmp_path / "model", gymnasium.make("CartPole-v1")).learn(1)

    shutil.rmtree(path)
    resumed.load_replay_buffer(tmp_path / "pointer")
    with pytest.raises(NotFoundError):
        resumed.learn(1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"path": None}, "say where"),
        ({"n_steps": 3}, "needs the model's gamma"),
        ({"prioritized": True}, "unknown key"),
    ],
)
def test_mistakes_are_named(path, given, message):
    with pytest.raises(InvalidInputError, match=message):
        DQN("MlpPolicy", "CartPole-v1", **on_disk(**{"path": path} | given))


def cartpole_score(seed, **buffer):
    """The best of five evaluations, since DQN's last policy is often not its best."""
    model = DQN(
        "MlpPolicy", make_vec_env("CartPole-v1", 2), learning_rate=2.3e-3, batch_size=64,
        buffer_size=100_000, learning_starts=1000, target_update_interval=10, train_freq=128,
        gradient_steps=128, exploration_fraction=0.16, exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]}, seed=seed, **buffer,
    )  # fmt: skip
    scores, judge = [], make_vec_env("CartPole-v1", 10, seed=1000)

    def evaluate(*_):
        if model.num_timesteps % 8000 == 0:
            scores.append(evaluate_policy(model, judge, 10)[0])
        return True

    model.learn(40_000, evaluate)
    return max(scores)


@pytest.mark.skipif(not os.environ.get("SLOW_TESTS"), reason="takes minutes: set SLOW_TESTS=1")
@pytest.mark.timeout(3600)
def test_cartpole_is_learnt_about_as_well_as_with_the_stock_buffer(tmp_path):
    ours = [cartpole_score(seed, **on_disk(tmp_path / str(seed))) for seed in range(4)]
    stock = [cartpole_score(seed) for seed in range(4)]
    print(f"on disk {ours}, stock {stock}")
    assert min(ours) > 100  # a random policy scores 22
    assert np.mean(ours) > 0.7 * np.mean(stock)
