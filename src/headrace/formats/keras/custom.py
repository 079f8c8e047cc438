"""Layers that the user supplies with `custom=`, and those that nobody does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.errors import Error
from headrace.formats.common.custom import CustomError, keywords_of
from headrace.formats.common.json_fields import optional
from headrace.formats.common.opaque import Attempt
from headrace.formats.keras import configs
from headrace.formats.keras.configs import Call, Entry
from headrace.formats.keras.expected import Expected
from headrace.functional.builder import Builder
from headrace.functional.numpy_function import NumpyFunction
from headrace.functional.tensor import Node, Tensor
from headrace.ir.traversal import reachable
from headrace.layers.site import Site
from headrace.ops.foreign import CONSEQUENCE, Opaque, declared_type
from headrace.ops.operands import is_tensor


def call_custom_layer(
    function: Callable[..., Any],
    site: Site,
    entry: Entry,
    call: Call,
    weights: Mapping[str, Tensor],
) -> list[Tensor]:
    """The function gets the call's arguments, and by keyword whichever of these it names:

    `config`, `weights` (a list, in the file's order), `mask`, `training`, and the config's keys.
    A function that names `mask` passes it on, if its result has the mask's first sizes.
    """
    inputs = [x for x in configs.leaves(call.args) if is_tensor(x)]
    masks = [site.mask_of(x) for x in inputs]
    offered = {
        **configs.options_of(entry.config),
        **configs.decoded(optional(entry.config, "arguments", dict, entry.kind)),
        "config": {key: x for key, x in entry.config.items() if key != "function"},
        "weights": list(weights.values()),
        "mask": masks[0] if len(masks) == 1 else masks,
        "training": site.graph.training
        if site.training is None
        else site.graph.constant(site.training),
    }
    parameters, _ = keywords_of(function, len(call.args))
    options = {key: x for key, x in offered.items() if key in parameters} | call.kwargs
    subject = f"The custom function for the layer '{entry.name}' ({entry.kind})"
    try:
        if isinstance(function, NumpyFunction):
            returned = NumpyFunction(function.function, function.outputs, entry.name)(
                *inputs, **options
            )
        else:
            returned = function(*call.args, **options)
    except Exception as error:
        problem = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise CustomError(f"{subject} failed: {problem}") from error
    results = configs.leaves(returned)
    if not results or not all(map(is_tensor, results)):
        raise CustomError(f"{subject} must give tensors, not {type(returned).__name__}.")
    mask = (
        next((mask for mask in masks if mask is not None), None) if "mask" in parameters else None
    )
    return [_with_mask(site, y, mask) for y in results]


def _with_mask(site: Site, y: Tensor, mask: Tensor | None) -> Tensor:
    """A result that the function built with `hr.layers` has its mask already."""
    if site.mask_of(y) is not None and y.readers == ():
        return y
    dims = mask.type.dims if mask is not None else None
    fits = dims is not None and (y.type.dims or ())[: len(dims)] == dims
    return site.masked(y, mask if fits else None)


def opaque_layer(
    graph: Builder, entry: Entry, call: Call, attempt: Attempt, expected: Sequence[Expected]
) -> list[Tensor]:
    """Only the runs that need it fail. Its outputs can be fed."""
    inputs = [x for x in configs.leaves([*call]) if is_tensor(x)]
    key = entry.name if entry.kind.endswith(("Lambda", "OpLayer")) else entry.kind
    reason = str(attempt.reason).rstrip(".")
    give = "or give the whole layer" if "custom=" in reason else "give it"
    advice, notes = f"{reason}; {give} as custom={{'{key}': function}}", {}
    if attempt.is_about_shapes and (cause := _shape_lost_at(inputs)):
        advice = (
            f"it needs the shape of its input, which is unknown behind {cause.foreign_op}; "
            "give that layer with custom=, as a function that states its result's shape"
        )
        notes = {CONSEQUENCE: True}
    results = tuple(declared_type(dtype, shape) for dtype, shape in expected)
    return list(graph.ir.apply(Opaque(entry.kind, advice, results, notes), inputs))


def _shape_lost_at(inputs: Sequence[Tensor]) -> Opaque | None:
    """The lacking layer since which some sizes of these tensors' examples are unknown."""

    def open_sources(tensors: Sequence[Tensor]) -> list[Node]:
        return [x.producer for x in tensors if x.shape is None or None in x.shape[1:]]

    nodes = reachable(open_sources(inputs), lambda node: open_sources(node.inputs))
    lacking = (node.op for node in nodes if isinstance(node.op, Opaque))
    return next((op for op in lacking if not op.is_consequence), None)
