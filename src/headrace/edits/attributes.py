"""Reads and changes the attributes of any op, without knowing the op."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")


def attributes_of(item: object) -> dict[str, Any]:
    """Those of an op, or of a record among its attributes. Anything else has none."""
    if not dataclasses.is_dataclass(item) or isinstance(item, type):
        return {}
    return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}


def mapped(item: T, change: Callable[[Any], Any]) -> T:
    """An op with `change` applied to each leaf of its attributes. Unchanged, it is the same op."""
    if isinstance(item, tuple):
        parts = tuple(mapped(part, change) for part in item)
        same = all(new is old for new, old in zip(parts, item, strict=True))
        return cast(T, item if same else parts)
    if attributes := attributes_of(item):
        values = {name: mapped(value, change) for name, value in attributes.items()}
        changed = {name: value for name, value in values.items() if value is not attributes[name]}
        return dataclasses.replace(cast(Any, item), **changed) if changed else item
    return cast(T, change(item))
