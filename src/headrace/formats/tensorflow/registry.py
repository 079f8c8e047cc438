"""Registers the converters of TensorFlow's ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from headrace.errors import MAX_OUTPUTS, UnsupportedError
from headrace.formats.common import registry
from headrace.formats.common.registry import require
from headrace.formats.dataflow.definitions import NodeDef, Unreadable
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.attributes import WITHOUT_EFFECT, WORDS
from headrace.functional.tensor import Node, Tensor

# The name of each output's argument. Where an argument is a list, the node decides them.
Outputs: TypeAlias = Sequence[str] | Callable[[NodeDef], Sequence[str]]


@dataclass
class Converter(registry.Converter):
    outputs: Outputs = ()

    def __call__(self, site: Site, inputs: Sequence[Tensor]) -> Any:
        attributes = site.node.attributes
        for name in filter(self.keywords.__contains__, attributes):
            if isinstance(value := attributes[name], Unreadable):
                raise UnsupportedError(f"its attribute '{name}' holds {value.what}.")
            if name in WORDS:
                require(value in WORDS[name], f"the {name} '{value}'")
        # One with an underscore is a note to the runtime.
        stated = {k: x for k, x in attributes.items() if k[:1] != "_" or k in self.keywords}
        return self.apply(site, inputs, stated)


REGISTERED: dict[str, Converter] = {}

F = TypeVar("F", bound=Callable[..., Tensor | Sequence[Tensor] | Node])


def converts(*ops: str, outputs: Outputs = (), ignoring: Sequence[str] = ()) -> Callable[[F], F]:
    """Registers a converter.

    `outputs` names the op's output arguments where it has several, as functions refer to them.
    `ignoring` names attributes that do not change the result; any other unknown one is refused.
    """

    def register(function: F) -> F:
        converter = Converter(function, WITHOUT_EFFECT.union(ignoring), outputs)
        REGISTERED.update(dict.fromkeys(ops, converter))
        return function

    return register


def counted(**arguments: str | None) -> Outputs:
    """For output arguments that are lists: each with the attribute that tells its length."""

    def count(node: NodeDef, attribute: str | None) -> int:
        given = 1 if attribute is None else node.attributes.get(attribute, 0)
        if isinstance(given, tuple):
            return len(given)
        return min(given, MAX_OUTPUTS) if isinstance(given, int) else 0

    return lambda node: [name for name, by in arguments.items() for _ in range(count(node, by))]


def raw_bytes(attribute: str) -> bytes:
    """The bytes of a string attribute, which need not be UTF-8."""
    return attribute.encode(errors="surrogateescape")
