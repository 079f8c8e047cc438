"""Converts the weights of an LSTM or a GRU between cuDNN's layout and the plain one.

As in Keras, either kind of layer takes either kind of weights. The bias's shape tells them apart.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from headrace.ir.dtypes import Array
from headrace.ir.types import Shape


class Relaid(NamedTuple):
    value: Array
    to_file: Callable[[Array], Array]  # the way back


def converted(weights: Mapping[str, tuple[Shape, Array]]) -> dict[str, Relaid]:
    """From each variable's name, shape and stored value, the values that need another layout."""
    found: dict[str, Relaid] = {}
    for scope in (x.removesuffix("recurrent_kernel") for x in weights if "recurrent_kernel" in x):
        names = [scope + own for own in ("kernel", "recurrent_kernel", "bias")]
        if not all(name in weights for name in names):
            continue
        shapes, (kernel, recurrent, bias) = zip(*map(weights.__getitem__, names), strict=True)
        if (kernel.shape, recurrent.shape) != shapes[:2] or recurrent.ndim != 2:
            continue
        units, width = recurrent.shape
        gates = width // max(units, 1)
        plain, cudnn = {3: (2, width), 4: (width,)}.get(gates), (2 * width,)
        if not plain or {bias.shape, shapes[2]} != {cudnn, plain}:
            continue
        ways = [(_plain, _cudnn), (_plain, _cudnn), (_plain_bias, _cudnn_bias)]
        for name, (there, back) in zip(names, ways, strict=True):
            if bias.shape == plain:
                there, back = back, there
            found[name] = Relaid(there(weights[name][1], gates), partial(back, gates=gates))
    return found


def _plain_bias(bias: Array, gates: int) -> Array:
    halves = bias.reshape(2, -1)
    return halves if gates == 3 else np.asarray(halves.sum(0))


def _cudnn_bias(bias: Array, gates: int) -> Array:
    return bias.reshape(-1) if gates == 3 else np.tile(bias / 2, 2)


def _plain(kernel: Array, gates: int) -> Array:
    """Each gate's block holds the elements of its transposed matrix."""
    blocks = np.hsplit(kernel, gates)
    return np.hstack([x.reshape(x.shape[::-1]).T for x in blocks])


def _cudnn(kernel: Array, gates: int) -> Array:
    return np.hstack([x.T.reshape(x.shape) for x in np.hsplit(kernel, gates)])
