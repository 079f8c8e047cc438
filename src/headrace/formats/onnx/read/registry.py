"""Converters: plain functions from an ONNX op to core ops.

Positional parameters are the node's inputs, with None for one that is left out. Keyword-only ones
are its attributes, with the standard's defaults. One named `site` gets the `Site`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from onnx import AttributeProto, NodeProto, helper

from headrace.analysis.constants import constant_value, sources_of_constant
from headrace.errors import UnsupportedError
from headrace.formats.onnx.read.tensors import read_tensor
from headrace.formats.onnx.read.values import Maybe, Narrow, Value, plain
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array

if TYPE_CHECKING:
    from headrace.formats.onnx.read.importer import Scope

Built: TypeAlias = Value | Sequence[Value | None]


@dataclass
class Site:
    """The node that is being converted, for converters that need more than its operands."""

    scope: Scope
    node: NodeProto
    attributes: Mapping[str, AttributeProto]  # with a function's references resolved
    baked: list[Tensor] = field(default_factory=list)

    @property
    def graph(self) -> Builder:
        return self.scope.graph

    def wants(self, output: int) -> bool:
        return any(self.node.output[output : output + 1])

    def known(self, x: Tensor) -> Array | None:
        """The value of an input, if it is a constant. Feeding it will then be refused."""
        value = constant_value(x)
        if value is not None:
            self.baked += sources_of_constant(x)
        return value

    def integers(self, x: Tensor) -> tuple[int, ...] | None:
        value = self.known(x)
        return None if value is None else tuple(int(item) for item in value.flat)

    def options(self) -> dict[str, Any]:
        """The attributes as numbers, text, arrays and tuples. Graphs and types stay messages."""
        return {name: self._plain(attribute) for name, attribute in self.attributes.items()}

    def _plain(self, attribute: AttributeProto) -> Any:
        def one(item: Any) -> Any:
            if isinstance(item, bytes):
                return item.decode(errors="surrogateescape")
            return read_tensor(item, self.scope.library.path) if hasattr(item, "dims") else item

        value = helper.get_attribute_value(attribute)
        return tuple(map(one, value)) if isinstance(value, list) else one(value)


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Built]
    takes_site: bool
    ignored: frozenset[str]
    any_value: bool

    def __call__(self, site: Site, inputs: Sequence[Value | None]) -> Sequence[Value | None]:
        options = {name: x for name, x in site.options().items() if name not in self.ignored}
        if self.takes_site:
            options["site"] = site
        operands = [x if self.any_value or x is None else plain(x) for x in inputs]
        built = self.function(*operands, **options)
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
        takes_site = "site" in inspect.signature(function).parameters
        converter = Converter(function, takes_site, frozenset(ignoring), any_value)
        for op in ops:
            CONVERTERS.setdefault((domain, op), {})[since] = converter
        return function

    return register


def require(supported: object, what: str) -> None:
    """Refuses a form of an op that headrace would get wrong."""
    if not supported:
        raise UnsupportedError(f"{what} is not supported.")


T = TypeVar("T")


def chosen(choices: Mapping[str, T], word: str, attribute: str) -> T:
    require(word in choices, f"the {attribute} '{word}'")
    return choices[word]
