"""LSTM and GRU cells and layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.samediff.registry import Flags, Floats, Ints, converts
from headrace.formats.tensorflow.ops import recurrent as tensorflow
from headrace.functional import nn
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import concat, ensure_shape, permute_dims, split, stack
from headrace.functional.nn.activations import hard_sigmoid
from headrace.functional.nn.recurrent import (
    Activation,
    LstmStep,
    States,
    gru_step,
    lstm_step,
    masked_scan,
)
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64

# By number: how many float arguments each takes, and the function of x and those.
_ACTIVATIONS: dict[int, tuple[int, Callable[..., Tensor]]] = {
    0: (0, maths.tanh),
    1: (0, nn.relu),
    2: (0, maths.sigmoid),
    3: (2, lambda x, alpha, beta: x * alpha + beta),
    4: (1, nn.leaky_relu),
    5: (1, lambda x, threshold: maths.where(x > threshold, x, 0)),
    6: (2, lambda x, alpha, beta: maths.tanh(x * beta) * alpha),
    7: (0, hard_sigmoid),
    8: (1, nn.elu),
    9: (0, nn.softsign),
    10: (0, nn.softplus),
}

# From each layout to [time, batch, features], and back.
_LAYOUTS = {
    0: ((0, 1, 2),) * 2,
    1: ((1, 0, 2),) * 2,
    2: ((2, 0, 1), (1, 2, 0)),
    3: ((0, 1, 2),) * 2,
}

_FORWARD, _BACKWARD, _SUMMED, _JOINED, _STACKED = range(5)


def _activation(number: int, floats: Iterator[float]) -> Activation:
    count, function = _ACTIVATIONS[number]
    taken = [value for _, value in zip(range(count), floats, strict=False)]
    require(len(taken) == count, f"the activation {number} without its arguments")
    return lambda x: function(x, *taken)


def _direction(
    x: Tensor, real: Tensor | None, cell: Callable[..., LstmStep], given: list[Any], reverse: bool
) -> list[Tensor]:
    """Every hidden state, the last one and the last cell. `real` is the mask: [time, batch, 1]."""
    weights, recurrent, bias, *states, peepholes = given
    zeros = creation.full([creation.shape(x)[1], creation.shape(recurrent)[0]], 0, dtype=x.dtype)
    first = [zeros if part is None else part + zeros for part in states]
    seen = () if peepholes is None else split(peepholes, 3)

    def step(projected: Tensor, states: States) -> States:
        return cell(projected + states[0] @ recurrent, states[1], "ifco", peepholes=seen).states

    _, every, last = masked_scan(step, nn.linear(x, weights, bias), first, real, reverse=reverse)
    if real is not None:  # a sequence without steps ends in zeros
        last = [maths.where(reductions.any(real, 0), part, 0) for part in last]
    return [every, *last]


@converts("lstmLayer")
def lstm_layer(
    x: Tensor, *inputs: Tensor, ints: Ints, floats: Floats, flags: Flags
) -> Sequence[Tensor]:
    (layout, direction, *numbers), rest, optional = ints, iter(floats[1:]), list(inputs[2:])
    require(len(flags) == 8 and sum(flags[:5]) == len(optional), f"the flags {list(flags)}")
    require((layout == 3) == (direction == _STACKED) and direction in range(5), "this layout")
    bias, lengths, *others = (optional.pop(0) if present else None for present in flags[:5])
    given = [*inputs[:2], bias, *others]
    x, real = permute_dims(x, _LAYOUTS[layout][0]), None
    if lengths is not None:
        steps = creation.arange(creation.shape(x, dtype=INT64)[0])
        # Going only backward, SameDiff takes the last steps. With both directions, the first.
        steps = steps[::-1] if direction == _BACKWARD else steps
        real = (steps[:, None] < ensure_shape(lengths, [None]).astype(INT64))[..., None]
    gate, candidate, cell = (_activation(number, rest) for number in numbers)
    step = partial(lstm_step, clip=floats[0], activations=(gate, candidate, cell))
    run = partial(_direction, x, real, step)
    if direction in (_FORWARD, _BACKWARD):
        every, *last = run(given, direction == _BACKWARD)
    else:
        both = [run([None if w is None else w[i] for w in given], bool(i)) for i in (0, 1)]
        (ahead, back), *ends = zip(*both, strict=True)
        last = [stack(pair) for pair in ends]
        if direction == _STACKED:
            every = stack([ahead, back], axis=1)
        else:
            every = ahead + back if direction == _SUMMED else concat([ahead, back], axis=2)
    every = every if direction == _STACKED else permute_dims(every, _LAYOUTS[layout][1])
    return [y for y, wanted in zip([every, *last], flags[5:], strict=True) if wanted]


@converts("lstmBlockCell")
def lstm_cell(*inputs: Tensor, ints: Ints, floats: Floats) -> Sequence[Tensor]:
    (peephole,), (forget_bias, clip) = ints, floats
    return tensorflow.lstm_cell(
        *inputs, forget_bias=forget_bias, cell_clip=clip, use_peephole=bool(peephole)
    )


@converts("lstmBlock")
def lstm_block(
    length: Tensor, x: Tensor, *inputs: Tensor, site: Site, ints: Ints, floats: Floats
) -> Sequence[Tensor]:
    """It runs every step, whatever the length. Its layouts 1 and 2 are `lstmLayer`'s 2 and 1."""
    (peephole, layout), (forget_bias, clip) = ints, floats
    inward, outward = _LAYOUTS[(0, 2, 1)[layout]]
    x = permute_dims(x, inward)
    results = tensorflow.block_lstm(
        creation.shape(x)[0],
        x,
        *inputs,
        site=site,
        forget_bias=forget_bias,
        cell_clip=clip,
        use_peephole=bool(peephole),
    )
    return [permute_dims(y, outward) for y in results]


@converts("gruCell")
def gru_cell(*inputs: Tensor) -> Sequence[Tensor]:
    return tensorflow.gru_cell(*inputs)


@converts("gru")
def gru(
    x: Tensor, hidden: Tensor, weights: Tensor, recurrent: Tensor, bias: Tensor, *, flags: Flags
) -> Tensor:
    """Over [time, batch, features]. Unlike the cell, it resets after the recurrent product."""
    require(not any(flags), "linearBeforeReset")

    def step(projected: Tensor, states: States) -> States:
        return [gru_step(projected, states[0], recurrent, "rz", reset_after=True).hidden]

    return masked_scan(step, x @ weights + bias, [hidden], None)[1]
