"""The buffer that a recording goes to. A new one is made only once a step shows the shapes."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from replay_buffer_ros import __version__, files
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.steps.pair import Step
from replay_buffer_ros.store import (
    Array,
    Manifest,
    ReplayBuffer,
    Schema,
    changed_settings,
    check_free,
    check_vacant,
    differences,
    metadata,
    misfit,
    plan_at,
    read_manifest,
)

PROPOSAL = "proposed_action"
logger = logging.getLogger(__name__)


class TargetBuffer:
    def __init__(self, config: Config, path: Path | None, dry_run: bool = False) -> None:
        """Refuse a wrong path or a buffer with another meaning now, before any step is lost.

        A dry run meets the same refusals and writes nothing. With no path, it assumes this disk.
        """
        self.path, self.dry_run = path or Path.cwd(), dry_run
        self.buffer: ReplayBuffer | None = None
        self._config = config
        self._configured = False
        self._has_proposal = bool(config.intervention and config.intervention.proposal)
        self._found: dict[str, list[dict[str, Any]]] = {}
        self.extractors: Mapping[str, Sequence[Extractor]] = {}
        self.provenance: dict[str, Any] = {
            "recorder_version": __version__
        } | config.run_provenance()
        if path is None:
            return
        if (path / metadata.NAME).exists():
            self._open_existing()
        else:
            check_vacant(path)
            self._check_writable()

    def _check_writable(self) -> None:
        if not os.access(nearest := files.nearest_existing(self.path), os.W_OK):
            raise InvalidInputError(f"cannot write a buffer at {self.path}: {nearest} is read-only")

    def _open_existing(self) -> None:
        self._check_meaning()
        self._check_writable()
        manifest = self._stored_plan()
        if self.dry_run:
            check_free(self.path, manifest)
        self.buffer = ReplayBuffer.open(self.path, "r" if self.dry_run else "a")
        self._found = self.buffer.schema.definitions["found"]
        if remark := misfit(self.path, manifest, manifest.settings):
            logger.warning("%s", remark)

    def _stored_plan(self) -> Manifest:
        manifest = read_manifest(self.path)
        settings = changed_settings(manifest, self._config.settings)
        is_same = settings.max_bytes == manifest.settings.max_bytes
        return replace(
            manifest, settings=settings, ring_limit=manifest.ring_limit if is_same else None
        )

    def plan(self, step: Step) -> Manifest:
        """What the buffer will be like once it has steps like this one."""
        if self.buffer is not None:
            return self._stored_plan()
        manifest, remark = plan_at(
            self.path, Schema.parse(**self._columns(step)), self._config.settings
        )
        if remark and self.dry_run:  # otherwise it is said when the buffer is made
            logger.warning("%s", remark)
        return manifest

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
        for column, parts in self._found.items():
            for extractor, part in zip(extractors[column], parts, strict=True):
                signal = extractor.signal
                for key in ("dtype", "shape"):
                    if getattr(signal, key) not in (None, part[key]):
                        raise InvalidInputError(
                            f"{extractor.label} has {key} {part[key]} in {self.path}, "
                            f"but {getattr(signal, key)} in the config"
                        )
                extractor.shape, extractor.dtype = tuple(part["shape"]), np.dtype(part["dtype"])
                # Buffers of 0.2.0 have no unit, but an image's type was that of its depth unit.
                unit = (
                    {"uint16": "mm", "float32": "m"}.get(part["dtype"])
                    if len(part["shape"]) == 2 and not signal.dtype
                    else None
                )
                for key, value in ({"unit": unit} | part).items():
                    if hasattr(extractor.meaning, key) and value is not None:
                        setattr(extractor.meaning, key, value)

    def restart_provenance(self, **source: str) -> None:
        """Describe a new source, without the labels that the last one had set."""
        self.provenance |= source
        if self.buffer is not None and not self.dry_run:
            self.buffer.set_provenance(**dict.fromkeys(self.buffer.provenance) | self.provenance)

    def fix_shapes(self) -> None:
        """Those of the first step hold for every later source."""
        self._found = self._found or {
            column: [
                {
                    "dtype": str(each.dtype),
                    "shape": list(each.shape or ()),
                    **each.meaning.to_json(),
                }
                for each in parts
            ]
            for column, parts in self.extractors.items()
            if not column.startswith("extra/")
        }

    def buffer_for(self, step: Step) -> ReplayBuffer:
        if self.buffer is None:
            self.fix_shapes()
            self.buffer = ReplayBuffer.create(
                self.path,
                **self._columns(step),
                definitions=self._config.definitions() | {"found": self._found},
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

    def extras(self, step: Step) -> dict[str, Array] | None:
        if not self._has_proposal or step.action is None:
            return None
        return {
            PROPOSAL: np.full(step.action.shape, np.nan) if step.proposal is None else step.proposal
        }

    def close(self) -> None:
        if self.buffer is not None:
            self.buffer.close()
