"""Registers the converters of SameDiff's ops.

Their keywords are an op's arguments (`ints`, `floats`, `flags`, `dimensions` and `scalar`) and its
properties.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from headrace.formats.common import registry
from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.functional.tensor import Tensor

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Flags: TypeAlias = tuple[bool, ...]
Function: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]

# All that an op's kernel is given. Its properties are Java's fields, which only repeat these.
_ARGUMENTS = {
    "ints": "integer argument list",
    "floats": "float argument list",
    "flags": "boolean argument list",
    "strings": "string argument list",
    "dimensions": "list of dimensions",
    "scalar": "scalar",
}


class Converter(registry.Converter):
    def __call__(self, site: Site, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The results have the dtypes that the file declares for them."""
        given = site.node.attributes
        for name, kind in _ARGUMENTS.items():
            # Later releases give old ops new arguments, whose meaning must not be lost.
            unread = [] if name in self.keywords else _significant(name, given)
            require(not unread, f"the {kind} {unread}")
        built = self.apply(site, inputs, {key: given[key] for key in self.keywords & given.keys()})
        results, dtypes = [built] if isinstance(built, Tensor) else built, given["Tout"]
        require(len(results) >= len(dtypes), f"a form with {len(dtypes)} results")
        return [
            x if x.type.items or x.dtype == dtype else x.astype(dtype)
            for x, dtype in zip(results, dtypes, strict=False)
        ]


def _significant(name: str, given: Mapping[str, Any]) -> list[Any]:
    """An argument's items. A legacy op's floats may only repeat its scalar, or be scratch zeros."""
    items: list[Any] = np.ravel(given.get(name, ())).tolist()
    if name == "floats" and not given.get("_positional"):
        idle = np.append(given.get("scalar", ()), 0).astype(np.float32)
        return [item for item in items if np.float32(item) not in idle]
    return items


CONVERTERS: dict[str, Converter] = {}

F = TypeVar("F", bound=Function)


def converts(*ops: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        CONVERTERS.update(dict.fromkeys(ops, Converter(function)))
        return function

    return register


T = TypeVar("T")


def filled(given: Sequence[T], *defaults: T) -> list[T]:
    """The arguments, of which the last may be left out. More than are known cannot be read."""
    require(len(given) <= len(defaults), f"the argument list {list(given)}")
    return [*given, *defaults[len(given) :]]
