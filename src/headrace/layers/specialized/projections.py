"""Relatives of the dense layer and the embedding."""

from __future__ import annotations

from headrace.functional import init
from headrace.functional.array import maths, reductions
from headrace.functional.custom_gradient import custom_gradient
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64
from headrace.layers.activations import Activation
from headrace.layers.core import channels, finished
from headrace.layers.registry import LAYERS, layer
from headrace.layers.site import Masks, Site, note


@layer("TernaryDense", masks=Masks.KEEP)
def ternary_dense(
    site: Site,
    x: Tensor,
    units: int,
    *,
    threshold: float | None = None,
    activation: Activation = None,
    use_bias: bool = True,
) -> Tensor:
    """A dense layer whose kernel counts as -1, 0 or 1, with a straight-through gradient.

    Without a threshold, half the kernel's mean magnitude is one, and that mean scales the result.
    """
    kernel = site.weight("kernel", [channels(x), units], init.glorot_uniform())
    scale = reductions.mean(abs(kernel))
    large = abs(kernel) > (scale / 2 if threshold is None else threshold)
    y = x @ custom_gradient(maths.where(large, maths.sign(kernel), 0), kernel, lambda dy: dy)
    return finished(site, y * scale if threshold is None else y, use_bias, activation)


@layer("ReversibleEmbedding", casts=False)
def reversible_embedding(
    site: Site,
    x: Tensor,
    input_dim: int,
    output_dim: int,
    *,
    tie_weights: bool = True,
    mask_zero: bool = False,
    reverse_dtype: str | None = None,
    logit_soft_cap: float | None = None,
    reverse: bool = False,
) -> Tensor:
    """An embedding or, in a call with `reverse`, the logits of each id for vectors."""
    # A file's layer is given the same variable each time that it asks for one.
    kernel = site.weight("embeddings", [input_dim, output_dim], init.uniform()).T
    if not tie_weights:
        kernel = site.weight("reverse_embeddings", [output_dim, input_dim], init.uniform())
    if not reverse:
        rows: Tensor = LAYERS["Embedding"](site, x, input_dim, output_dim, mask_zero=mask_zero)
        return rows
    dtype = FLOAT64 if reverse_dtype == "float64" else site.dtype
    logits = x.astype(dtype) @ kernel.astype(dtype)
    if logit_soft_cap is not None:
        logits = maths.tanh(logits / logit_soft_cap) * logit_soft_cap
    return logits.astype(reverse_dtype or dtype)


@layer("RandomFourierFeatures", ignoring=["scale"])  # which is only a weight's first value
def random_fourier_features(site: Site, x: Tensor, output_dim: int) -> Tensor:
    """cos(x @ kernel / scale + bias), of which only the scale is learned."""
    scale = site.weight("kernel_scale", [1], init.ones())
    kernel = site.weight("unscaled_kernel", [channels(x), output_dim], init.zeros(), learned=False)
    bias = site.weight("bias", [output_dim], init.zeros(), learned=False)
    note(scale, constraint={"class": "NonNeg", "config": {}})
    return maths.cos(x @ (kernel / scale) + bias)
