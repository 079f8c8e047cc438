"""Calls, branches and loops, resource variables and hash tables."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.tflite.registry import Site, converts
from headrace.formats.tflite.state import resource_variable
from headrace.formats.tflite.tensors import dtype_of
from headrace.functional.array.manipulation import identity, reshape
from headrace.functional.tensor import Tensor
from headrace.ops.control.flow import add_cond, add_loop


# A composite's attributes serve accelerators. Its subgraph says what it computes.
@converts(
    "STABLEHLO_COMPOSITE",
    ignoring=["name", "composite_attributes", "composite_attributes_format", "version"],
    levels=True,
)
def composite(*inputs: Tensor, site: Site, decomposition_subgraph_index: int = 0) -> list[Tensor]:
    return [identity(x) for x in site.scope.call(decomposition_subgraph_index, inputs)[0]]


@converts("IF", levels=True)
def if_else(
    condition: Tensor,
    *arguments: Tensor,
    site: Site,
    then_subgraph_index: int = 0,
    else_subgraph_index: int = 0,
) -> Sequence[Tensor]:
    def build(index: int) -> Sequence[Tensor]:
        return site.scope.call(index, arguments)[0]

    branches = [functools.partial(build, i) for i in (then_subgraph_index, else_subgraph_index)]
    return add_cond(reshape(condition, []), branches).outputs


@converts("WHILE", levels=True)
def while_loop(
    *state: Tensor, site: Site, cond_subgraph_index: int = 0, body_subgraph_index: int = 0
) -> Sequence[Tensor]:
    # What the body only hands through is an outer tensor here, and no part of the state.
    graph, body = site.graph, site.scope.library.model.subgraph(body_subgraph_index)
    pairs = enumerate(zip(body.inputs, body.outputs, strict=True))
    moving = [place for place, (given, result) in pairs if given is not result]

    def updated(parts: Sequence[Tensor]) -> list[Tensor]:
        current = dict(zip(moving, parts, strict=True))
        return [current.get(place, x) for place, x in enumerate(state)]

    def step(*parts: Tensor) -> list[Tensor]:
        (going,), writes = site.scope.call(cond_subgraph_index, updated(parts))
        with graph.control_dependencies(writes):
            going = reshape(going, [])
        following, _ = site.scope.call(body_subgraph_index, updated(parts))
        return [going, *(following[place] for place in moving)]

    return updated(add_loop(graph, [state[place] for place in moving], step).outputs)


@converts("CALL_ONCE", ignoring=["init_subgraph_index"])
def call_once(*, site: Site) -> Sequence[Tensor]:
    """Its subgraph has run while the model was loaded."""
    require(not site.scope.callers, "an initialiser within another subgraph")
    return []


@converts("VAR_HANDLE", ignoring=["container", "shared_name"], levels=True)
def var_handle(*, site: Site) -> Tensor:
    """A handle is the variable itself, as in TensorFlow's reader."""
    return identity(resource_variable(site.scope, site.operator))


@converts("READ_VARIABLE", levels=True)
def read_variable(handle: Tensor, *, site: Site) -> Sequence[Tensor]:
    with site.graph.control_dependencies(site.scope.writes_to(handle)):
        return site.tensorflow("ReadVariableOp", handle)


@converts("ASSIGN_VARIABLE", levels=True)
def assign_variable(handle: Tensor, value: Tensor, *, site: Site) -> Sequence[Tensor]:
    return site.tensorflow("AssignVariableOp", handle, value)


@converts("HASHTABLE", levels=True)
def hashtable(
    *, site: Site, table_id: int = 0, key_dtype: str = "float32", value_dtype: str = "float32"
) -> Sequence[Tensor]:
    site.scope.library.resources.require_initialised()
    return site.tensorflow(
        "HashTableV2",
        shared_name=f"table {table_id}",
        key_dtype=dtype_of(key_dtype),
        value_dtype=dtype_of(value_dtype),
    )


@converts("HASHTABLE_FIND", levels=True)
def hashtable_find(table: Tensor, keys: Tensor, default: Tensor, *, site: Site) -> Sequence[Tensor]:
    with site.graph.control_dependencies(site.scope.writes_to(table)):
        return site.tensorflow("LookupTableFindV2", table, keys, reshape(default, []))


@converts("HASHTABLE_IMPORT", levels=True)
def hashtable_import(*inputs: Tensor, site: Site) -> Sequence[Tensor]:
    return site.tensorflow("LookupTableImportV2", *inputs)


@converts("HASHTABLE_SIZE", levels=True)
def hashtable_size(table: Tensor, *, site: Site) -> Tensor:
    """LiteRT gives it as a vector."""
    with site.graph.control_dependencies(site.scope.writes_to(table)):
        return site.tensorflow("LookupTableSizeV2", table)[0][None]
