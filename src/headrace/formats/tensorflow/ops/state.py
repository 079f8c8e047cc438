"""Variables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.errors import UnsupportedError
from headrace.formats.common.limits import checked_count
from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.array import scatters
from headrace.formats.tensorflow.ops.array.slicing import MASKS, gather, gather_nd
from headrace.formats.tensorflow.registry import converts
from headrace.formats.tensorflow.variables import VARIABLES, stored_in
from headrace.functional.array import creation
from headrace.functional.array.manipulation import identity
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, DType
from headrace.ir.types import Shape
from headrace.ops.operands import apply
from headrace.ops.shape.views import behind_identities
from headrace.ops.state.storage import VariableStorage, frozen
from headrace.ops.state.variables import Mode, Update, Variable

_MODES: dict[str, Mode] = {
    "": "assign",
    "Update": "assign",
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Min": "minimum",
    "Max": "maximum",
}
_SCATTERS = {f"Scatter{word}": mode for word, mode in _MODES.items() if word}
_ASSIGNMENTS = {f"Assign{word}": _MODES[word] for word in ("", "Add", "Sub")}


@converts(*VARIABLES, ignoring=["allowed_devices"])
def variable(
    initial: Tensor | None = None, *, site: Site, dtype: DType, shape: Shape = None
) -> Tensor:
    """A resource's handle is the variable itself, as an old variable's reference is."""
    if stored := stored_in(site.node):
        op = Variable(VariableStorage(frozen(stored.value), stored.trainable))
        return site.graph.ir.placed(site.graph.ir.source(op, None), site.node.place)
    value = None if initial is None else constant_value(initial)
    if value is not None:
        return site.graph.ir.source(Variable(VariableStorage(frozen(value), trainable=True)), None)
    require(shape is not None and None not in shape, "a variable of unknown shape")
    sizes = [size or 0 for size in shape or ()]
    checked_count(sizes, dtype)
    blank = np.broadcast_to(np.array(b"" if dtype == STRING else 0, dtype), sizes)
    return site.graph.ir.source(
        Variable(VariableStorage(blank, trainable=True, unset=site.node.name)), None
    )


@converts("ReadVariableOp")
def read(handle: Tensor) -> Tensor:
    """What the variable holds now, and not what it held when its handle was passed on."""
    source = behind_identities(handle)
    # An input or an opaque node can be fed the value. A branch or a loop would hand on an old one.
    require(not source.producer.bodies and not source.producer.block.loop, "a handle that varies")
    with handle.graph.control_dependencies([handle]):
        return identity(source)


@converts("IsVariableInitialized", "VarIsInitializedOp")
def has_value(handle: Tensor, *, site: Site) -> Tensor:
    op = behind_identities(handle).producer.op
    require(
        isinstance(op, Variable) and not op.storage.unset, "a variable that starts without a value"
    )
    return site.graph.constant(True)


@converts("ResourceGather")
def resource_gather(handle: Tensor, indices: Tensor, *, site: Site, batch_dims: int = 0) -> Tensor:
    return gather(read(handle), indices, site=site, batch_dims=batch_dims)


@converts("ResourceGatherNd")
def resource_gather_nd(handle: Tensor, indices: Tensor) -> Tensor:
    return gather_nd(read(handle), indices)


@converts("VariableShape")
def variable_shape(handle: Tensor, *, out_type: DType | str = "int32") -> Tensor:
    return creation.shape(handle, dtype=out_type)


def update(handle: Tensor, mode: Mode, value: Tensor, *rows: Tensor) -> Tensor:
    op = behind_identities(handle).producer.op
    if not isinstance(op, Variable | Update):
        raise UnsupportedError(f"'{handle.name}' does not lead to one variable.")
    with handle.graph.control_dependencies([handle]):
        return apply(Update(op.storage, mode), value, *rows)


@converts(*_ASSIGNMENTS, *(f"{op}VariableOp" for op in _ASSIGNMENTS), ignoring=["validate_shape"])
def assign(handle: Tensor, value: Tensor, *, site: Site) -> Sequence[Tensor]:
    op = site.node.op.removesuffix("VariableOp")
    changed = update(handle, _ASSIGNMENTS[op], value)
    return [changed] if op == site.node.op else []


@converts(*_SCATTERS, *(f"Resource{op}" for op in _SCATTERS))
def scatter(handle: Tensor, rows: Tensor, values: Tensor, *, site: Site) -> Sequence[Tensor]:
    op = site.node.op.removeprefix("Resource")
    changed = update(handle, _SCATTERS[op], values, rows)
    return [changed] if op == site.node.op else []


@converts(*(f"{kind}ScatterNd{word}" for kind in ("", "Resource") for word in scatters.MODES))
def scatter_nd(
    handle: Tensor, indices: Tensor, rows: Tensor, *, site: Site, bad_indices_policy: str = ""
) -> Sequence[Tensor]:
    value = scatters.scatter(
        read(handle), indices, rows, site=site, bad_indices_policy=bad_indices_policy
    )
    return _replaced(site, handle, value)


@converts("StridedSliceAssign", "ResourceStridedSliceAssign", ignoring=MASKS)
def assign_slice(handle: Tensor, *operands: Tensor, site: Site) -> Sequence[Tensor]:
    return _replaced(
        site, handle, checked_call(scatters.replace_slice, read(handle), *operands, site=site)
    )


def _replaced(site: Site, handle: Tensor, value: Tensor) -> Sequence[Tensor]:
    changed = update(handle, "assign", value)
    return [] if site.node.op.startswith("Resource") else [changed]
