"""The service through which RobotEnv hands over its steps."""

import json
from collections import Counter
from typing import Any

from replay_buffer_ros.errors import DiskFullError, InvalidInputError
from replay_buffer_ros.nodes.interfaces import read_message
from replay_buffer_ros.recording.parcels import Parcel, unpack
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.recording.target import TargetBuffer
from replay_buffer_ros.store import differences

RUN = "env_run"  # the provenance by which a restarted recorder counts what it has of a run


class EnvSteps:
    def __init__(self, recorder: Recorder, target: TargetBuffer) -> None:
        self._recorder, self._target = recorder, target
        self._config = recorder.config.stepping()
        self._agreed: str | None = None  # the last text that said the same
        self._run, self._stored = "", 0
        self._is_newest = self._goes_on = False  # of the run's last step, and of its episode
        self._counts: Counter[str] = Counter()

    def __call__(self, request: Any, response: Any) -> Any:
        self._check_config(request.config)
        if not request.content:
            response.found = json.dumps(self._target.found)
            return response
        content = json.loads(request.content)
        if request.run != self._run:
            self._turn_to(request.run)
        found = self._target.found or content["found"]
        if self._target.buffer is None:
            self._target.found = found = content["found"]
        try:
            for parcel in unpack(content["parcels"], read_message(request.arrays), found):
                if parcel.number > self._stored or not self._store(parcel):
                    break
        except DiskFullError:
            self._recorder.disk_full = True
            raise
        finally:
            response.stored = self._stored
        self._recorder.disk_full = False
        self._count(content["counts"])
        if content["commit"] and self._target.buffer is not None:
            self._target.buffer.commit()
        return response

    def _check_config(self, text: str) -> None:
        if text != self._agreed:
            if changed := differences(self._config, json.loads(text)):
                raise InvalidInputError(
                    f"the config differs from the recorder's, in which {'; '.join(changed)}"
                )
            if self._recorder.config.step.by != "env":
                raise InvalidInputError("this recorder makes its own steps")
            self._agreed = text

    def _turn_to(self, run: str) -> None:
        self._target.end_episode()
        buffer = self._target.buffer
        counts = [] if buffer is None else buffer.view().provenance_counts()
        runs = [(values.get(RUN), count) for values, count in counts if count]
        self._run, self._stored = run, sum(count for name, count in runs if name == run)
        self._is_newest, self._goes_on = bool(runs) and runs[-1][0] == run, False
        self._counts.clear()

    def _store(self, parcel: Parcel) -> bool:
        """False if it needs the step's first observation."""
        target, row = self._target, parcel.row
        if parcel.number < self._stored or (row is None and not self._is_newest):
            return True
        if row is None:
            parcel.store(target, new_episode=False)
            self._goes_on = False
            return True
        if (
            self._is_newest
            and not (self._goes_on or parcel.new_episode)
            and target.buffer is not None
        ):
            self._goes_on = target.buffer.resume_episode()
        if (is_new := parcel.new_episode or not self._goes_on) and not row.observation:
            return False
        by_hand = self._recorder.timeline.labels.messages[-1].payload
        parcel.row = row._replace(labels={**by_hand, **row.labels, RUN: self._run})
        parcel.store(target, is_new)
        self._recorder.tally.count_step(is_new, repeated=False)
        self._stored, self._is_newest = self._stored + 1, True
        self._goes_on = not (row.terminated or row.truncated)
        return True

    def _count(self, counts: dict[str, Any]) -> None:
        """These are totals, so that a request which is sent again changes nothing."""
        tally, totals = self._recorder.tally, Counter(counts["dropped"])
        for reason, steps in (totals - self._counts).items():
            tally.drop(reason, counts["problems"].get(reason, reason), steps)
        for text in counts["advice"]:
            tally.advise(text, text)
        tally.late_steps, self._counts = int(counts["late"]), totals
