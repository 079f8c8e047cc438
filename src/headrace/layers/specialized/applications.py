"""The layers that `keras.applications` defines for ConvNeXt and Inception-ResNet."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import UnsupportedError
from headrace.functional import init
from headrace.functional.array.manipulation import size_operand
from headrace.functional.tensor import Tensor
from headrace.layers.axes import rank, size
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.ops.operands import is_tensor


@layer("LayerScale", ignoring=["init_values"])
def layer_scale(site: Site, x: Tensor, projection_dim: int) -> Tensor:
    """x times a learned factor for each channel."""
    return x * site.weight("gamma", [projection_dim], init.ones())


@layer("StochasticDepth")
def stochastic_depth(site: Site, x: Tensor, drop_path_rate: float) -> Tensor:
    """In training, zeroes a share of the examples and scales up the rest."""
    draws = size_operand(x.graph, [size(x, 0), *[1] * (rank(x) - 1)])
    return site.dropped(x, drop_path_rate, noise_shape=draws)


@layer("CustomScaleLayer")
def scaled_residual(site: Site, inputs: Sequence[Tensor], scale: float) -> Tensor:
    """The first input plus a multiple of the second."""
    if is_tensor(inputs) or len(inputs) != 2:
        raise UnsupportedError("its class is the model's own, as that of Keras takes two inputs")
    return inputs[0] + inputs[1] * scale
