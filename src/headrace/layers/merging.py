"""Merging layers, which make one tensor of several."""

from __future__ import annotations

import string
from collections.abc import Sequence
from functools import reduce

from headrace.errors import GraphError, UnsupportedError
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import full, shape
from headrace.functional.array.einsum import einsum
from headrace.functional.array.manipulation import broadcast_to, concat, expand_dims
from headrace.functional.tensor import Tensor
from headrace.layers.axes import over, positive, rank, sizes
from headrace.layers.normalization import unit_length
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.ops.operands import is_tensor


@layer("Add", casts=False)
def add(site: Site, inputs: Sequence[Tensor]) -> Tensor:
    """Adds a list of tensors elementwise."""
    return site.masked(reduce(maths.add, _aligned(site, inputs)), _mask(site, inputs))


@layer("Subtract", casts=False)
def subtract(site: Site, inputs: Sequence[Tensor]) -> Tensor:
    """Subtracts the second tensor in a list of two from the first."""
    first, second = _aligned(site, _two(inputs))
    return site.masked(first - second, _mask(site, inputs))


@layer("Average")
def average(site: Site, inputs: Sequence[Tensor]) -> Tensor:
    """Averages a list of tensors elementwise."""
    total = reduce(maths.add, _aligned(site, inputs))
    return site.masked(total / len(inputs), _mask(site, inputs))


@layer("Multiply", casts=False)
def multiply(site: Site, inputs: Sequence[Tensor]) -> Tensor:
    """Multiplies a list of tensors elementwise, ignoring each tensor's masked steps."""
    parts, mask = _aligned(site, inputs), _mask(site, inputs)
    if not _any_step_counts(site, inputs):
        return site.masked(reduce(maths.multiply, parts), mask)
    factors = [_filled(x, site.mask_of(x), 1) for x in parts]
    return site.masked(_filled(reduce(maths.multiply, factors), mask, 0), mask)


@layer("Maximum", casts=False)
def maximum(site: Site, inputs: Sequence[Tensor]) -> Tensor:
    """Takes the elementwise maximum of a list of tensors, ignoring each tensor's masked steps."""
    return _extreme(site, inputs, maths.maximum)


@layer("Minimum", casts=False)
def minimum(site: Site, inputs: Sequence[Tensor]) -> Tensor:
    """Takes the elementwise minimum of a list of tensors, ignoring each tensor's masked steps."""
    return _extreme(site, inputs, maths.minimum)


@layer("Concatenate", "TFDConcat", casts=False)
def concatenate(site: Site, inputs: Sequence[Tensor], axis: int = -1) -> Tensor:
    """Concatenates a list of tensors along an axis."""
    y = concat(_alike(site, inputs), axis=axis)
    if all(site.mask_of(x) is None for x in inputs):
        return y
    masks = [_steps(site, x) for x in inputs]
    (axis,) = positive(y, axis)
    if axis < rank(y) - 1:
        return site.masked(y, concat(masks, axis=axis))
    return site.masked(y, reduce(_joining(site, inputs), masks))


@layer("Dot")
def dot(
    site: Site, inputs: Sequence[Tensor], axes: int | Sequence[int], *, normalize: bool = False
) -> Tensor:
    """Computes the dot product of two tensors over `axes`, separately for each example.

    With `normalize`, the result is the cosine similarity.
    """
    a, b = _two(inputs)
    first, second = (axes, axes) if isinstance(axes, int) else axes
    (first,), (second,) = positive(a, first), positive(b, second)
    if 0 in (first, second):
        raise GraphError(f"axes={axes} holds the batch's axis, which cannot be summed over.")
    dialect = site.dialect
    by_matmul = dialect.multi_backend and not dialect.theano and not dialect.since(2, 2, 5)
    if by_matmul and max(rank(a), rank(b)) > 3:
        raise UnsupportedError("before Keras 2.2.5, it paired more than three axes in another way.")
    if normalize:
        least = 1e-7 if dialect.tfjs or dialect.theano else 1e-14 if dialect.keras3 else 1e-12
        a, b = unit_length(a, first, least), unit_length(b, second, least)
    rows, columns = string.ascii_lowercase[: rank(a) - 2], string.ascii_uppercase[: rank(b) - 2]
    left = f"y{rows[: first - 1]}z{rows[first - 1 :]}"
    right = f"y{columns[: second - 1]}z{columns[second - 1 :]}"
    y = einsum(f"{left},{right}->y{rows}{columns}", a, b)
    return y if rows or columns else expand_dims(y, 1)


def _two(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    if is_tensor(inputs) or len(inputs) != 2:
        raise GraphError("This layer takes a list of exactly two tensors.")
    return inputs


def _alike(site: Site, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Integers of one dtype stay as they are. All else becomes the layer's floats."""
    if is_tensor(inputs):
        raise GraphError("This layer takes a list of tensors.")
    if all(x.dtype == inputs[0].dtype and x.dtype.kind != "f" for x in inputs):
        return list(inputs)
    return [
        x if x.dtype == site.dtype else site.masked(site.floats(x), site.mask_of(x)) for x in inputs
    ]


def _aligned(site: Site, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Tensors of one rank. Unlike in NumPy, missing axes go after the first, the batch's."""
    parts = _alike(site, inputs)
    most = max(x.ndim or 0 for x in parts)
    return [
        expand_dims(x, range(1, 1 + most - x.ndim)) if x.ndim and x.ndim < most else x
        for x in parts
    ]


def _any_step_counts(site: Site, inputs: Sequence[Tensor]) -> bool:
    """Whether a step is real if it is so in any input, and not only if it is so in all."""
    return any(site.mask_of(x) is not None for x in inputs) and site.dialect.since(3, 4)


def _joining(site: Site, inputs: Sequence[Tensor]) -> maths.Binary:
    return maths.logical_or if _any_step_counts(site, inputs) else maths.logical_and


def _mask(site: Site, inputs: Sequence[Tensor]) -> Tensor | None:
    masks = [mask for x in inputs if (mask := site.mask_of(x)) is not None]
    if not masks or (len(masks) < len(inputs) and _any_step_counts(site, inputs)):
        return None
    return reduce(_joining(site, inputs), masks)


def _steps(site: Site, x: Tensor) -> Tensor:
    """A mask over all but the last axis of x, whichever mask x has."""
    mask = site.mask_of(x)
    if mask is None:
        return full(shape(x)[:-1], True)
    if rank(mask) == rank(x):
        return (reductions.any if _any_step_counts(site, [x]) else reductions.all)(mask, -1)
    return broadcast_to(over(mask, x)[..., 0], sizes(x)[:-1])


def _filled(x: Tensor, mask: Tensor | None, filling: Tensor | int) -> Tensor:
    return x if mask is None else maths.where(over(mask, x), x, filling)


def _extreme(site: Site, inputs: Sequence[Tensor], pick: maths.Binary) -> Tensor:
    y, *others = _aligned(site, inputs)
    so_far = site.mask_of(y)
    for x in others:
        if _any_step_counts(site, inputs):
            mask = site.mask_of(x)
            x = _filled(x, mask, y)
            y = _filled(y, so_far, x)
            so_far = None if so_far is None or mask is None else so_far | mask
        y = pick(y, x)
    return site.masked(y, _mask(site, inputs))
