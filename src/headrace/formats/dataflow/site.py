"""The context of a converter in a dataflow graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from headrace.analysis.constants import constant_value
from headrace.errors import UnsupportedError
from headrace.formats.common import registry
from headrace.formats.dataflow.definitions import NodeDef
from headrace.functional.tensor import Tensor

if TYPE_CHECKING:
    from headrace.formats.dataflow.scope import Scope


@dataclass
class Site(registry.Site):
    scope: Scope
    node: NodeDef

    def knows(self, x: Tensor) -> bool:
        """Whether an input is a constant, and so can become an attribute."""
        return constant_value(x) is not None

    def integers(self, x: Tensor) -> tuple[int, ...]:
        """The elements of an input that becomes an attribute. Feeding it will be refused."""
        value = self.known(x)
        if value is None or value.dtype.kind in "Oc":
            raise UnsupportedError(f"its input '{x.name}' must be a constant of integers.")
        return tuple(int(item) for item in value.flat)

    def integer(self, x: Tensor) -> int:
        (value,) = self.integers(x)
        return value
