"""The columns of a batch: those of the buffers, less what is left out, and at their new sizes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from replay_buffer_ros.checks import check_choice
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.store import (
    Camera,
    Field,
    ReplayBuffer,
    Schema,
    clash,
    differences,
    is_image,
)


def batch_schema(buffers: Sequence[ReplayBuffer], options: Options) -> Schema:
    """Buffers may differ in how they keep frames, and in all that the options leave out."""
    schemas = [_as_sampled(buffer.schema, options) for buffer in buffers]
    for buffer, schema in zip(buffers[1:], schemas[1:], strict=True):
        if changed := differences(schemas[0].to_json(), schema.to_json()):
            raise InvalidInputError(
                f"{buffers[0].path} and {buffer.path} differ: {'; '.join(changed)}"
            )
    shared = [name for name in schemas[0].values if name != "reward"]
    distinct = {repr(each.schema.definitions.get("found")): each for each in buffers}
    for one, other in combinations(distinct.values(), 2):
        if reason := clash(one.schema, other.schema, shared):
            raise InvalidInputError(f"{one.path} and {other.path} differ: {reason}")
    cameras = {
        name: Camera(field.shape, "raw", field.dtype)
        for name, field in schemas[0].observation.items()
        if name in options.resize or any(is_image(each.schema, name) for each in buffers)
    }
    return replace(schemas[0], observation={**schemas[0].observation, **cameras})


def _as_sampled(schema: Schema, options: Options) -> Schema:
    names, extras = options.observations or list(schema.observation), schema.extras
    for name in names:
        check_choice("observation", name, schema.observation)
    if options.observations:
        extras = {name: each for name, each in extras.items() if f"extra.{name}" in options.columns}
    fields = {
        name: Field(schema.observation[name].dtype, schema.observation[name].shape)
        for name in names
    }
    for name, size in options.resize.items():
        check_choice("observation", name, fields)
        field = check_image(name, fields[name])
        fields[name] = Field.parse(
            f"{name!r} when resized", (field.dtype, (*size, *field.shape[2:]))
        )
    # Topics may differ between robots, so definitions are not compared.
    return Schema(fields, schema.action, schema.has_reward, extras)


def check_image(name: str, field: Field) -> Field:
    if len(field.shape) not in (2, 3):
        raise InvalidInputError(f"{name!r} is {field}, which is no image")
    return field


def image_names(schema: Schema, options: Options) -> Sequence[str]:
    """The observations that are images: [height, width] or [height, width, channels]."""
    if options.images is None:
        return [name for name, field in schema.observation.items() if isinstance(field, Camera)]
    for name in options.images:
        check_choice("observation", name, schema.observation)
        check_image(name, schema.observation[name])
    return options.images


def decoded_names(buffers: Sequence[ReplayBuffer], schema: Schema) -> list[str]:
    """The observations whose values are not simply copied from their column."""
    return [
        name
        for name, field in schema.observation.items()
        if any(
            f"observation/{name}" in each.schema.encoded
            or each.schema.observation[name].shape != field.shape
            for each in buffers
        )
    ]
