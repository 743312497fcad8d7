"""The buffer that a recording goes to. A new one is made only once a step shows the shapes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from replay_buffer_ros import __version__
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.steps.pair import Step
from replay_buffer_ros.store import (
    Array,
    ReplayBuffer,
    Schema,
    Settings,
    changed_settings,
    check_vacant,
    differences,
    metadata,
    overhead_bytes,
    plan_buffer,
    read_manifest,
)

PROPOSAL = "proposed_action"


class TargetBuffer:
    def __init__(self, config: Config, path: Path, read_only: bool = False) -> None:
        """Refuse a wrong path or a buffer with another meaning now, before any step is lost."""
        self.path = path
        self.buffer: ReplayBuffer | None = None
        self._config = config
        self._configured = False
        self._has_proposal = bool(config.intervention and config.intervention.proposal)
        self.extractors: Mapping[str, Sequence[Extractor]] = {}
        self.provenance: dict[str, Any] = {
            "recorder_version": __version__
        } | config.run_provenance()
        if (path / metadata.NAME).exists():
            self._check_meaning()
            self.settings = changed_settings(read_manifest(path), config.settings)
            self.buffer = ReplayBuffer.open(path, "r" if read_only else "a")
        else:
            self.settings = Settings.parse(**config.settings)
            check_vacant(path)
            parent = next(each for each in (path, *path.parents) if each.exists())
            if not os.access(parent, os.W_OK):
                raise InvalidInputError(f"cannot create a buffer at {path}: {parent} is read-only")

    def _check_meaning(self) -> None:
        schema = read_manifest(self.path).schema
        stored = {key: value for key, value in schema.definitions.items() if key != "found"}
        stored |= {"has reward": schema.has_reward, "has proposal": PROPOSAL in schema.extras}
        given = self._config.definitions()
        given |= {"has reward": bool(self._config.reward), "has proposal": self._has_proposal}
        if changed := differences(stored, given):
            raise InvalidInputError(
                f"{self.path} holds data with another meaning: {'; '.join(changed)}. Use a new path"
            )

    def attach(self, extractors: Mapping[str, Sequence[Extractor]]) -> None:
        """Hold the extractors to the shapes, types and joints that the buffer already has."""
        self.extractors = extractors
        found = self.buffer.schema.definitions["found"] if self.buffer is not None else {}
        for column, parts in found.items():
            for extractor, part in zip(extractors[column], parts, strict=True):
                signal = extractor.signal
                for key in ("dtype", "shape"):
                    if getattr(signal, key) not in (None, part[key]):
                        raise InvalidInputError(
                            f"{extractor.label} has {key} {part[key]} in {self.path}, "
                            f"but {getattr(signal, key)} in the config"
                        )
                extractor.shape, extractor.dtype = tuple(part["shape"]), np.dtype(part["dtype"])
                extractor.joints.names = part["joints"]

    def restart_provenance(self, **source: str) -> None:
        """Describe a new source, without the labels that the last one had set."""
        self.provenance |= source
        if self.buffer is not None:
            self.buffer.set_provenance(**dict.fromkeys(self.buffer.provenance) | self.provenance)

    def buffer_for(self, step: Step) -> ReplayBuffer:
        if self.buffer is None:
            found = {
                column: [
                    {"dtype": str(each.dtype), "shape": each.shape, "joints": each.joints.names}
                    for each in parts
                ]
                for column, parts in self.extractors.items()
                if not column.startswith("extra/")
            }
            self.buffer = ReplayBuffer.create(
                self.path,
                **self._columns(step),
                definitions=self._config.definitions() | {"found": found},
                provenance=self.provenance,
                **self._config.settings,
            )
        elif not self._configured:
            # Only now, so that a run that is refused or records nothing evicts nothing.
            self.buffer.configure(**self._config.settings)
            self.restart_provenance()
        self._configured = True
        return self.buffer

    def _columns(self, step: Step) -> dict[str, Any]:
        assert step.action is not None
        proposal = (np.result_type(step.action, np.float32), step.action.shape)
        return {
            "observation": {
                n: (each.dtype, each.shape) for n, each in step.end.observation.items()
            },
            "action": (step.action.dtype, step.action.shape),
            "reward": self._config.reward is not None,
            "extras": {PROPOSAL: proposal} if self._has_proposal else None,
        }

    def rows_in_budget(self, step: Step) -> int:
        """How many rows like `step` fit in `max_bytes`, before any is protected."""
        settings = self.settings
        if self.buffer is None:
            manifest = plan_buffer(Schema.parse(**self._columns(step)), settings)
        else:
            manifest = read_manifest(self.path)
        room = ((settings.max_bytes or 0) - overhead_bytes(manifest)) // manifest.schema.row_bytes
        return manifest.ring_limit or room

    def extras(self, step: Step) -> dict[str, Array] | None:
        if not self._has_proposal or step.action is None:
            return None
        return {
            PROPOSAL: np.full(step.action.shape, np.nan) if step.proposal is None else step.proposal
        }

    def close(self) -> None:
        if self.buffer is not None:
            self.buffer.close()
