"""The registry of layers: each one's public function, under the names that Keras has for it."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.errors import GraphError
from headrace.functional.array.creation import full, shape
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder
from headrace.functional.ragged import Ragged, Sparse
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, kind_of
from headrace.layers.site import Masks, NewWeights, Site, penalized
from headrace.layers.weights.options import WeightOptions
from headrace.ops.operands import apply, first_tensor, is_tensor
from headrace.ops.shape.views import IfFed


@dataclass(frozen=True)
class Layer:
    """A registered layer: `function(site, inputs, ...)`, with parameters named as in its config."""

    function: Callable[..., Any]
    masks: Masks
    casts: bool
    ignoring: Collection[str]
    renaming: Mapping[str, str]
    fixing: Mapping[str, Any]
    uneven: tuple[type, ...] = ()

    def __call__(self, site: Site, inputs: Any, /, *args: Any, **options: Any) -> Any:
        """Gives a tensor or a tuple of them, with their masks settled."""
        if isinstance(inputs, Ragged | Sparse) and not isinstance(inputs, self.uneven):
            raise GraphError(
                f"{self.function.__name__} takes no {type(inputs).__name__}. Give it x.to_dense(), "
                "or make one vector of each row's ids with hr.layers.embedding_bag."
            )
        if self.casts and not isinstance(inputs, self.uneven):
            inputs = _as_floats(site, inputs)
        result = self.function(site, inputs, *args, **{**self.fixing, **options})
        if not is_tensor(result) or (
            result in site.graph.ir.metadata.masks and result is not inputs
        ):
            return result
        kept = site.mask_of(first_tensor(inputs)) if self.masks is Masks.KEEP else None
        return site.masked(result, kept)


LAYERS: dict[str, Layer] = {}

# The end of the `Args:` section of every layer's docstring that has one.
_COMMON_ARGS = """
    name: The name of the output, and the prefix of the variables' names.
    trainable: Whether `hr.fit` trains the layer's weights.
    training: Fixes the layer's mode. By default it follows the run's training flag.

Returns:"""


def layer(
    *classes: str,
    masks: Masks = Masks.DROP,
    casts: bool = True,
    ignoring: Collection[str] = (),
    renaming: Mapping[str, str] | None = None,
    fixing: Mapping[str, Mapping[str, Any]] | None = None,
    uneven: tuple[type, ...] = (),
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers `function(site, inputs, ...)`, and gives it as `hr.layers` offers it.

    `casts` makes the inputs floats of the layer's dtype. `ignoring` lists the keys of a config or a
    call that change no result, `renaming` maps older keys to parameters, and `fixing` gives the
    arguments that one of the classes implies. `uneven` has Ragged or Sparse, if it takes those.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def entry(fixed: Mapping[str, Any]) -> Layer:
            return Layer(function, masks, casts, ignoring, renaming or {}, fixed, uneven)

        LAYERS.update({name: entry((fixing or {}).get(name, {})) for name in classes})
        return _public(entry({}))

    return register


def _public(entry: Layer) -> Callable[..., Any]:
    """The function without its site, and with the options that all layers take."""

    @functools.wraps(entry.function)
    def build(
        inputs: Any,
        /,
        *args: Any,
        name: str | None = None,
        trainable: bool = True,
        training: bool | None = None,
        _adjust_kernel: Callable[[Tensor], Tensor] | None = None,
        **options: Any,
    ) -> Any:
        first = inputs.values if isinstance(inputs, Sparse) else first_tensor(inputs)
        graph, names = first.graph, first.graph.ir.names
        whole = names.generated(entry.function.__name__) if name is None else names.given(name)
        dtype = first.dtype if kind_of(first.dtype) == "f" else FLOAT32
        asked = WeightOptions(options)
        site = Site(graph, NewWeights(graph, trainable, asked), dtype=dtype, trainable=trainable)
        # A copy of the site, since a cycle would keep the graph alive after it is dropped.
        site.penalize_part = functools.partial(_penalized, copy.copy(site), asked)
        site.training, site.adjust_kernel = training, _adjust_kernel
        with graph.ir.all_or_nothing(), names.under(f"{whole}/"):
            result = entry(site, inputs, *args, **options)
            asked.require_all_taken(entry.function.__name__)
            if is_tensor(result):
                return named(graph, [site.penalize_part(result)], whole)[0]
            if isinstance(result, Ragged):
                (values,) = named(graph, [site.penalize_part(result.values)], whole)
                return result._replace(values=values)
            outputs = list(map(site.penalize_part, result))
            # A state that no layer reads is penalised too.
            with graph.control_dependencies([y for y in outputs if y not in set(result)]):
                return named(graph, outputs, whole)

    own = list(inspect.signature(entry.function).parameters.values())[1:]
    shared = inspect.signature(build, follow_wrapped=False).parameters
    common = [shared[name] for name in ("name", "trainable", "training")]
    rest = [parameter for parameter in own if parameter.kind is parameter.VAR_KEYWORD]
    build.__signature__ = inspect.Signature([*own[: len(own) - len(rest)], *common, *rest])  # type: ignore[attr-defined]
    build.__doc__ = inspect.cleandoc(build.__doc__ or "").replace("\n\nReturns:", _COMMON_ARGS)
    return build


def _penalized(site: Site, asked: WeightOptions, y: Tensor) -> Tensor:
    if not (record := asked.settings("activity", y).get("regularizer")):
        return y
    return site.masked(penalized(y, record, site.dialect), site.mask_of(y))


def named(graph: Builder, outputs: Sequence[Tensor], name: str) -> tuple[Tensor, ...]:
    """A layer's outputs under its full name. Each can be fed, and then needs nothing before it."""
    renamed = []
    with graph.ir.names.under(""):
        for index, y in enumerate(outputs):
            own = name if len(outputs) == 1 else f"{name}:{index}"
            renamed.append(identity(y, name=own))
            if (mask := graph.ir.metadata.masks.get(y)) is not None:
                with graph.scope(own):
                    graph.ir.metadata.masks[renamed[-1]] = _optional_mask(renamed[-1], mask)
    if len(outputs) > 1:
        graph.ir.names.aliases[name] = renamed[0]
    return tuple(renamed)


def _optional_mask(y: Tensor, mask: Tensor) -> Tensor:
    """If y is fed, all its steps are real, unless this is fed too."""
    if mask.ndim is None:  # as behind an opaque layer
        return mask
    everything = full(shape(y)[: mask.ndim], True)
    return apply(IfFed(), y, everything, mask, name="mask")


def _as_floats(site: Site, inputs: Any) -> Any:
    if isinstance(inputs, list | tuple):
        return [_as_floats(site, x) for x in inputs]
    if not is_tensor(inputs) or inputs.dtype == site.dtype:
        return inputs
    return site.masked(site.floats(inputs), site.mask_of(inputs))
