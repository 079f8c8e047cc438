"""LocallyConnected1D and 2D of Keras 2: convolutions with a filter of their own at each place.

Each is one batched product of patches and filters. The three implementations differ only in how
they store the filters: by patch, as a whole matrix, or as the connected elements of that matrix.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from headrace.errors import GraphError, ShapeError, UnsupportedError
from headrace.functional import init
from headrace.functional.array import maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import moveaxis, pad, permute_dims, reshape
from headrace.functional.nn.windows import PerAxis
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.layers.activations import Activation, activate
from headrace.layers.axes import counting, is_channels_first, per_axis, size
from headrace.layers.registry import layer
from headrace.layers.site import Site


class _Axis(NamedTuple):
    length: int
    window: int
    stride: int
    same: bool

    @property
    def places(self) -> int:
        return (self.length - (1 if self.same else self.window)) // self.stride + 1

    @property
    def before(self) -> int:
        """Unlike a convolution's, each window is centred on its place, whatever the stride."""
        return self.window // 2 if self.same else 0

    @property
    def connections(self) -> int:
        starts = range(-self.before, self.places * self.stride - self.before, self.stride)
        return sum(min(at + self.window, self.length) - max(at, 0) for at in starts)


@layer("LocallyConnected1D", "LocallyConnected2D")
def locally_connected(
    site: Site,
    x: Tensor,
    filters: int,
    kernel_size: PerAxis,
    *,
    strides: PerAxis = 1,
    padding: str = "valid",
    data_format: str = "channels_last",
    activation: Activation = None,
    use_bias: bool = True,
    implementation: int = 1,
) -> Tensor:
    """A convolution that shares no weights between its places."""
    if implementation not in (1, 2, 3) or padding not in ("valid", "same"):
        raise UnsupportedError(f"the implementation {implementation} or its padding is not known.")
    windows, steps = per_axis("kernel_size", kernel_size, x), per_axis("strides", strides, x)
    sizes = [n for n in (x.shape or ())[1:] if n is not None]
    if len(sizes) <= len(windows):
        raise ShapeError(f"Its weights need the sizes of '{x.name}', which is {x.type}.")
    first = is_channels_first(data_format)
    depth, *lengths = sizes if first else (sizes[-1], *sizes[:-1])
    axes = [_Axis(*each, padding == "same") for each in zip(lengths, windows, steps, strict=True)]
    places = [axis.places for axis in axes]
    if min(places) < 1:
        raise GraphError(f"The window {list(windows)} is larger than '{x.name}', a {x.type}.")
    count, result = math.prod(places), [filters, *places] if first else [*places, filters]

    def kernel(*shape: int) -> Tensor:
        return site.weight("kernel", shape, init.glorot_uniform())

    if implementation == 1:
        kernels = kernel(count, math.prod(windows) * depth, filters)
    else:
        # Which input each tap reads, from 1, with 0 for padding, and the number of each output.
        taps = _patches(reshape(counting(x, math.prod(sizes)) + 1, [1, *sizes]), axes, first)
        taps, outputs = moveaxis(taps, 1, 2), counting(x, count * filters)
        if implementation == 2:
            whole = kernel(*sizes, *result)
            at = (taps - 1) * (count * filters) + _by_place(outputs, count, first)
        else:
            whole = kernel(math.prod(axis.connections for axis in axes) * depth * filters)
            at = _sparse_positions(taps > 0, filters, first)
        kernels = take(reshape(whole, [-1]), maths.where(taps > 0, at, 0), axis=0)
    y = permute_dims(_patches(x, axes, first) @ kernels, [1, 2, 0] if first else [1, 0, 2])
    y = reshape(y, [size(x, 0), *result])
    if use_bias:  # Keras reshapes it for channels that come first, and does not transpose it
        y = y + reshape(site.weight("bias", [*places, filters], init.zeros()), result)
    return activate(site, y, activation)


def _patches(x: Tensor, axes: Sequence[_Axis], first: bool) -> Tensor:
    """[places, batch, taps]. The taps of a patch have the order that they have in x."""
    batch, start = size(x, 0), 2 if first else 1
    if axes[0].same:
        borders = [(axis.before, axis.window - 1 - axis.before) for axis in axes]
        x = pad(x, [(0, 0)] * start + borders + [(0, 0)] * (2 - start))
    for index, axis in enumerate(axes):
        at = counting(x, axis.places)[:, None] * axis.stride + counting(x, axis.window)
        x = take(x, at, axis=start + 2 * index)
    outer = range(start, start + 2 * len(axes), 2)
    x = permute_dims(x, [*outer, *(i for i in range(2 + 2 * len(axes)) if i not in outer)])
    taps = math.prod(n or 0 for n in (x.shape or ())[len(axes) + 1 :])
    return reshape(x, [math.prod(axis.places for axis in axes), batch, taps])


def _by_place(flat: Tensor, count: int, first: bool) -> Tensor:
    """[places, 1, filters], from a value for each element of one example's result."""
    return (reshape(flat, [-1, count]).T if first else reshape(flat, [count, -1]))[:, None]


def _sparse_positions(real: Tensor, filters: int, first: bool) -> Tensor:
    """The weights are sorted by output and then by input, and padding has none."""
    flags = real.astype(INT64)
    lengths = reductions.sum(flags, 1) + counting(real, filters) * 0
    flat = reshape(lengths.T if first else lengths, [-1])
    starts = reductions.cumulative_sum(flat) - flat
    count = (real.shape or (0,))[0] or 0
    return _by_place(starts, count, first) + reductions.cumulative_sum(flags, axis=1) - 1
