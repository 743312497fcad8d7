"""The buffer that a recording goes to. A new one is made only once a step shows the shapes."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from replay_buffer_ros import __version__, files
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import DiskFullError, InvalidInputError
from replay_buffer_ros.recording.columns import Extractors, Found, Row, describe, hold_to
from replay_buffer_ros.store import (
    Frame,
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
        self.found: Found = {}
        self._extractors: Extractors = {}
        self._labels: Mapping[str, Any] = {}
        self.has_path, self.has_steps = path is not None, False  # of this run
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
        self.found = self.buffer.schema.definitions["found"]
        if remark := misfit(self.path, manifest, manifest.settings):
            logger.warning("%s", remark)

    def _stored_plan(self) -> Manifest:
        manifest = read_manifest(self.path)
        settings = changed_settings(manifest, self._config.settings)
        is_same = settings.max_bytes == manifest.settings.max_bytes
        return replace(
            manifest, settings=settings, ring_limit=manifest.ring_limit if is_same else None
        )

    def plan(self, step: Row) -> Manifest:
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

    def attach(self, extractors: Extractors) -> None:
        self._extractors = extractors
        hold_to(self.found, extractors)

    def restart_provenance(self, **source: str) -> None:
        """Describe a new source, without the labels that the last one had set."""
        self.provenance, self._labels = self.provenance | source, {}
        if self.buffer is not None and not self.dry_run:
            self.buffer.set_provenance(**dict.fromkeys(self.buffer.provenance) | self.provenance)

    def write(self, row: Row, new_episode: bool, new_take: bool) -> None:
        buffer = self._buffer_for(row)
        if not self.has_steps:
            buffer.declare_events(self._config.event_names)
        if row.labels != self._labels:
            buffer.set_provenance(
                **{k: self.provenance.get(k) for k in self._labels} | {**row.labels}
            )
            self._labels = row.labels
        if new_episode:
            buffer.start_episode(row.observation, stamp_ns=row.start_ns, same_take=not new_take)
        extras = None
        if self._has_proposal:
            extras = {
                PROPOSAL: np.full(row.action.shape, np.nan)
                if row.proposal is None
                else row.proposal
            }
        buffer.add(
            row.action, row.reward, row.next_observation, row.terminated, row.truncated, row.events,
            extras=extras, stamp_ns=row.end_ns,
        )  # fmt: skip
        self.has_steps = True
        if row.success is not None:
            with suppress(DiskFullError):  # the step is stored, with its event
                buffer.label(buffer.view().episodes - 1, success=row.success)

    def end_episode(self) -> None:
        if self.buffer is not None:
            self.buffer.end_episode()

    def protect(self, event: str) -> None:
        if self.buffer is not None and self.has_steps:
            wanted = self.buffer.settings.rare.events
            with suppress(DiskFullError):
                if wanted is None or event in wanted:
                    self.buffer.mark(event, flag=False)

    def note(self, content: Mapping[str, Any]) -> bool:
        """Return whether it was kept."""
        if self.buffer is not None and self.has_steps:
            with suppress(DiskFullError):
                self.buffer.note(**content)
                return True
        return False

    def _buffer_for(self, step: Row) -> ReplayBuffer:
        if self.buffer is None:
            self.found = self.found or describe(self._extractors)
            self.buffer = ReplayBuffer.create(
                self.path,
                **self._columns(step),
                definitions=self._config.definitions() | {"found": self.found},
                provenance=self.provenance,
                **self._config.settings,
            )
        elif not self._configured:
            # Only now, so that a run that is refused or records nothing evicts nothing.
            self.buffer.configure(**self._config.settings)
            self.restart_provenance()
        self._configured = True
        return self.buffer

    def _columns(self, step: Row) -> dict[str, Any]:
        proposal = (np.result_type(step.action, np.float32), step.action.shape)
        return {
            "observation": {
                name: each.camera if isinstance(each, Frame) else (each.dtype, each.shape)
                for name, each in step.next_observation.items()
            },
            "action": (step.action.dtype, step.action.shape),
            "reward": self._config.reward is not None,
            "extras": {PROPOSAL: proposal} if self._has_proposal else None,
        }

    def close(self) -> None:
        if self.buffer is not None:
            self.buffer.close()
