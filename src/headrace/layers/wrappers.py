"""Layers that apply another layer. That one is a function of the inputs, such as a `partial`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from headrace.errors import UnsupportedError
from headrace.functional import init
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import concat, flip, reshape
from headrace.functional.custom_gradient import custom_gradient, stop_gradient
from headrace.functional.effects import with_moving_average
from headrace.functional.tensor import Tensor
from headrace.layers.cells import as_one_batch, as_sequences
from headrace.layers.recurrent import flattened
from headrace.layers.registry import layer as registered
from headrace.layers.site import Site
from headrace.ops.operands import is_tensor

Inner = Callable[..., Any]

_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda a, b: concat([a, b], axis=-1),
    "sum": maths.add,
    "mul": maths.multiply,
    "ave": lambda a, b: (a + b) / 2,
}


def _call(site: Site, inner: Inner, role: str, inputs: Any, **options: Any) -> Any:
    return inner(inputs, name=role, trainable=site.trainable, training=site.training, **options)


def _option(inner: Inner, key: str) -> bool:
    return isinstance(inner, functools.partial) and bool(inner.keywords.get(key))


@registered("Bidirectional")
def bidirectional(
    site: Site,
    inputs: Tensor | Sequence[Tensor],
    layer: Inner,
    *,
    merge_mode: Literal["concat", "sum", "mul", "ave"] | None = "concat",
    backward_layer: Inner | None = None,
    initial_state: Sequence[Tensor] | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Runs a recurrent layer forwards and backwards, and merges the two outputs.

    Args:
        inputs: A tensor of shape [batch, time, features].
        layer: A recurrent layer with its options, as a `functools.partial`.
        merge_mode: "concat", "sum", "mul" or "ave". None returns the two outputs separately.
        backward_layer: A different layer for the backward direction, with `go_backwards=True`.
        initial_state: The forward layer's initial states, followed by the backward layer's.

    Returns:
        The merged output. It is a tuple if `merge_mode` is None or the layer has `return_state`:
        first the outputs, then the forward states, then the backward states.

    Example:
        >>> from functools import partial
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> hr.layers.bidirectional(series, partial(hr.layers.lstm, units=8)).shape
        (None, 16)
    """
    if merge_mode is not None and merge_mode not in _MERGES:
        raise UnsupportedError(f"the merge_mode '{merge_mode}' is not known.")
    x, *states = *flattened(inputs), *flattened(initial_state)
    sequences, half = _option(layer, "return_sequences"), len(states) // 2
    # Since TensorFlow 1.13, Keras zeroes the masked steps, so that the directions agree on them.
    zeroes = site.dialect.since(2, 2, 4) and not site.dialect.multi_backend
    shared = {"zero_output_for_mask": sequences and zeroes}
    turned = {} if backward_layer else {"go_backwards": not _option(layer, "go_backwards")}
    forward, *forward_states = flattened(
        _call(site, layer, "forward_layer", [x, *states[:half]], **shared)
    )
    backward, *backward_states = flattened(
        _call(
            site, backward_layer or layer, "backward_layer", [x, *states[half:]], **shared, **turned
        )
    )
    both = forward, flip(backward, axis=1) if sequences else backward
    merged = [_MERGES[merge_mode](*both)] if merge_mode else both
    mask = site.mask_of(x) if sequences else None
    outputs = [site.masked(y, mask) for y in merged]
    results = (*outputs, *forward_states, *backward_states)
    return results if len(results) > 1 else results[0]


@registered("TimeDistributed", casts=False)
def time_distributed(site: Site, inputs: Tensor | Sequence[Tensor], layer: Inner) -> Any:
    """Applies a layer to every time step of a tensor of shape [batch, time, ...].

    Pass the layer with its options, as in `functools.partial(hr.layers.dense, units=8)`.
    """
    sequences = flattened(inputs)
    x = sequences[0]
    mask = site.mask_of(x)

    def steps(sequence: Tensor) -> Tensor:
        own = site.mask_of(sequence)
        # Keras also hands the layer a mask of whole steps, which batch statistics heed.
        any_mask = site.steps is not None or not (site.dialect.keras3 or site.dialect.tfjs)
        within = own is not None and ((own.ndim or 0) > 2 or any_mask)
        return site.masked(
            as_one_batch(sequence), as_one_batch(own) if within and own is not None else None
        )

    def restored(y: Tensor) -> Tensor:
        own = site.mask_of(y)
        if own is not None and not site.dialect.keras3:
            return site.masked(as_sequences(y, x), as_sequences(own, x))
        if mask is not None and (mask.ndim or 0) > 2 and not site.dialect.keras3:
            return site.masked(as_sequences(y, x), reductions.any(mask, range(2, mask.ndim or 0)))
        return site.masked(as_sequences(y, x), mask)

    batch = [steps(sequence) for sequence in sequences]
    result = _call(site, layer, "layer", batch[0] if is_tensor(inputs) else batch)
    return restored(result) if is_tensor(result) else tuple(map(restored, result))


@registered("SpectralNormalization", casts=False)
def spectral_normalization(
    site: Site, x: Tensor, layer: Inner, *, power_iterations: int = 1
) -> Any:
    """In training, divides a wrapped layer's kernel by an estimate of its largest singular value.

    Pass the layer with its options, as in `functools.partial(hr.layers.dense, units=8)`. As in
    Keras, `hr.fit` stores the normalised kernel, so inference uses the kernel as it is.
    """

    def adjust(kernel: Tensor) -> Tensor:
        columns = kernel.shape[-1] if kernel.shape else None
        u = site.weight("vector_u", [1, columns], init.truncated_normal(0, 0.02), learned=False)
        adjusted: Tensor = site.by_mode(
            lambda: _normalised(kernel, u, power_iterations), lambda: kernel
        )
        return adjusted

    result = _call(site, layer, "layer", x, _adjust_kernel=adjust)
    return site.masked(result, None) if is_tensor(result) else result


def _normalised(kernel: Tensor, u: Tensor, iterations: int) -> Tensor:
    def unit(vector: Tensor) -> Tensor:
        return vector * maths.rsqrt(maths.maximum(reductions.sum(vector * vector), 1e-12))

    matrix = stop_gradient(reshape(kernel, [-1, *(n or 1 for n in (u.shape or ())[1:])]))
    v = unit(u @ matrix.T)
    for _ in range(iterations - 1):
        v = unit(unit(v @ matrix) @ matrix.T)
    following = unit(v @ matrix)
    largest = reductions.sum(v @ matrix * following)
    divided = kernel / maths.where(largest > 0, largest, 1)
    # The optimiser goes on from the divided kernel, so its gradient is the one to follow.
    y = custom_gradient(divided, kernel, lambda dy: dy)
    y = with_moving_average(y, kernel, divided, weights=[kernel])
    return with_moving_average(y, u, maths.where(largest > 0, following, u), weights=[kernel])
