"""CuDNNLSTM and CuDNNGRU of Keras 2. Their variables keep cuDNN's layout, and its two biases."""

from __future__ import annotations

from typing import Any

from headrace.functional import init
from headrace.functional.array.manipulation import permute_dims, reshape
from headrace.functional.nn.recurrent import States, gru_step, lstm_step
from headrace.functional.tensor import Tensor
from headrace.layers.cells import Recurrence, zero_state
from headrace.layers.core import channels
from headrace.layers.recurrent import run_cells
from headrace.layers.registry import layer
from headrace.layers.site import Site


@layer("CuDNNLSTM", ignoring=["unit_forget_bias"])
def cudnn_lstm(site: Site, inputs: Any, units: int, **options: Any) -> Any:
    """An LSTM with the sigmoid and tanh."""

    def cell(_: Site, x: Tensor) -> Recurrence:
        kernel, recurrent, biases = _weights(site, x, units, 4)
        projected = x @ kernel + (biases[0] + biases[1])

        def step(x: Tensor, states: States) -> States:
            return lstm_step(x + states[0] @ recurrent, states[1], "ifco").states

        return Recurrence(projected, step, [zero_state(site, projected, units)] * 2)

    return run_cells(site, inputs, cell=cell, **options)


@layer("CuDNNGRU")
def cudnn_gru(site: Site, inputs: Any, units: int, **options: Any) -> Any:
    """A GRU with the sigmoid and tanh, which resets after its product."""

    def cell(_: Site, x: Tensor) -> Recurrence:
        kernel, recurrent, biases = _weights(site, x, units, 3)
        projected, state_bias = x @ kernel + biases[0], biases[1]

        def step(x: Tensor, states: States) -> States:
            return [
                gru_step(x, states[0], recurrent, "zr", reset_after=True, bias=state_bias).hidden
            ]

        return Recurrence(projected, step, [zero_state(site, projected, units)])

    return run_cells(site, inputs, cell=cell, **options)


def _weights(site: Site, x: Tensor, units: int, gates: int) -> tuple[Tensor, Tensor, Tensor]:
    """In the plain layout. The layer holds them itself, as it has no cell."""

    def plain(kernel: Tensor) -> Tensor:
        blocks = permute_dims(reshape(kernel, [-1, gates, units]), [1, 0, 2])
        turned = permute_dims(reshape(blocks, [gates, units, -1]), [2, 0, 1])
        return reshape(turned, [-1, gates * units])

    return (
        plain(site.weight("kernel", [channels(x), gates * units], init.glorot_uniform())),
        plain(site.weight("recurrent_kernel", [units, gates * units], init.orthogonal())),
        reshape(site.weight("bias", [2 * gates * units], init.zeros()), [2, gates * units]),
    )
