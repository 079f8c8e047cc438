"""Registers the converters of ONNX's ops. An input that a node leaves out is None."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from headrace.formats.common import registry
from headrace.formats.common.registry import require
from headrace.formats.onnx.messages import AttributeProto, NodeProto, attribute_value
from headrace.formats.onnx.read.tensors import read_tensor
from headrace.formats.onnx.read.values import Maybe, Narrow, Value, plain
from headrace.functional.tensor import Tensor

if TYPE_CHECKING:
    from headrace.formats.onnx.read.importer import Scope

Built: TypeAlias = Value | Sequence[Value | None]


@dataclass
class Site(registry.Site):
    scope: Scope
    node: NodeProto
    attributes: Mapping[str, AttributeProto]  # with a function's references resolved

    def wants(self, output: int) -> bool:
        return any(self.node.output[output : output + 1])

    def integers(self, x: Tensor) -> tuple[int, ...] | None:
        value = self.known(x)
        require(value is None or value.dtype.kind not in "Oc", f"{x.type} in place of integers")
        return None if value is None else tuple(int(item) for item in value.flat)

    def options(self) -> dict[str, Any]:
        """The attributes as numbers, text, arrays and tuples. Graphs and types stay messages."""
        return {name: self._plain(attribute) for name, attribute in self.attributes.items()}

    def _plain(self, attribute: AttributeProto) -> Any:
        def one(item: Any) -> Any:
            if isinstance(item, bytes):
                return item.decode(errors="surrogateescape")
            return read_tensor(item, self.scope.library.store) if hasattr(item, "dims") else item

        value = attribute_value(attribute)
        return tuple(map(one, value)) if isinstance(value, list) else one(value)


@dataclass
class Converter(registry.Converter):
    any_value: bool = False

    def __call__(self, site: Site, inputs: Sequence[Value | None]) -> Sequence[Value | None]:
        operands = [x if self.any_value or x is None else plain(x) for x in inputs]
        built: Built = self.apply(site, operands, site.options())
        return [built] if isinstance(built, Tensor | Maybe | Narrow) else built


# By domain and op, and then by the first version that each one serves.
CONVERTERS: dict[tuple[str, str], dict[int, Converter]] = {}

F = TypeVar("F", bound=Callable[..., Built])


def converts(
    *ops: str,
    since: int = 1,
    domain: str = "",
    ignoring: Sequence[str] = (),
    any_value: bool = False,
) -> Callable[[F], F]:
    """Registers a converter, which serves until the version at which another one starts.

    `ignoring` names attributes that do not change the result; any other unknown one is refused.
    With `any_value` it also takes optionals and narrow numbers.
    """

    def register(function: F) -> F:
        converter = Converter(function, frozenset(ignoring), any_value)
        for op in ops:
            CONVERTERS.setdefault((domain, op), {})[since] = converter
        return function

    return register
