"""Activations by name, and the layers that only apply one."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from headrace.errors import UnsupportedError
from headrace.functional import init, nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import split
from headrace.functional.nn.activations import hard_sigmoid
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL
from headrace.layers.registry import layer
from headrace.layers.site import Masks, Site
from headrace.ops.operands import Axes, as_axes, rank_of

Activation: TypeAlias = str | Callable[[Tensor], Tensor] | None


def _glu(x: Tensor) -> Tensor:
    values, gates = split(x, 2, axis=-1)
    return values * nn.sigmoid(gates)


def _sparsemax(x: Tensor) -> Tensor:
    # Each element proposes the threshold at which it is the smallest one kept. The highest wins.
    kept = (x[..., None, :] >= x[..., None]).astype(x.dtype)
    proposals = (reductions.sum(kept * x[..., None, :], -1) - 1) / reductions.sum(kept, -1)
    return nn.relu(x - reductions.max(proposals, -1, keepdims=True))


BY_NAME: dict[str, Callable[[Tensor], Tensor]] = {
    "celu": nn.elu,
    "elu": nn.elu,
    "exponential": maths.exp,
    "gelu": nn.gelu,
    "gelu_new": lambda x: nn.gelu(x, approximate=True),
    "glu": _glu,
    "hard_shrink": lambda x: maths.where(abs(x) > 0.5, x, 0),
    "hard_sigmoid": lambda x: hard_sigmoid(x, 1 / 6),
    "hard_silu": lambda x: x * hard_sigmoid(x, 1 / 6),
    "hard_swish": lambda x: x * hard_sigmoid(x, 1 / 6),
    "hard_tanh": lambda x: maths.clip(x, -1, 1),
    "leaky_relu": nn.leaky_relu,
    "linear": lambda x: x,
    "log_sigmoid": lambda x: -nn.softplus(-x),
    "log_softmax": nn.log_softmax,
    "log_softmax_v2": nn.log_softmax,
    "mish": lambda x: x * nn.tanh(nn.softplus(x)),
    "relu": nn.relu,
    "relu6": nn.relu6,
    "selu": nn.selu,
    "sigmoid": nn.sigmoid,
    "silu": nn.silu,
    "soft_shrink": lambda x: x - maths.clip(x, -0.5, 0.5),
    "softmax": nn.softmax,
    "softmax_v2": nn.softmax,
    "softplus": nn.softplus,
    "softsign": nn.softsign,
    "sparse_plus": lambda x: maths.where(x < 1, maths.square(nn.relu(x + 1)) * 0.25, x),
    "sparse_sigmoid": lambda x: hard_sigmoid(x, 0.5),
    "sparsemax": _sparsemax,
    "squareplus": lambda x: (x + maths.sqrt(x * x + 4)) * 0.5,
    "swish": nn.silu,
    "tanh": nn.tanh,
    "tanh_shrink": lambda x: x - nn.tanh(x),
}


def snake_case(name: str) -> str:
    """Keras's spelling of a name, where TF.js writes "hardSigmoid"."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def activate(site: Site, x: Tensor, activation: Activation) -> Tensor:
    """Applies a function, or an activation by the name that a config has for it."""
    if callable(activation):
        return activation(x)
    name = snake_case(str(activation or "linear"))
    if name == "hard_sigmoid" and not site.dialect.keras3:
        return hard_sigmoid(x, 0.2)
    if name == "sparsemax" and not site.dialect.since(3, 16):
        raise UnsupportedError("before Keras 3.16, sparsemax had a formula of its own.")
    if name not in BY_NAME:
        raise UnsupportedError(f"the activation '{activation}' is not known.")
    return BY_NAME[name](x)


def masked_softmax(
    x: Tensor, axis: Axes, mask: Tensor | None, *, replacing: bool, zeroing: bool
) -> Tensor:
    """A softmax over the elements that a mask allows.

    The others are lowered by a large number, or with `replacing` set to it. Where none is allowed
    they share the weight, unless `zeroing`.
    """
    if mask is not None:
        low = -65504.0 if x.dtype.name == "float16" else -1e9
        allowed = mask if mask.dtype == BOOL else mask.astype(x.dtype) > 0.5
        x = maths.where(allowed, x, low) if replacing else x + (1 - mask.astype(x.dtype)) * low
    if len(axes := as_axes(axis)) == 1:
        y = nn.softmax(x, axes[0])
    else:
        powers = maths.exp(x - reductions.max(x, axes, keepdims=True))
        y = powers / reductions.sum(powers, axes, keepdims=True)
    return maths.where(allowed, y, 0) if mask is not None and zeroing else y


@layer("Activation", masks=Masks.KEEP)
def activation(site: Site, x: Tensor, activation: Activation) -> Tensor:
    """Applies an activation, given as a Keras name such as "relu" or as a function of a tensor."""
    return activate(site, x, activation)


@layer("ReLU", masks=Masks.KEEP)
def relu(
    site: Site,
    x: Tensor,
    *,
    max_value: float | None = None,
    negative_slope: float = 0.0,
    threshold: float = 0.0,
) -> Tensor:
    """Applies a ReLU, optionally with a cap, a threshold and a slope below the threshold.

    Below `threshold`, the result is `negative_slope * (x - threshold)`.
    """
    y = maths.where(x > threshold, x, 0) if threshold else nn.relu(x)
    if max_value is not None:
        y = maths.minimum(max_value, y)
    return y - nn.relu(threshold - x) * negative_slope if negative_slope else y


@layer("LeakyReLU", masks=Masks.KEEP, renaming={"alpha": "negative_slope"})
def leaky_relu(site: Site, x: Tensor, negative_slope: float = 0.3) -> Tensor:
    """Applies the leaky ReLU: x if positive, and otherwise `negative_slope * x`."""
    return nn.leaky_relu(x, negative_slope)


@layer("PReLU", masks=Masks.KEEP)
def prelu(site: Site, x: Tensor, *, shared_axes: Sequence[int] | int = ()) -> Tensor:
    """Applies a leaky ReLU with a learned slope for each element, shared along `shared_axes`."""
    if x.ndim is None:  # a file's slopes have the sizes that broadcast
        return nn.leaky_relu(x, site.weight("alpha", None, init.zeros()))
    rank, known = rank_of(x, "PReLU"), x.shape or ()
    shared = {axis % rank for axis in as_axes(shared_axes)}
    shape = [1 if axis in shared else known[axis] for axis in range(1, rank)]
    return nn.leaky_relu(x, site.weight("alpha", shape, init.zeros()))


@layer("ELU", masks=Masks.KEEP)
def elu(site: Site, x: Tensor, alpha: float = 1.0) -> Tensor:
    """Applies the exponential linear unit: x if positive, and otherwise `alpha * (exp(x) - 1)`."""
    return nn.elu(x, alpha)


@layer("ThresholdedReLU", masks=Masks.KEEP)
def thresholded_relu(site: Site, x: Tensor, theta: float = 1.0) -> Tensor:
    """Returns x where it is greater than `theta`, and 0 elsewhere."""
    return maths.where(x > theta, x, 0)


@layer("Softmax", masks=Masks.KEEP)
def softmax(site: Site, x: Tensor, axis: Axes = -1, *, robust_masking: bool = False) -> Tensor:
    """Applies a softmax over one or more axes, giving masked elements no weight."""
    dialect = site.dialect
    mask = site.mask_of(x) if dialect.since(2, 4) or dialect.tfjs else None
    if mask is not None and dialect.may_be_tf_2_3:
        raise UnsupportedError(
            "it heeds its mask in TensorFlow 2.4 but not in 2.3, and either may have saved the file"
        )
    zeroing = mask is not None and dialect.since(3, 10)
    replacing = dialect.version >= (3, 13) or robust_masking
    return masked_softmax(x, axis, mask, replacing=replacing, zeroing=zeroing)
