"""Function calls."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.tensorflow.registry import Site, converts
from headrace.ops.tensor import Node, Tensor
from headrace.ops.views import identity


@converts("PartitionedCall", "StatefulPartitionedCall")
def call(*arguments: Tensor, site: Site, f: str) -> Sequence[Tensor] | Node:
    results, effects = site.scope.call(f, arguments)
    with site.graph.control_dependencies(effects):
        return [identity(x) for x in results] or site.graph.group([])
