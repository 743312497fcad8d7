"""Rows on disk. Other packages use the store only through these names."""

from replay_buffer_ros.store.buffer import ReplayBuffer
from replay_buffer_ros.store.creation import check_free, check_vacant, plan_at
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.journal import Provenance, plain_json
from replay_buffer_ros.store.format.layout import (
    PRIORITIES,
    changed_settings,
    overhead_bytes,
    plan_buffer,
)
from replay_buffer_ros.store.format.manifest import Manifest, read_manifest
from replay_buffer_ros.store.format.schema import (
    BUFFER_SHIFT,
    FIRST,
    MAX_AXES,
    MAX_BUFFERS,
    MAX_EVENT_CLASSES,
    MAX_FIELDS,
    REWARD,
    ROW_BITS,
    ROW_MASK,
    SESSION_BITS,
    TERMINATED,
    TRUNCATED,
    Array,
    Field,
    FieldSpec,
    Rows,
    Schema,
    cast_exactly,
    differences,
)
from replay_buffer_ros.store.population import CHOSEN, ORDINARY, STRATA, Filter, Population, Strata
from replay_buffer_ros.store.repair import repair
from replay_buffer_ros.store.retention import sizing
from replay_buffer_ros.store.retention.fitting import misfit
from replay_buffer_ros.store.retention.incidents import Incident, bits_of
from replay_buffer_ros.store.retention.reservoir import GOLDEN, mix, random_keys
from replay_buffer_ros.store.retention.settings import MAX_CAPACITY, Protection, Settings
from replay_buffer_ros.store.retention.sizing import chance_of_event
from replay_buffer_ros.store.runs import FOREVER, Runs
from replay_buffer_ros.store.snapshots import snapshot_path
from replay_buffer_ros.store.summary import summarise
from replay_buffer_ros.store.tables.table import block_rows
from replay_buffer_ros.store.verification import verify
from replay_buffer_ros.store.view import Placement, View

__all__ = [
    "BUFFER_SHIFT",
    "CHOSEN",
    "FIRST",
    "FOREVER",
    "GOLDEN",
    "MAX_AXES",
    "MAX_BUFFERS",
    "MAX_CAPACITY",
    "MAX_EVENT_CLASSES",
    "MAX_FIELDS",
    "ORDINARY",
    "PRIORITIES",
    "REWARD",
    "ROW_BITS",
    "ROW_MASK",
    "SESSION_BITS",
    "STRATA",
    "TERMINATED",
    "TRUNCATED",
    "Array",
    "Field",
    "FieldSpec",
    "Filter",
    "Incident",
    "Manifest",
    "Placement",
    "Population",
    "Protection",
    "Provenance",
    "ReplayBuffer",
    "Rows",
    "Runs",
    "Schema",
    "Settings",
    "Strata",
    "View",
    "bits_of",
    "block_rows",
    "cast_exactly",
    "chance_of_event",
    "changed_settings",
    "check_free",
    "check_vacant",
    "differences",
    "metadata",
    "misfit",
    "mix",
    "overhead_bytes",
    "plain_json",
    "plan_at",
    "plan_buffer",
    "random_keys",
    "read_manifest",
    "repair",
    "sizing",
    "snapshot_path",
    "summarise",
    "verify",
]  # fmt: skip
