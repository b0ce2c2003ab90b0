"""Checks the types of what a recipe or a log holds, with a message that names place and cause.

A pack's loader has no pydantic, so import this only where such a file is read.
"""

import dataclasses
import reprlib
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

_Schema = TypeVar("_Schema", bound="Schema")
_Fields = TypeVar("_Fields")
_CAUSES = {
    "int_type": "only whole numbers will do",
    "list_type": "write a list, in brackets",
    "model_type": "it should be a table",
    "dict_type": "it should be a table",
}


class Schema(BaseModel):
    """Converts nothing, since the values are later written into C source."""

    model_config = ConfigDict(strict=True, defer_build=True)


def validated(schema: type[_Schema], value: object, *place: str) -> _Schema:
    """Raises ValueError. `place` has the keys that lead to the value."""
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        *outer, last = (*place, *map(str, first["loc"])) or ("it",)
        if first["type"] == "missing":
            raise ValueError(f"{'.'.join(outer) or 'it'} has no {last!r}") from None
        if first["type"] == "extra_forbidden":
            raise ValueError(f"{'.'.join(outer) or 'it'} has the unknown key {last!r}") from None
        cause = _CAUSES.get(first["type"], first["msg"].replace("Input", "it"))
        found = reprlib.repr(first["input"])
        raise ValueError(f"{'.'.join([*outer, last])} is {found}: {cause}") from None


def built(kind: type[_Fields], value: object, *place: str, **given: object) -> _Fields:
    """A dataclass of plain fields, from a table that has no other keys. It lacks those `given`."""
    key: Any = kind  # mypy does not take a class for hashable
    return kind(**dict(validated(_schema_of(key, tuple(given)), value, *place)), **given)


class _Closed(Schema):
    model_config = ConfigDict(extra="forbid")


@cache
def _schema_of(kind: Any, left_out: tuple[str, ...]) -> type[Schema]:
    fields: dict[str, Any] = {
        field.name: (field.type, ... if field.default is dataclasses.MISSING else field.default)
        for field in dataclasses.fields(kind)
        if field.name not in left_out
    }
    return create_model(kind.__name__, __base__=_Closed, **fields)
