"""The store against a list of steps and a few lines of rules."""

import copy
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from replay_buffer_ros import ReplayBuffer, Sampler
from replay_buffer_ros.errors import NotReadyError

from support.buffers import add_step, assert_frames, create, seen, states, stored

pytestmark = pytest.mark.usefixtures("manual_commits")
BEFORE, AFTER = 3, 2


class Model:
    def __init__(self, capacity):
        self.capacity = capacity
        self.steps = []
        self.oldest = 0
        self.running = False
        self.takes, self.labels = [], {}  # each episode's take, and each take's labels

    def add(self, **step):
        self.steps.append(step)
        self.resize(self.capacity)

    def resize(self, capacity):
        self.capacity = capacity
        self.oldest = max(self.oldest, len(self.steps) - capacity)

    def rows(self):
        """Each kept step's state, and whether it is protected, terminated and truncated."""
        steps, protected = self.steps, set()
        for i, step in enumerate(steps):
            held = i > 0 and steps[i - 1]["episode"] == step["episode"] and steps[i - 1]["event"]
            if (step["event"] and not held) or step["marked"]:
                near = range(max(i - BEFORE, 0), min(i + AFTER + 1, len(steps)))
                protected |= {j for j in near if steps[j]["episode"] == step["episode"]}
        rows = []
        for i, step in enumerate(steps):
            last = (
                steps[i + 1]["episode"] != step["episode"]
                if i + 1 < len(steps)
                else not self.running
            )
            if i >= self.oldest or i in protected:
                rows.append(
                    (step["state"], i in protected, step["ends"], last and not step["ends"])
                )
        return rows


def rows_of(buffer):
    columns = stored(buffer)
    flags = (columns[name].tolist() for name in ("rare", "terminated", "truncated"))
    return list(zip(states(buffer), *flags, strict=True))


class StoreMachine(RuleBasedStateMachine):
    @initialize(capacity=st.integers(1, 12), cameras=st.booleans())
    def begin(self, capacity, cameras):
        self.root = Path(tempfile.mkdtemp())
        self.model = Model(capacity)
        self.state = self.episode = self.copies = 0
        self.snapshots = {}
        rare = {"before": BEFORE, "after": AFTER, "max_length": 10_000}
        self.use(create(self.root / "0", cameras, capacity=capacity, rare=rare, chunk_rows=4))

    def use(self, buffer):
        self.buffer, self.reader = buffer, ReplayBuffer.open(buffer.path)
        self.samplers = [Sampler(buffer, seed=0), Sampler(self.reader, seed=0, prioritized=True)]
        self.samplers.append(Sampler(self.reader, seed=0, where={"label.good": True}))
        self.model.running = self.added = False

    @rule(
        events=st.lists(st.booleans() | st.just(False), min_size=1, max_size=9),
        ends=st.booleans(),
        restart=st.booleans(),
        same_take=st.booleans(),
    )
    def add(self, events, ends, restart, same_take):
        if restart or not self.model.running:
            self.state, self.episode = self.state + 100, self.episode + 1
            self.buffer.start_episode(seen(self.buffer, self.state), same_take=same_take)
            takes = self.model.takes
            takes.append(takes[-1] if same_take and self.added else len(takes))
        for number, event in enumerate(events, 1):
            self.state += 1
            last = ends and number == len(events)
            add_step(self.buffer, self.state, events=["bump"] * event, terminated=last)
            self.model.add(
                state=self.state, episode=self.episode, event=event, ends=last, marked=False
            )
        self.model.running, self.added = not ends, True

    @precondition(lambda self: self.added)
    @rule()
    def mark(self):
        self.buffer.mark()
        self.model.steps[-1]["marked"] = True

    @precondition(lambda self: self.episode)
    @rule(back=st.integers(0, 3), key=st.sampled_from(["good", "discard"]), value=st.booleans())
    def label(self, back, key, value):
        self.reader.label(episode := max(self.episode - 1 - back, 0), **{key: value})
        self.model.labels.setdefault(self.model.takes[episode], {})[key] = value

    @precondition(lambda self: self.added)
    @rule()
    def discard(self):
        self.buffer.discard_episode()
        self.model.running = False
        self.model.labels.setdefault(self.model.takes[-1], {})["discard"] = True

    @rule()
    def commit(self):
        self.buffer.flush()

    @precondition(lambda self: len(self.snapshots) < 2)
    @rule(by_reader=st.booleans())
    def snapshot(self, by_reader):
        name = f"v{len(self.snapshots)}"
        (self.reader if by_reader else self.buffer).snapshot(name)
        frozen = copy.deepcopy(self.model)
        frozen.running = False
        self.snapshots[name] = frozen.rows()

    @rule(capacity=st.integers(1, 12))
    def reopen_and_resize(self, capacity):
        self.buffer.close()
        self.use(ReplayBuffer.open(self.buffer.path, "a", capacity=capacity))
        self.model.resize(capacity)

    @rule()
    def crash(self):
        """A copy of the live files is what a killed process leaves."""
        self.copies += 1
        survivor = shutil.copytree(self.buffer.path, self.root / str(self.copies))
        self.buffer.close()
        self.use(ReplayBuffer.open(survivor, "a"))

    @invariant()
    def agrees_with_the_model(self):
        expected = self.model.rows()
        assert rows_of(self.buffer) == expected
        assert [row[:3] for row in rows_of(self.reader)] == [row[:3] for row in expected]
        model = self.model
        labels = {
            s["state"]: model.labels.get(model.takes[s["episode"] - 1], {}) for s in model.steps
        }
        usable = [row for row in expected if not labels[row[0]].get("discard")]
        good = [row for row in usable if labels[row[0]].get("good")]
        for sampler, rows in zip(self.samplers, (usable, usable, good), strict=True):
            if not rows:
                with pytest.raises(NotReadyError):
                    sampler.sample(1)
                continue
            batch = sampler.sample(32)
            assert sampler._engine.sources[0].population.size == len(rows)
            drawn = set(zip(batch["next_observation.x"], batch["terminated"], strict=True))
            assert drawn <= {(row[0], row[2]) for row in rows}
            assert (batch["observation.x"] + 1 == batch["next_observation.x"]).all()
            if "observation.photo" in batch:
                assert_frames({key: values[:4] for key, values in batch.items()}, "observation.")

    def teardown(self):
        if hasattr(self, "buffer"):
            for name, expected in self.snapshots.items():
                assert rows_of(ReplayBuffer.open(self.buffer.path, snapshot=name)) == expected
            assert self.buffer.verify() == []
            self.buffer.close()
            shutil.rmtree(self.root)


TestStore = StoreMachine.TestCase
TestStore.settings = settings(
    max_examples=settings.default.max_examples // 4, stateful_step_count=30
)
