import numpy as np
import pytest

from replay_buffer_ros.sampling.select.priority_table import PriorityTable


def test_the_tree_agrees_with_a_dict():
    random, table, model = np.random.default_rng(0), PriorityTable(), {}
    for _ in range(300):
        ids = random.choice(3000, random.choice([1, 5, 600]), replace=False)
        known = np.isin(ids, list(model))
        masses = 10.0 ** random.uniform(-6, 6, len(ids))
        match random.integers(3):
            case 0:
                table.insert(ids[~known], -masses[~known])
                model |= dict(zip(ids[~known], -masses[~known], strict=True))
            case 1:
                assert table.update(ids, masses) == known.sum()
                model |= dict(zip(ids[known], masses[known], strict=True))
            case _:
                assert table.remove(ids).tolist() == [model.pop(each, 0) for each in ids]
        held = np.array(list(model.values()))
        assert table.total == pytest.approx(np.abs(held).sum(), rel=1e-12)
        assert table.smallest == np.abs(held).min(initial=np.inf)
        assert table.largest_assigned == held.max(initial=0)
