import pytest

from support.messages import Bench


@pytest.fixture
def bench(tmp_path):
    made = []

    def bench(config=None, name=None, **sections):
        made.append(Bench(tmp_path / (name or str(len(made))), (config or {}) | sections))
        return made[-1]

    yield bench
    for each in made:
        each.recorder.destination.close()
