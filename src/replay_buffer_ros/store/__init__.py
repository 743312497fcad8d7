"""Rows on disk. Other packages use the store only through these names."""

from typing import TYPE_CHECKING

from replay_buffer_ros.lazy import lazy_names
from replay_buffer_ros.store.buffer import ReplayBuffer
from replay_buffer_ros.store.creation import check_free, check_vacant, plan_at
from replay_buffer_ros.store.described import LABEL, PROVENANCE, Described, Key, exact_type, kind_of
from replay_buffer_ros.store.episode_list import list_episodes
from replay_buffer_ros.store.filters import Filter, check_known, check_where, filter_keys
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.camera import DEFAULT_QUALITY, Bytes, Camera, Frame, jpeg_shape
from replay_buffer_ros.store.format.field import (
    MAX_AXES,
    Array,
    Field,
    FieldSpec,
    Rows,
    cast_exactly,
)
from replay_buffer_ros.store.format.journal import Provenance, plain_json
from replay_buffer_ros.store.format.layout import (
    PRIORITIES,
    changed_settings,
    overhead_bytes,
    plan_buffer,
)
from replay_buffer_ros.store.format.manifest import Manifest, read_manifest
from replay_buffer_ros.store.format.meaning import (
    DEPTH_UNITS,
    Part,
    clash,
    component_names,
    is_image,
    parts_of,
)
from replay_buffer_ros.store.format.resizing import resized
from replay_buffer_ros.store.format.schema import (
    BUFFER_SHIFT,
    FIRST,
    MAX_BUFFERS,
    MAX_EVENT_CLASSES,
    MAX_FIELDS,
    REWARD,
    ROW_BITS,
    ROW_MASK,
    SESSION_BITS,
    TERMINATED,
    TRUNCATED,
    Schema,
    differences,
    stopped,
)
from replay_buffer_ros.store.labels.giving import episode_runs
from replay_buffer_ros.store.labels.text import label_by_text
from replay_buffer_ros.store.population import CHOSEN, ORDINARY, STRATA, Population, Strata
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
from replay_buffer_ros.store.view import Placement, StoredFrame, View, decode_frames

if TYPE_CHECKING:
    from replay_buffer_ros.store.mirror.copy import Mirror
    from replay_buffer_ros.store.mirror.cutting import cut_piece

# These need pydantic, which would slow every `info`.
__getattr__ = lazy_names(__name__, Mirror="mirror.copy", cut_piece="mirror.cutting")

__all__ = [
    "BUFFER_SHIFT",
    "CHOSEN",
    "DEFAULT_QUALITY",
    "DEPTH_UNITS",
    "FIRST",
    "FOREVER",
    "GOLDEN",
    "LABEL",
    "MAX_AXES",
    "MAX_BUFFERS",
    "MAX_CAPACITY",
    "MAX_EVENT_CLASSES",
    "MAX_FIELDS",
    "ORDINARY",
    "PRIORITIES",
    "PROVENANCE",
    "REWARD",
    "ROW_BITS",
    "ROW_MASK",
    "SESSION_BITS",
    "STRATA",
    "TERMINATED",
    "TRUNCATED",
    "Array",
    "Bytes",
    "Camera",
    "Described",
    "Field",
    "FieldSpec",
    "Filter",
    "Frame",
    "Incident",
    "Key",
    "Manifest",
    "Mirror",
    "Part",
    "Placement",
    "Population",
    "Protection",
    "Provenance",
    "ReplayBuffer",
    "Rows",
    "Runs",
    "Schema",
    "Settings",
    "StoredFrame",
    "Strata",
    "View",
    "bits_of",
    "block_rows",
    "cast_exactly",
    "chance_of_event",
    "changed_settings",
    "check_free",
    "check_known",
    "check_vacant",
    "check_where",
    "clash",
    "component_names",
    "cut_piece",
    "decode_frames",
    "differences",
    "episode_runs",
    "exact_type",
    "filter_keys",
    "is_image",
    "jpeg_shape",
    "kind_of",
    "label_by_text",
    "list_episodes",
    "metadata",
    "misfit",
    "mix",
    "overhead_bytes",
    "parts_of",
    "plain_json",
    "plan_at",
    "plan_buffer",
    "random_keys",
    "read_manifest",
    "repair",
    "resized",
    "sizing",
    "snapshot_path",
    "stopped",
    "summarise",
    "verify",
]
