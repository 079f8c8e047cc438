"""Builds a model's layers into a graph, each under its own name."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from headrace.errors import Error, FormatError, UnsupportedError
from headrace.formats.keras import configs
from headrace.formats.keras.compiled import setup_of
from headrace.formats.keras.configs import MODELS, Call, Entry
from headrace.formats.keras.custom import call_custom_layer, opaque_layer
from headrace.formats.keras.files import Model
from headrace.formats.keras.lapses import with_lapses
from headrace.formats.keras.models import Network, count_calls
from headrace.formats.keras.variables import FileWeights, Variables
from headrace.formats.keras.weights import Address, Step
from headrace.formats.limits import require_few_nodes
from headrace.formats.provenance import LayerRow, Provenance
from headrace.formats.tensorflow.custom import Custom, CustomError
from headrace.graph.names import quoted
from headrace.layers.operations import OPERATIONS
from headrace.layers.recurrent import CELLS
from headrace.layers.registry import LAYERS, named
from headrace.layers.site import Site
from headrace.ops.builder import Builder
from headrace.ops.creation import shape
from headrace.ops.fit_marks import regularized
from headrace.ops.operands import is_tensor
from headrace.ops.tensor import Tensor

_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def import_model(graph: Builder, model: Model, custom: Custom) -> Provenance:
    """Fills an empty graph, and sets its inputs and outputs."""
    try:
        return _Importer(graph, model, custom).run()
    except Error:
        raise
    except _MISFITS as error:
        raise FormatError(f"its config is damaged ({type(error).__name__}: {error}).") from None


@dataclass(frozen=True)
class _Place:
    """Where a layer is called: what it takes over from the models and wrappers around it."""

    address: Address = ()
    trainable: bool = True
    training: bool | None = None
    steps: Tensor | None = None


class _Importer:
    def __init__(self, graph: Builder, model: Model, custom: Custom) -> None:
        self._graph, self._model, self._custom = graph, model, custom
        self._variables = Variables(graph, model.weights)
        self._kinds: Counter[str] = Counter()
        self._outputs: dict[str, list[Tensor]] = {}  # of the first call of the model's own layers
        self._inner_names: dict[str, Tensor | None] = {}

    def run(self) -> Provenance:
        graph, model = self._graph, configs.read_entry(self._model.config)
        if model.kind not in MODELS:
            raise FormatError(
                f"it is a subclassed model, {model.kind}, whose layers only its code connects. "
                "Rebuild it as a functional model."
            )
        require_few_nodes(count_calls(model))
        network = Network(model)
        starts = [network.entries[use.layer] for use in configs.leaves(network.inputs)]
        inputs = [graph.placeholder(entry.name, *_batched(entry)) for entry in starts]
        self._outputs.update((x.name, [x]) for x in inputs)
        outputs = network.run(inputs, functools.partial(self._named_call, _Place()))
        self._variables.fill()
        graph.inputs = _by_key(configs.mapped(network.inputs, lambda use: graph[use.layer]))
        graph.outputs = _by_key(outputs)
        trainable = self._variables.trainable()
        graph.metadata.setup = setup_of(graph, self._model, configs.leaves(outputs), trainable)
        short = {name: x for name, x in self._inner_names.items() if x is not None}
        graph._names.aliases = short | graph._names.aliases
        sizes = {step.name: size for step, size in self._variables.sizes_under().items()}
        rows = (
            LayerRow(
                name,
                entry.kind,
                [x.shape for x in self._outputs[name]],
                sizes.get(name, 0),
                _activity(entry),
            )
            for name, entry in network.entries.items()
            if name in self._outputs
        )
        return Provenance(self._model.format, self._kinds, tuple(rows))

    def _named_call(
        self, outer: _Place, entry: Entry, step: Step, number: int, call: Call, read: int
    ) -> Any:
        """A later call of a shared layer has a number after the layer's name."""
        graph, own = self._graph, entry.name + (f"#{number}" if number else "")
        name, place = graph._names.prefix + own, replace(outer, address=(*outer.address, step))
        start = len(graph._nodes)
        self._kinds[entry.kind] += 1
        with graph._converting(f"'{name}' ({entry.kind})"):
            with graph._names.under(f"{name}/"):
                try:
                    result = self._call(place, entry, call)
                except (FormatError, CustomError):
                    raise
                except (Error, *_MISFITS) as error:
                    graph._truncate(start)
                    self._variables.forget_removed()
                    self._variables.skipped.append(place.address)
                    reason = str(error).removeprefix(f"Node {graph._origin}: ")
                    result = opaque_layer(graph, entry, call, reason, read)
                outputs = [_penalized(graph, y, entry) for y in configs.leaves(result)]
            renamed = named(graph, outputs, name)
        if outer.address:
            self._inner_names[own] = None if own in self._inner_names else renamed[0]
        else:
            self._outputs.setdefault(entry.name, list(renamed))
        return renamed[0] if len(renamed) == 1 else renamed

    def _call(
        self,
        outer: _Place,
        entry: Entry,
        call: Call,
        adjust: Callable[[Tensor], Tensor] | None = None,
    ) -> Any:
        dialect, kwargs = self._model.dialect, dict(call.kwargs)
        # From Keras 3.0 to 3.15 the mode of the run overrides that of a call.
        overridden = dialect.keras3 and dialect.version < (3, 16)
        training = kwargs.pop("training", None)
        training = outer.training if overridden or training is None else bool(training)
        trainable = outer.trainable and entry.config.get("trainable") is not False
        place = replace(outer, trainable=trainable, training=training)
        if dialect.keras3 and entry.kind == "TimeDistributed":
            count = shape(configs.leaves(call.args)[0])[1]
            place = replace(place, steps=count if outer.steps is None else count * outer.steps)
        weights = FileWeights(self._variables, place.address, entry.config, trainable)
        dtype = configs.computing_dtype(entry.config)
        site = Site(self._graph, weights, dialect, dtype, trainable, training, adjust, place.steps)
        args = _with_masks(site, call.args, mask := kwargs.pop("mask", None))

        supplied = self._custom.get(entry.name, self._custom.get(entry.kind))
        if supplied is not None:
            own = self._variables.custom(weights)
            return call_custom_layer(supplied, site, entry, Call(args, kwargs), own)
        if entry.kind in MODELS:
            apply = functools.partial(self._named_call, place)
            return Network(entry).run(configs.leaves(args[0]), apply)
        if entry.is_operation or entry.kind.endswith("OpLambda"):
            return _operation(entry, args, kwargs)
        if entry.kind not in LAYERS or not _is_built_in(entry):
            code = "it is Python code, which is never run from a file"
            raise UnsupportedError(code if entry.kind == "Lambda" else "it is no built-in layer")
        build = functools.partial(self._built_in, site, place, entry, kwargs=kwargs)
        if dialect.keras3:
            return with_lapses(site, entry.kind, build, Call(args, kwargs), mask is not None)
        return build(args)

    def _built_in(
        self, site: Site, place: _Place, entry: Entry, args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        layer = LAYERS[entry.kind]
        given = configs.options_of(entry.config)
        given |= {key: value for key, value in kwargs.items() if value is not None}
        options = {layer.renaming.get(key, key): x for key, x in given.items()}
        options = {key: x for key, x in options.items() if key not in layer.ignoring}
        _require_known(layer.function, options)
        for key in options.keys() & {"layer", "backward_layer"}:
            options[key] = self._wrapped(place, configs.read_entry(options[key]))
        if "cell" in options:
            options["cell"] = _cell(configs.read_entry(options["cell"]))
        for key in options.keys() & {"activation", "recurrent_activation"}:
            options[key] = self._activation(options[key])
        return layer(site, *args, **options)

    def _wrapped(self, outer: _Place, entry: Entry) -> Callable[..., Any]:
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
            place = _Place((*outer.address, Step(name, name)), trainable, training, outer.steps)
            with self._graph.scope(name):
                changed = entry._replace(
                    config=config | {"trainable": entry.config.get("trainable")}
                )
                return self._call(place, changed, Call([inputs], {}), _adjust_kernel)

        own = {key: x for key, x in entry.config.items() if key not in ("name", "trainable")}
        return functools.partial(call, **own)

    def _activation(self, given: Any) -> Any:
        """A name, one of the user's functions, or a layer that serves as an activation."""
        if isinstance(given, dict) and given.get("class_name") != "function":
            entry = configs.read_entry(given)
            return lambda x: self._call(
                _Place((Step(entry.name, "activation"),)), entry, Call([x], {})
            )
        name = str(given["config"]).rpartition(">")[2] if isinstance(given, dict) else given
        return self._custom.get(name, name)


def _batched(entry: Entry) -> tuple[Any, Any]:
    """All inputs of a model share their first size."""
    dtype, shape = configs.input_type(entry)
    return dtype, shape and ["batch" if shape[0] is None else shape[0], *shape[1:]]


def _by_key(tensors: Any) -> dict[str, Tensor]:
    if isinstance(tensors, dict) and all(map(is_tensor, tensors.values())):
        return tensors
    return {x.name: x for x in configs.leaves(tensors)}


def _activity(entry: Entry) -> dict[str, Any] | None:
    if entry.kind == "ActivityRegularization":
        return {"class": "L1L2", "config": {key: entry.config.get(key, 0) for key in ("l1", "l2")}}
    given = entry.config.get("activity_regularizer")
    return configs.plain_object(given) if given else None


def _penalized(graph: Builder, y: Tensor, entry: Entry) -> Tensor:
    """With the layer's activity regulariser, unless applying that is the layer's own job."""
    if entry.kind == "ActivityRegularization" or not (regularizer := _activity(entry)):
        return y
    marked = regularized(y, regularizer)
    graph.metadata.masks[marked] = graph.metadata.masks.get(y)
    return marked


def _is_built_in(entry: Entry) -> bool:
    """A user's class may have the name of one of Keras's own."""
    return not entry.module or entry.module.split(".")[0] in ("keras", "tf_keras", "tensorflow")


def _with_masks(site: Site, args: list[Any], mask: Any) -> list[Any]:
    """A mask that a call names takes the place of that which came with the input."""
    if all(item is None for item in configs.leaves(mask)):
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


def _cell(entry: Entry) -> Any:
    if entry.kind == "StackedRNNCells":
        return [_cell(configs.read_entry(record)) for record in entry.config["cells"]]
    if entry.kind not in CELLS:
        raise UnsupportedError(f"its cell, {entry.kind}, is no built-in one")
    options = configs.options_of(entry.config)
    options.pop("implementation", None)
    _require_known(CELLS[entry.kind], options)
    return functools.partial(CELLS[entry.kind], **options)


def _operation(entry: Entry, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A layer that stands for one function, which the config only names."""
    if entry.is_operation:
        key = f"keras.ops.{entry.kind}"
        own = {name: x for name, x in entry.config.items() if name != "trainable"}
        kwargs = configs.decoded(own) | kwargs
    else:
        key = str(entry.config.get("function"))
    if key not in OPERATIONS:
        raise UnsupportedError(f"the function '{key}' is not known")
    kwargs.pop("name", None)
    return OPERATIONS[key](*args, **kwargs)
