"""Pairs the weights of a file with a graph's variables, by a mapping and then by their names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from headrace.errors import GraphError, UnknownNameError
from headrace.formats.weights_alone.names import KERAS_WEIGHTS, Weight, by_position, canonical
from headrace.functional.builder import Builder, Key
from headrace.functional.tensor import Tensor
from headrace.ir.names import quoted
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Variable, storage_of

T = TypeVar("T")


def weights_of(graph: Builder) -> list[Tensor]:
    """The variables, without the states of stateful layers."""
    return [x for x in graph.variables.values() if storage_of(x).settings.get("role") != "state"]


class Matcher:
    """`pairs` gives each tensor the index of its weight. `settled` has those that need no other."""

    def __init__(self, graph: Builder, weights: Sequence[Weight]) -> None:
        self._graph, self._weights = graph, weights
        self._stored = [[x.name, *x.others] for x in weights]
        self._names = {x: [x.name] for x in graph.ir.sources(Constant).values()}
        self._names |= _names_of_variables(graph)
        for alias, x in graph.ir.names.aliases.items():
            self._names.get(x, []).append(alias)
        self.pairs: dict[Tensor, int] = {}
        self.settled: set[int] = set()

    def follow(self, mapping: Mapping[str, Key | None]) -> None:
        """A key is a weight or a scope of the file. The longest one decides."""
        whole, under = _index(enumerate(self._stored), _itself), defaultdict(set)
        for index, names in enumerate(self._stored):
            for name in names:
                for end in (i for i, letter in enumerate(name) if letter == "/"):
                    under[name[:end]].add((index, name[end:]))
        targets = _index(self._names.items(), _respelt)
        for key in sorted(mapping, key=lambda key: (key not in whole, -len(key))):
            target, scope = mapping[key], key.rstrip("/")
            if key not in whole and scope not in under:
                raise UnknownNameError(
                    f"The file has no weight or scope named '{key}'. The keys of mapping= are its "
                    f"names, such as {quoted((x.name for x in self._weights), 4)}."
                )
            if len(whole.get(key, ())) > 1:
                raise GraphError(f"Several weights of the file go by the name '{key}'.")
            rests = [(i, "") for i in whole[key]] if key in whole else sorted(under[scope])
            rests = [(i, rest) for i, rest in rests if i not in self.settled]
            if target is None:
                self.settled.update(i for i, _ in rests)
            elif key in whole:
                for index, _ in rests:
                    self._pair(self._source(target), [index])
            else:
                prefix = (target if isinstance(target, str) else target.name).rstrip("/")
                new = [(i, (prefix + rest).lstrip("/")) for i, rest in rests]
                found = [(x, i) for i, name in new for x in targets.get(canonical(name), ())]
                if rests and not found:
                    raise GraphError(f"No weight under '{key}' has a variable under '{prefix}'.")
                for x, index in found:
                    self._pair(x, [index])
                for index, _ in rests:  # one that found none must not match by its old name
                    self._stored[index] = []

    def match_names(self) -> None:
        """Equal names come first, then other spellings, and last those with more scopes before."""
        self._match(_itself, _itself)
        self._match(_respelt, _respelt)
        self._names = {x: own for x, own in self._names.items() if _is_variable(x)}
        self._match(_tails, _respelt)
        self._match(_respelt, _tails)
        self._match(_wrapped, _itself)

    def _match(self, of_weight: _Spell, of_tensor: _Spell) -> None:
        left = ((i, names) for i, names in enumerate(self._stored) if i not in self.settled)
        index, takers = _index(left, of_weight), dict[int, Tensor]()
        for x, names in self._names.items():
            keys = [key for name in names for key in of_tensor(name)] if x not in self.pairs else []
            if found := sorted({i for key in keys for i in index.get(key, ())}):
                found = self._without_slots(found)
                if (other := takers.setdefault(found[0], x)) is not x:
                    raise GraphError(
                        f"The weight '{self._weights[found[0]].name}' could be '{other.name}' or "
                        f"'{x.name}'. Say which with mapping=."
                    )
                self._pair(x, found)

    def _without_slots(self, found: list[int]) -> list[int]:
        """An optimiser names its slots after their variable, as in `Adam/m/dense/kernel`."""
        own = {canonical(name) for i in found for name in self._stored[i]}
        kept = [i for i in found if not any(own & set(_tails(x)[1:]) for x in self._stored[i])]
        return kept or found

    def _pair(self, x: Tensor, found: Sequence[int]) -> None:
        """A file may hold a shared weight several times."""
        first, *others = (self._weights[i] for i in (self.pairs.get(x, found[0]), *found))
        if rivals := [y.name for y in others if y is not first and not _equal(first, y)]:
            raise GraphError(
                f"'{x.name}' could be any of the weights {quoted([first.name, *rivals])}. "
                "Say which with mapping=."
            )
        self.pairs[x] = found[0]
        self.settled.update(found)

    def _source(self, key: Key) -> Tensor:
        x = self._graph[key]
        if not isinstance(x.producer.op, Constant | Variable):
            raise GraphError(f"'{x.name}' is not a variable or a constant, and takes no weight.")
        return x


_Spell = Callable[[str], list[str]]


def _itself(name: str) -> list[str]:
    return [name]


def _respelt(name: str) -> list[str]:
    return [canonical(name)]


def _tails(name: str) -> list[str]:
    """The name without more and more of its scopes. One always stays."""
    parts = canonical(name).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts) - 1)]


def _wrapped(name: str) -> list[str]:
    """Keras 3 has the own name of a wrapper's layer where a graph has `layer`."""
    split = (tail.rsplit("/", 2) for tail in _tails(name))
    return [f"{parts[0]}/layer/{parts[2]}" for parts in split if len(parts) == 3]


def _index(named: Iterable[tuple[T, Sequence[str]]], spell: _Spell) -> dict[str, list[T]]:
    found: defaultdict[str, list[T]] = defaultdict(list)
    for owner, names in named:
        for key in {key for name in names for key in spell(name)}:
            found[key].append(owner)
    return dict(found)


def _equal(a: Weight, b: Weight) -> bool:
    return np.array_equal(a.array, b.array)


def _is_variable(x: Tensor) -> bool:
    return isinstance(x.producer.op, Variable)


def _names_of_variables(graph: Builder) -> dict[Tensor, list[str]]:
    """Each one's name, and its place among those of its layer."""
    layers: defaultdict[str, list[Tensor]] = defaultdict(list)
    for x in weights_of(graph):
        layers[canonical(x.name).rpartition("/")[0]].append(x)

    def rank(x: Tensor) -> int:
        own = canonical(x.name).rpartition("/")[2]
        return KERAS_WEIGHTS.index(own) if own in KERAS_WEIGHTS else len(KERAS_WEIGHTS)

    return {
        x: [x.name, by_position(layer, index, len(own))]
        for layer, own in layers.items()
        for index, x in enumerate(sorted(own, key=rank))
    }
