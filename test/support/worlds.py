"""Check recorded gridworld steps against the rules, which are written out again here."""

import numpy as np

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


def assert_obeys_the_cliff(state, action, reward, next_state, terminated, collision):
    state, next_state = np.stack(state), np.stack(next_state)
    target = np.clip(state + MOVES[np.stack(action)[:, 0].astype(int)], 0, (3, 7))
    fell = (target[:, 0] == 3) & (target[:, 1] > 0) & (target[:, 1] < 7)
    arrived = (target == (3, 7)).all(1)
    assert (next_state == np.where(fell[:, None], (3, 0), target)).all()
    assert (reward == np.where(fell, -100, np.where(arrived, 9, -1))).all()
    assert (terminated == arrived).all()
    assert (collision == fell).all()


def assert_export_is_a_whole_run(table, steps):
    """No step of a run on the cliff is missing, doubled or mispaired."""
    assert len(table) == table["id"].nunique() == steps
    names = (
        "observation.state",
        "action",
        "reward",
        "next_observation.state",
        "terminated",
        "event.collision",
    )
    assert_obeys_the_cliff(*(table[name].to_numpy() for name in names))
    ended = (table["terminated"] | table["truncated"]).to_numpy()
    state, following = (
        np.stack(table["observation.state"]),
        np.stack(table["next_observation.state"]),
    )
    assert (state[1:] == np.where(ended[:-1, None], (3, 0), following[:-1])).all()
    assert (table["step"][table["truncated"]][:-1] == 200).all()
