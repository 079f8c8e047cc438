"""Keeps a file's names free for its own tensors while converters generate others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from headrace.functional.builder import Builder


@contextmanager
def reserved(graph: Builder, prefix: str, wanted: Iterable[str]) -> Iterator[dict[str, str]]:
    """The name in the graph for each one in the file. Branches may use equal names."""
    names, full = graph.ir.names, {}
    with names.under(prefix):
        for name in dict.fromkeys(wanted):
            full[name] = names.generated(name)
            names.reserved.add(full[name])
    try:
        yield full
    finally:
        names.reserved.difference_update(full.values())
