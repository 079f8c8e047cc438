"""Dense layers, embeddings and masking."""

from __future__ import annotations

from headrace.graph.dtypes import INT32, INTEGERS
from headrace.layers.activations import Activation, activate
from headrace.layers.registry import layer
from headrace.layers.site import Masks, Site
from headrace.ops import init, maths, reductions
from headrace.ops.gathering import Gather
from headrace.ops.operands import apply
from headrace.ops.tensor import Tensor


def channels(x: Tensor, axis: int = -1) -> int | None:
    """A size that a weight's shape follows. Where it is None, a file's weight tells."""
    return None if x.shape is None else x.shape[axis]


def finished(site: Site, y: Tensor, use_bias: bool, activation: Activation) -> Tensor:
    """The bias along the last axis, and then the activation."""
    if use_bias:
        y = y + site.weight("bias", [channels(y)], init.zeros())
    return activate(site, y, activation)


@layer("Dense", masks=Masks.KEEP)
def dense(
    site: Site, x: Tensor, units: int, *, activation: Activation = None, use_bias: bool = True
) -> Tensor:
    """activation(x @ kernel + bias)."""
    kernel = site.weight("kernel", [channels(x), units], init.glorot_uniform())
    return finished(site, x @ kernel, use_bias, activation)


@layer("Embedding", casts=False, ignoring=["input_length"])
def embedding(
    site: Site, ids: Tensor, input_dim: int, output_dim: int, *, mask_zero: bool = False
) -> Tensor:
    """A learned row for each id. With `mask_zero`, later layers skip the steps whose id is 0."""
    table = site.weight("embeddings", [input_dim, output_dim], init.uniform())
    rows = apply(Gather(0), table, ids if ids.dtype.kind in INTEGERS else ids.astype(INT32))
    return site.masked(rows, maths.not_equal(ids, 0) if mask_zero else None)


@layer("Masking")
def masking(site: Site, x: Tensor, mask_value: float = 0.0) -> Tensor:
    """Zeroes the steps whose features all equal `mask_value`, and has later layers skip them."""
    real = reductions.any(maths.not_equal(x, mask_value), -1)
    return site.masked(x * real[..., None].astype(x.dtype), real)
