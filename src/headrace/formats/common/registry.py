"""Converters: plain functions from a format's op to core ops.

Positional parameters are the node's inputs. Keyword-only ones are its attributes, with the format's
defaults, since files leave those out. One named `site` gets the `Site`. Each format's `converts`
files its converters under the names of their ops.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from headrace.analysis.constants import constant_value, sources_of_constant
from headrace.errors import UnsupportedError
from headrace.formats.common.signatures import checked_call, signature_of
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array

T = TypeVar("T")


@dataclass
class Site:
    """The context of the node that is being converted. Each format adds its node and its scope."""

    graph: Builder
    baked: list[Tensor] = field(default_factory=list, init=False)

    def known(self, x: Tensor) -> Array | None:
        """The value of an input, if it is a constant. Feeding it will then be refused."""
        value = constant_value(x)
        if value is not None:
            self.baked += sources_of_constant(x)
        return value


@dataclass
class Converter:
    """A function, and the attributes that it need not read since they change no result."""

    function: Callable[..., Any]
    ignored: frozenset[str] = frozenset()

    @functools.cached_property
    def keywords(self) -> frozenset[str]:
        parameters = signature_of(self.function).parameters.values()
        return frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)

    def apply(self, site: Site, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        """Calls the function. An attribute that it neither takes nor ignores is refused."""
        options = {
            k: x for k, x in attributes.items() if k in self.keywords or k not in self.ignored
        }
        if "site" in self.keywords:
            options["site"] = site
        return checked_call(self.function, *inputs, **options)


def require(supported: object, what: str) -> None:
    """Refuses a form of an op that headrace would get wrong."""
    if not supported:
        raise UnsupportedError(f"{what} is not supported.")


def chosen(choices: Mapping[str, T], word: str, attribute: str) -> T:
    require(word in choices, f"the {attribute} '{word}'")
    return choices[word]
