"""Activations by name, and the layers that only apply one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from headrace.errors import UnsupportedError
from headrace.layers.registry import layer
from headrace.layers.site import Masks, Site
from headrace.ops import maths, nn
from headrace.ops.tensor import Tensor

Activation: TypeAlias = str | Callable[[Tensor], Tensor] | None

_BY_NAME: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": nn.relu,
    "relu6": nn.relu6,
    "sigmoid": nn.sigmoid,
    "tanh": nn.tanh,
    "softmax": nn.softmax,
}


def activate(site: Site, x: Tensor, activation: Activation) -> Tensor:
    """Applies a function, or an activation by the name that a config has for it."""
    if callable(activation):
        return activation(x)
    name = activation or "linear"
    if name == "hard_sigmoid":
        return maths.clip(x * (1 / 6 if site.dialect.keras3 else 0.2) + 0.5, 0, 1)
    if name not in _BY_NAME:
        raise UnsupportedError(f"the activation '{name}' is not known.")
    return _BY_NAME[name](x)


@layer("Activation", masks=Masks.KEEP)
def activation(site: Site, x: Tensor, activation: Activation) -> Tensor:
    return activate(site, x, activation)
