"""Converters: plain functions from a TensorFlow op to core ops.

Positional parameters are the node's inputs. Keyword-only ones are its attributes, with
TensorFlow's defaults, since files leave those out. One named `site` gets the `Site`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from headrace._immutable import immutable
from headrace.analysis.constants import constant_value, sources_of_constant
from headrace.errors import MAX_OUTPUTS, UnsupportedError
from headrace.formats.dataflow.definitions import NodeDef, Unreadable
from headrace.formats.tensorflow.attributes import WITHOUT_EFFECT, WORDS
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor

if TYPE_CHECKING:
    from headrace.formats.tensorflow.importer import Scope

# The name of each output's argument. Where an argument is a list, the node decides them.
Outputs: TypeAlias = Sequence[str] | Callable[[NodeDef], Sequence[str]]


@dataclass
class Site:
    """The node that is being converted, for converters that need more than its operands."""

    scope: Scope
    node: NodeDef
    baked: list[Tensor] = field(default_factory=list)

    @property
    def graph(self) -> Builder:
        return self.scope.graph

    def knows(self, x: Tensor) -> bool:
        """Whether an input is a constant, and so can become an attribute."""
        return constant_value(x) is not None

    def integers(self, x: Tensor) -> tuple[int, ...]:
        """The elements of an input that becomes an attribute. Feeding it will be refused."""
        value = constant_value(x)
        if value is None:
            raise UnsupportedError(f"its input '{x.name}' must be a constant.")
        self.baked += sources_of_constant(x)
        return tuple(int(item) for item in value.flat)

    def integer(self, x: Tensor) -> int:
        (value,) = self.integers(x)
        return value


@immutable
class Converter:
    function: Callable[..., Tensor | Sequence[Tensor] | Node]
    keywords: frozenset[str]
    outputs: Outputs
    ignored: frozenset[str]

    def output_arguments(self, node: NodeDef) -> Sequence[str]:
        return self.outputs(node) if callable(self.outputs) else self.outputs

    def __call__(self, site: Site, inputs: Sequence[Tensor]) -> Tensor | Sequence[Tensor] | Node:
        options: dict[str, Any] = {"site": site} if "site" in self.keywords else {}
        for name, value in site.node.attributes.items():
            if name in self.keywords:
                if isinstance(value, Unreadable):
                    raise UnsupportedError(f"its attribute '{name}' holds {value.what}.")
                if name in WORDS:
                    require(value in WORDS[name], f"the {name} '{value}'")
                options[name] = value
            elif not (name in self.ignored or name.startswith("_")):  # a note to the runtime
                raise UnsupportedError(f"its attribute '{name}' is not supported.")
        return self.function(*inputs, **options)


class _Converters(Mapping[str, Converter]):
    """Imports the families of converters as they are needed."""

    def __init__(self) -> None:
        self.registered: dict[str, Converter] = {}

    def __getitem__(self, op: str) -> Converter:
        import headrace.formats.tensorflow.ops  # noqa: F401

        return self.registered.get(op) or self._all()[op]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def _all(self) -> dict[str, Converter]:
        import headrace.formats.tensorflow.ops.rare  # noqa: F401

        return self.registered


CONVERTERS = _Converters()

F = TypeVar("F", bound=Callable[..., Tensor | Sequence[Tensor] | Node])


def converts(*ops: str, outputs: Outputs = (), ignoring: Sequence[str] = ()) -> Callable[[F], F]:
    """Registers a converter.

    `outputs` names the op's output arguments where it has several, as functions refer to them.
    `ignoring` names attributes that do not change the result; any other unknown one is refused.
    """

    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        converter = Converter(function, keywords, outputs, WITHOUT_EFFECT.union(ignoring))
        CONVERTERS.registered.update(dict.fromkeys(ops, converter))
        return function

    return register


def counted(**arguments: str | None) -> Outputs:
    """For output arguments that are lists: each with the attribute that tells its length."""

    def count(node: NodeDef, attribute: str | None) -> int:
        given = 1 if attribute is None else node.attributes.get(attribute, 0)
        return min(given, MAX_OUTPUTS) if isinstance(given, int) else len(given)

    return lambda node: [name for name, by in arguments.items() for _ in range(count(node, by))]


def require(supported: object, what: str) -> None:
    """Refuses a form of an op that headrace would get wrong."""
    if not supported:
        raise UnsupportedError(f"{what} is not supported.")


def raw_bytes(attribute: str) -> bytes:
    """The bytes of a string attribute, which need not be UTF-8."""
    return attribute.encode(errors="surrogateescape")
