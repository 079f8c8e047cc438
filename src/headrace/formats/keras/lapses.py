"""What versions of Keras do against their documentation. A model trained so depends on it.

Only loaded models follow these. The functions of `hr.layers` do as documented.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.formats.keras.addresses import Address, addresses_under
from headrace.formats.keras.configs import Call, leaves
from headrace.layers.site import Site
from headrace.ops.operands import is_tensor

Build = Callable[[list[Any]], Any]  # a built-in layer, from its positional arguments

_OVER_STEPS = {"RNN", "SimpleRNN", "GRU", "LSTM", "Bidirectional", "TimeDistributed"}
_OVER_STEPS |= {"ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"}


def with_lapses(site: Site, kind: str, build: Build, call: Call, names_mask: bool) -> Any:
    args, dialect = call.args, site.dialect
    if kind in _OVER_STEPS:
        unseen = not names_mask and call.kwargs.get("initial_state") is not None
        return _over_steps(site, build, args, unseen)
    result = build(args)
    if kind == "MultiHeadAttention":
        # It takes the masks off its inputs, so that a residual connection finds none.
        taken = [*args, *(call.kwargs.get(key) for key in ("query", "value", "key"))]
        masked = [x for x in taken if is_tensor(x) and site.mask_of(x) is not None]
        if masked and dialect.since(3, 8):
            site.graph.ir.metadata.masks.update((x, None) for x in masked)
    has_mask = any(site.mask_of(y) is not None for y in leaves(result))
    if has_mask and args and not is_tensor(args[0]) and not dialect.since(3, 4):
        # No mask is handed on from a list of inputs, such as a merge's.
        site.graph.ir.metadata.masks.update((y, None) for y in leaves(result))
    if kind == "SpectralNormalization":
        return result.astype(args[0].dtype)  # even an embedding, to that of its ids
    return result


def with_stale_mask(site: Site, address: Address, build: Build, args: list[Any]) -> Any:
    """Up to 2.2.4, a call with initial states keeps the mask that it had when its model first ran.

    That was while the model around that one was built, so a mask from further out goes unseen.
    """
    if not site.dialect.multi_backend or site.dialect.since(2, 2, 5) or len(address) < 3:
        return build(args)
    (around, _, layer), (x, *states) = (step.entry for step in address[-3:]), leaves(args)
    if not (states and around and layer and layer.kind in _OVER_STEPS - {"TimeDistributed"}):
        return build(args)
    inner = (entry for own in addresses_under(around) if (entry := own[-1].entry))
    if any(entry.kind == "Masking" or entry.config.get("mask_zero") for entry in inner):
        return build(args)
    return _over_steps(site, build, [[x, *states]], unseen=True)


def _over_steps(site: Site, build: Build, args: list[Any], unseen: bool) -> Any:
    """A call with initial states does not see its input's mask, though it hands that on.

    In 3.16.0, recurrent layers and their wrappers hand on no mask at all.
    """
    x = leaves(args)[0]
    if (mask := site.mask_of(x)) is None:
        return build(args)
    result = build([[site.masked(x, None), *leaves(args)[1:]]] if unseen else args)
    hands_on = any(y.ndim == x.ndim or site.mask_of(y) is not None for y in leaves(result))
    dropped = hands_on and site.dialect.since(3, 16) and not site.dialect.since(3, 16, 1)
    if not (unseen or dropped):
        return result
    outputs = tuple(
        site.masked(y, mask if y.ndim == x.ndim and not dropped else None) for y in leaves(result)
    )
    return outputs[0] if is_tensor(result) else outputs
