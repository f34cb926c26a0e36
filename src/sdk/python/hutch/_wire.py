"""Between Python's values and the API's: JSON, query strings and typed replies."""

from __future__ import annotations

import base64
import dataclasses
import functools
import json
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import quote

from .errors import InternalError
from .models import Checkpoint, Mode

T = TypeVar("T")
Json = dict[str, Any]
CHUNK_BYTES = 256 * 1024


def _plain(value: object) -> object:
    if isinstance(value, Checkpoint):
        return value.id
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, Iterable) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


def encode_json(fields: Mapping[str, object]) -> bytes:
    given = {name: value for name, value in fields.items() if value is not None}
    return json.dumps(given, default=_plain, ensure_ascii=False, allow_nan=False).encode()


def escape(value: object) -> str:
    """One segment of a route, or one value in a query."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Checkpoint):
        return value.id
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    exact = value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")
    return quote(exact, safe="")


def encode_query(query: Mapping[str, object]) -> str:
    pairs = [
        f"{name}={escape(value)}"
        for name, given in query.items()
        for value in (given if isinstance(given, list) else [given])
        if value is not None
    ]
    return "?" + "&".join(pairs) if pairs else ""


def as_bytes(data: str | bytes | bytearray | memoryview) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(data)


_CONVERSIONS: dict[object, Callable[[Any], object]] = {
    bytes: lambda data: data if isinstance(data, bytes) else base64.b64decode(data),
    datetime: lambda text: datetime.fromisoformat(text.replace("Z", "+00:00")),
    Mode: lambda text: int(text, 8),
}
_fields_of = functools.cache(typing.get_type_hints)


def _convert(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (typing.Union, types.UnionType) and arguments[1:] == (type(None),):
        return _convert(arguments[0], value)
    if origin is list:
        return [_convert(arguments[0], item) for item in value]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = _fields_of(kind).items()
        return kind(**{name: _convert(hint, value.get(name)) for name, hint in fields})
    return _CONVERSIONS[kind](value) if kind in _CONVERSIONS else value


def decode(kind: type[T], value: Any) -> T:
    """Fields that a newer daemon has added are passed over."""
    try:
        return typing.cast(T, _convert(kind, value))
    except (AttributeError, TypeError, ValueError) as error:
        raise InternalError(f"the daemon's {kind.__name__} cannot be read: {error}") from error
