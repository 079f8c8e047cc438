"""Placeholders and constants, and the ops that pass their inputs on."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.common.registry import require
from headrace.formats.dataflow.definitions import Unreadable
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts
from headrace.formats.tensorflow.tensors import Padded
from headrace.functional import custom_gradient, effects
from headrace.functional.array import manipulation, maths
from headrace.functional.array.manipulation import concat, reshape
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import Array, DType
from headrace.ir.types import Shape
from headrace.ops.control.custom_gradient import RefusedGradient
from headrace.ops.foreign import declared_type
from headrace.ops.operands import apply
from headrace.ops.shape import views
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.storage import frozen


@converts("Placeholder", "PlaceholderV2")
def placeholder(*, site: Site, dtype: DType, shape: Shape = None) -> Tensor:
    return site.graph.ir.source(Placeholder(declared_type(dtype, shape)), None)


@converts("PlaceholderWithDefault")
def placeholder_with_default(x: Tensor, *, shape: Shape = None) -> Tensor:
    return apply(views.Default(declared_type(x.dtype, shape).dims), x)


@converts("Const", "HostConst", ignoring=["value"])
def const(*, site: Site) -> Tensor:
    def constant(array: Array) -> Tensor:
        return site.graph.ir.apply(Constant(frozen(array)))[0]

    value = site.node.attributes["value"]
    if isinstance(value, Padded):
        rest = np.broadcast_to(value.listed[-1:], math.prod(value.shape) - len(value.listed))
        return reshape(concat([constant(value.listed), constant(rest)]), value.shape)
    if isinstance(value, Unreadable):
        raise UnsupportedError(f"its attribute 'value' holds {value.what}.")
    require(isinstance(value, np.ndarray), "a value that is no tensor")
    return site.graph.ir.placed(constant(value), site.node.place)


@converts("Identity", "IdentityN", "RefIdentity", "Snapshot", "DeepCopy")
@converts("GuaranteeConst", "DebugGradientIdentity")
def identity(*inputs: Tensor) -> Sequence[Tensor]:
    return inputs


@converts("Print", ignoring=["message", "first_n", "summarize"])
def unprinted(x: Tensor, *shown: Tensor) -> Tensor:
    return x


@converts("StopGradient")
def stop_gradient(x: Tensor) -> Tensor:
    return custom_gradient.stop_gradient(x)


@converts("PreventGradient")
def prevent_gradient(x: Tensor, *, message: str = "") -> Tensor:
    reason = "the file forbids it" + f" ({message})" * bool(message)
    return apply(RefusedGradient(reason), x)


@converts("NoOp", "PrintV2", ignoring=["output_stream", "end"])
def no_op(*shown: Tensor, site: Site) -> Node:
    return site.graph.group([])


@converts("EnsureShape")
def ensure_shape(x: Tensor, *, shape: Shape) -> Tensor:
    return x if shape is None else manipulation.ensure_shape(x, shape)


@converts("Assert", ignoring=["summarize"])
def assert_that(condition: Tensor, *shown: Tensor, site: Site) -> Node:
    site.scope.library.assertions.add(node := effects.assert_that(condition, "", *shown))
    return node


@converts("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Tensor, *, site: Site, message: str = "") -> Tensor:
    finite = effects.assert_that(maths.isfinite(x), f"{message} (a value is NaN or infinite)")
    site.scope.library.assertions.add(finite)
    with x.graph.control_dependencies([finite]):
        return manipulation.identity(x)
