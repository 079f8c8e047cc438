"""Builds each call of a model's layers into a graph, under the layer's name."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from headrace.errors import UnsupportedError
from headrace.formats.common.custom import Custom, Global
from headrace.formats.common.json_fields import member
from headrace.formats.common.opaque import Attempt
from headrace.formats.common.signatures import checked_call, diagnosed, require_types
from headrace.formats.keras import configs, loss_terms, origins
from headrace.formats.keras.addresses import Address, PathSegment
from headrace.formats.keras.configs import Call, Entry
from headrace.formats.keras.custom import call_custom_layer, opaque_layer
from headrace.formats.keras.expected import as_expected
from headrace.formats.keras.lambdas.layer import call_lambda, source_of
from headrace.formats.keras.lapses import with_lapses, with_stale_mask
from headrace.formats.keras.models import Expect, Network
from headrace.formats.keras.outputs import narrow_outputs
from headrace.formats.keras.preprocessing import feature_space
from headrace.formats.keras.preprocessing.ragged import RaggedRows
from headrace.formats.keras.preprocessing.state import stored_options
from headrace.formats.keras.variables import FileWeights, Variables
from headrace.functional.array.creation import shape
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, DType
from headrace.ir.names import quoted
from headrace.layers.cells import conv_lstm_cell
from headrace.layers.dialect import Dialect
from headrace.layers.operations import OPERATIONS
from headrace.layers.recurrent import CELLS, run_cells
from headrace.layers.registry import LAYERS, named
from headrace.layers.site import Site
from headrace.ops.operands import is_tensor

_RECURRENT = [LAYERS[kind].function for kind in ("SimpleRNN", "GRU", "LSTM", "ConvLSTM2D")]
_RECURRENT_PARTS: list[Callable[..., Any]] = [run_cells, conv_lstm_cell, *CELLS.values()]
_WITH_PROJECTIONS = ("MultiHeadAttention", "GroupQueryAttention", "GroupedQueryAttention")
_NO_INPUT_SHAPE = (
    "it needs the shape of the model's input, which the file lacks. Save the model with "
    "input_shape= on its first layer"
)


@dataclass(frozen=True)
class _Place:
    """Where a layer is called: what it takes over from the models and wrappers around it."""

    address: Address = ()
    trainable: bool = True
    training: bool | None = None
    steps: Tensor | None = None
    in_doubt: bool = False  # only the file's unstated version tells whether `training` holds
    passes: int = 1  # how often Keras runs it for one call

    def at(self, step: PathSegment) -> _Place:
        return replace(self, address=(*self.address, step))


class LayerBuilder:
    def __init__(
        self, graph: Builder, variables: Variables, dialect: Dialect, custom: Custom
    ) -> None:
        self._graph, self._dialect = graph, dialect
        self._custom = {name: x for name, x in custom.items() if not isinstance(x, Global)}
        self._globals = {name: x.value for name, x in custom.items() if isinstance(x, Global)}
        self.variables = variables
        self.kinds: Counter[str] = Counter()
        self.outputs: dict[str, list[Tensor]] = {}  # of the first call of the model's own layers
        self.added_losses: list[Tensor] = []
        self.lambdas: dict[str, str] = {}
        self.options: dict[str, dict[str, str]] = {}
        self._inner_names: dict[str, Tensor | None] = {}
        self._ragged = RaggedRows()
        self._narrow: dict[tuple[str, int], DType] = {}
        self._lacks_input_shape = False

    def model(self, entry: Entry, network: Network, inputs: Sequence[Tensor]) -> Any:
        """The outputs of the outermost model."""
        self.outputs.update((x.name, [x]) for x in inputs)
        self._narrow = narrow_outputs(network)
        self._lacks_input_shape = any(x.ndim is None for x in inputs)
        place = _Place(trainable=not entry.is_frozen)
        outputs = self._run(place, network, inputs)
        if loss_terms.activity_regularizer(entry):
            marked = self._marked(place, entry, configs.leaves(outputs))
            self.added_losses += map(loss_terms.zero_of, marked)
        return outputs

    def short_names(self) -> dict[str, Tensor]:
        """The outputs of nested layers, by those of their names that no other has."""
        return {name: x for name, x in self._inner_names.items() if x is not None}

    def _run(self, place: _Place, network: Network, inputs: Sequence[Tensor]) -> Any:
        if network.lost_terms:
            self.added_losses.append(loss_terms.lost_loss(self._graph))
        return network.run(inputs, functools.partial(self._named_call, place))

    def _named_call(
        self,
        outer: _Place,
        entry: Entry,
        step: PathSegment,
        number: int,
        call: Call,
        expect: Expect,
    ) -> Any:
        """A later call of a shared layer has a number after the layer's name."""
        graph, own = self._graph, entry.name + (f"#{number}" if number else "")
        name, place = graph.ir.names.prefix + own, outer.at(step)
        terms = len(self.added_losses)
        self.kinds[entry.kind] += 1
        with graph.ir.converting(f"'{name}' ({entry.kind})"):
            with graph.ir.names.under(f"{name}/"):
                with Attempt(graph) as attempt:
                    result = self._call(place, entry, call)
                if attempt.reason is not None:
                    del self.added_losses[terms:]
                    self.variables.skip(place.address)
                    self.variables.place_unread(place.address)
                    if self._lacks_input_shape and "hr.ensure_shape" in attempt.reason:
                        attempt.reason = _NO_INPUT_SHAPE
                    result = opaque_layer(graph, entry, call, attempt, expect())
                outputs = self._penalized(place, entry, result)
                if any(y.ndim is None for y in outputs):
                    outputs = as_expected(outputs, expect())
                if not outer.address and (dtype := self._narrow.get((entry.name, number))):
                    outputs = [_rounded(y, dtype) for y in outputs]
            renamed = named(graph, outputs, name)
        self._ragged.note(entry, call, result, renamed)
        if not entry.is_model:
            source = {"function": self.lambdas[name]} if name in self.lambdas else {}
            self.options[name] = configs.options_as_text(entry.config) | source
        if entry.kind == "AddLoss" and entry.is_built_in:
            self.added_losses.append(renamed[0])
        if outer.address:
            self._inner_names[own] = None if own in self._inner_names else renamed[0]
        else:
            self.outputs.setdefault(entry.name, list(renamed))
        return renamed[0] if len(renamed) == 1 else renamed

    def _penalized(self, place: _Place, entry: Entry, result: Any) -> list[Tensor]:
        outputs = configs.leaves(result)
        if self._dialect.keras3 and entry.kind in _WITH_PROJECTIONS:
            return outputs  # it has only handed its regulariser to its projections
        if self._dialect.multi_backend and entry.kind in ("Bidirectional", "TimeDistributed"):
            entry = configs.read_entry(entry.config["layer"])  # whose regulariser it takes over
        return self._marked(place, entry, outputs)

    def _marked(self, place: _Place, entry: Entry, outputs: list[Tensor]) -> list[Tensor]:
        for _ in range(place.passes):
            outputs = loss_terms.with_penalty(outputs, entry, self._dialect, place.steps)
        return outputs

    def _call(
        self,
        outer: _Place,
        entry: Entry,
        call: Call,
        adjust: Callable[[Tensor], Tensor] | None = None,
    ) -> Any:
        dialect, kwargs = self._dialect, dict(call.kwargs)
        outer = _in_mode(outer, kwargs.pop("training", None), dialect)
        training = outer.training
        # In Keras 3 each variable has its layer's flag. Before, a frozen model hid all within it.
        frozen = entry.is_frozen or outer.address in self.variables.layout.frozen
        trainable = outer.trainable and not frozen
        place = outer if dialect.keras3 else replace(outer, trainable=trainable)
        if dialect.keras3 and entry.kind == "TimeDistributed":
            count = shape(configs.leaves(call.args)[0])[1]
            place = replace(place, steps=count if outer.steps is None else count * outer.steps)
        weights = FileWeights(self.variables, place.address, entry.config, trainable)
        if dialect.keras3:
            weights = replace(weights, parts_trainable=outer.trainable)
        dtype = configs.computing_dtype(entry.config)
        thawed = trainable if dialect.multi_backend else not entry.is_frozen
        site = Site(self._graph, weights, dialect, dtype, thawed, training, adjust, place.steps)
        site.in_frozen_model, site.mode_in_doubt = not outer.trainable, outer.in_doubt
        if dialect.keras3:
            site.penalize_part = lambda y: self._marked(place, entry, [y])[0]
        args = _with_masks(site, call.args, mask := kwargs.pop("mask", None))

        supplied = self._custom.get(entry.name, self._custom.get(entry.kind))
        if supplied is not None:
            own = self.variables.custom(weights)
            return call_custom_layer(supplied, site, entry, Call(args, kwargs), own)
        entry = self._ragged.adapted(entry, call)
        if entry.is_model:
            if any(x is not None for x in (*args[1:], *kwargs.values())):
                raise UnsupportedError("a model is called with more than its inputs")
            return self._run(place, Network(entry), configs.leaves(args[0]))
        if entry.is_built_in and entry.kind in ("AddLoss", "AddMetric"):
            self.variables.skip(place.address)  # a metric's totals
            return (
                checked_call(loss_terms.added_loss, *args) if entry.kind == "AddLoss" else args[0]
            )
        if entry.is_operation or (entry.is_built_in and entry.kind.endswith("OpLambda")):
            return _operation(entry, args, kwargs)
        if entry.is_built_in and entry.kind == "Lambda":
            self.lambdas[self._graph.ir.names.prefix.rstrip("/")] = source_of(entry.config)
            return call_lambda(site, entry.config, args[0], self._globals)
        if entry.is_built_in and entry.kind == "TensorFlowOpLayer":
            from headrace.formats.keras.op_layers import call_op_layer

            return call_op_layer(self._graph, entry.config, configs.leaves(args))
        origins.require_built_in(entry, LAYERS, dialect)
        build = functools.partial(self._built_in, site, place, entry, kwargs=kwargs)
        if dialect.keras3:
            return with_lapses(site, entry.kind, build, Call(args, kwargs), mask is not None)
        return with_stale_mask(site, place.address, build, args)

    def _built_in(
        self, site: Site, place: _Place, entry: Entry, args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        layer = LAYERS[entry.kind]
        if entry.kind == "FeatureSpace":
            parts = feature_space.options_of(entry, lambda step: self._part(place.at(step)))
            return layer(site, *args, **parts)
        given = configs.options_of(entry.config)
        given |= stored_options(entry, place.address, self.variables)
        given |= {key: value for key, value in kwargs.items() if value is not None}
        options = {layer.renaming.get(key, key): x for key, x in given.items()}
        options = {key: x for key, x in options.items() if key not in layer.ignoring}
        _require_known(layer.function, options)
        for key in options.keys() & {"layer", "backward_layer"}:
            options[key] = self._wrapped(place, entry, configs.read_entry(entry.config[key]))
        if "cell" in options:
            options["cell"] = self._cell(place, configs.read_entry(options["cell"]))
        options = self._with_activations(place, options)
        if layer.function in _RECURRENT:  # which hand their options on
            for function in _RECURRENT_PARTS:
                require_types(function, options)
        with diagnosed(layer.function, [site, *args], {**layer.fixing, **options}):
            return layer(site, *args, **options)

    def _part(self, place: _Place) -> Callable[..., Any]:
        """The layer at a place, as a function like those of `hr.layers`."""

        def call(x: Tensor, *, name: str, trainable: bool, training: bool | None) -> Any:
            entry = place.address[-1].entry
            assert entry is not None
            with self._graph.scope(name):
                return self._call(place, entry, Call([x], {}))

        return call

    def _wrapped(self, outer: _Place, wrapper: Entry, entry: Entry) -> Callable[..., Any]:
        """An inner layer, called as a wrapper calls one of `hr.layers`. Its options can be read."""

        def call(
            inputs: Any,
            *,
            name: str,
            trainable: bool,
            training: bool | None,
            _adjust_kernel: Any = None,
            **config: Any,
        ) -> Any:
            place = replace(outer.at(PathSegment(name, name, None, entry)), training=training)
            dialect, over_time = self._dialect, wrapper.kind == "TimeDistributed"
            if over_time and entry.is_model and not dialect.keras3 and dialect.since(2, 4):
                place = replace(place, passes=2)  # once more, to find its mask
            changed = entry._replace(config=entry.config | config)
            with self._graph.scope(name):
                result = self._call(place, changed, Call([inputs], {}), _adjust_kernel)
                # These call the layer in a way that goes round its activity regulariser.
                if (dialect.keras3 and over_time) or dialect.multi_backend:
                    return result
                marked = tuple(self._penalized(place, entry, result))
                return marked[0] if is_tensor(result) else marked

        own = {key: x for key, x in entry.config.items() if key not in ("name", "trainable")}
        return functools.partial(call, **own)

    def _cell(self, place: _Place, entry: Entry) -> Any:
        options = configs.options_of(entry.config)
        if entry.kind == "StackedRNNCells" and entry.is_built_in and options.keys() == {"cells"}:
            return [
                self._cell(place, configs.read_entry(record))
                for record in member(options, "cells", list, entry.kind)
            ]
        origins.require_built_in(entry, CELLS, self._dialect)
        _require_known(CELLS[entry.kind], options)
        require_types(CELLS[entry.kind], options := self._with_activations(place, options))
        return functools.partial(CELLS[entry.kind], **options)

    def _with_activations(self, place: _Place, options: Mapping[str, Any]) -> dict[str, Any]:
        """Each is a name, a function, or a layer that serves as an activation."""

        def activation(role: str, given: Any) -> Any:
            if not isinstance(given, dict) or given.get("class_name") == "function":
                return origins.activation_function(given, self._dialect, self._custom)
            entry = configs.read_entry(given)
            inner = place.at(PathSegment(role, role, None, entry))
            return lambda x: configs.leaves(self._call(inner, entry, Call([x], {})))[0]

        roles = options.keys() & {"activation", "recurrent_activation"}
        return {**options, **{role: activation(role, options[role]) for role in roles}}


def _in_mode(place: _Place, stated: Any, dialect: Dialect) -> _Place:
    """With a call's `training=`. From Keras 3.0 to 3.15 the mode of the run overrides that."""
    if stated is None:
        return place
    if not dialect.can_tell(3, 16):
        return replace(place, training=bool(stated), in_doubt=True)
    overridden = dialect.keras3 and not dialect.since(3, 16)
    return place if overridden else replace(place, training=bool(stated))


def _rounded(y: Tensor, dtype: DType) -> Tensor:
    """An output in its policy's 16 bits, with its mask. All before it is computed in float32."""
    if y.dtype != FLOAT32:
        return y
    masks, rounded = y.graph.ir.metadata.masks, y.astype(dtype)
    masks[rounded] = masks.get(y)
    return rounded


def _with_masks(site: Site, args: list[Any], mask: Any) -> list[Any]:
    """A mask that a call names takes the place of that which came with the input.

    In Keras 3 so does a list of Nones, which 3.0 notes for a call that had no masks at first.
    """
    hides = site.dialect.keras3 and isinstance(mask, list) and isinstance(args[0], list)
    if not hides and all(item is None for item in configs.leaves(mask)):
        return args
    if is_tensor(mask):
        x, *rest = configs.leaves(args[0])
        return [[site.masked(x, mask), *rest] if rest else site.masked(x, mask), *args[1:]]
    return [
        [site.masked(x, own) for x, own in zip(args[0], mask, strict=False)]
        + list(args[0][len(mask) :]),
        *args[1:],
    ]


def _require_known(function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not takes_all and (unknown := [key for key in options if key not in parameters]):
        raise UnsupportedError(f"the option {quoted(unknown)} is not known")


def _operation(entry: Entry, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A layer that stands for one function, which the config only names."""
    if entry.is_operation:
        key = f"keras.ops.{entry.kind}"
        own = {name: x for name, x in entry.config.items() if name != "trainable"}
        kwargs = {name: configs.decoded(x) for name, x in own.items()} | kwargs
    else:
        key = str(entry.config.get("function"))
    if key not in OPERATIONS:
        raise UnsupportedError(f"the function '{key}' is not known")
    kwargs.pop("name", None)
    with diagnosed(OPERATIONS[key], args, kwargs):
        return OPERATIONS[key](*args, **kwargs)
