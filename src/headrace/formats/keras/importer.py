"""Builds a Keras model into a graph, with its inputs, outputs, weights and training set-up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.errors import Error, FormatError
from headrace.formats.common.custom import Custom
from headrace.formats.common.limits import require_few_nodes
from headrace.formats.common.opaque import BAD_VALUE
from headrace.formats.keras import configs
from headrace.formats.keras.addresses import Address, addresses_under
from headrace.formats.keras.calls import LayerBuilder
from headrace.formats.keras.configs import Entry
from headrace.formats.keras.files import Model
from headrace.formats.keras.freezing import Freezing, freezing_of, has_evidence
from headrace.formats.keras.loss_terms import activity_regularizer, idle_terms
from headrace.formats.keras.models import Network, count_calls
from headrace.formats.keras.sharing import Sharing, require_own_wiring, sharing_among, twins_among
from headrace.formats.keras.training.setup import setup_of
from headrace.formats.keras.variables import Variables
from headrace.formats.keras.weights import ByPath, Layout
from headrace.functional.builder import Builder, blank_like
from headrace.functional.tensor import Tensor
from headrace.ir.provenance import LayerRow, Provenance
from headrace.layers.dialect import Dialect
from headrace.ops.operands import is_tensor


def import_model(graph: Builder, model: Model, custom: Custom) -> Provenance:
    """Fills an empty graph, and sets its inputs and outputs."""
    try:
        return _import(graph, model, custom)
    except Error:
        raise
    except BAD_VALUE as error:
        raise FormatError(f"its config is damaged ({type(error).__name__}: {error}).") from None


def _import(graph: Builder, model: Model, custom: Custom) -> Provenance:
    entry = configs.read_entry(model.config)
    if not entry.is_model:
        raise FormatError(
            f"it is a subclassed model, {entry.kind}, whose layers only its code connects. "
            "In Keras, write it with model.export('folder') and load that folder. Or build it with "
            "hr.layers, and fill it from this file with hr.edit.load_weights."
        )
    require_few_nodes(count_calls(entry))
    network, addresses = Network(entry), list(addresses_under(entry))
    twins, sharing = twins_among(addresses), Sharing({}, {})
    if not model.dialect.keras3:
        require_own_wiring(entry, twins)
    freezing = Freezing()
    uncounted: list[Address] = []
    if _is_of_tensorflow_1(model.dialect, addresses):
        model = model._replace(dialect=model.dialect._replace(tensorflow_1=True))
    store, dialect = model.weights, model.dialect
    if isinstance(store, ByPath) and not dialect.keras3 and dialect.since(2, 14):
        uncounted = store.uncounted(Layout(addresses, twins, set(), set()))

    def built(graph: Builder, sharing: Sharing, freezing: Freezing) -> tuple[LayerBuilder, Any]:
        layout = Layout(addresses, twins, set(), freezing.models, uncounted)
        variables = Variables(graph, store, layout, sharing)
        layers = LayerBuilder(graph, variables, dialect, custom)
        outputs = layers.model(entry, network, _placeholders(graph, network))
        variables.fill()
        return layers, outputs

    # Only the weights that layers ask for show which are shared, and which inner models are frozen.
    if twins:
        trial, _ = built(blank_like(graph), sharing, freezing)
        has_marks = model.format == "Keras HDF5" and not dialect.keras3 and dialect.since(2, 5)
        has_marks = has_marks and entry.kind != "Sequential"  # in which Keras marks nothing
        sharing = sharing_among(twins, trial.variables.weights_of_twins(), has_marks=has_marks)
    if has_evidence(model, addresses):
        trial, _ = built(blank_like(graph), sharing, freezing)
        freezing = freezing_of(model, trial.variables)
    layers, outputs = built(graph, sharing, freezing)
    layers.variables.require_one_reader_each()
    if dialect.version == (2, 2, 4) and not dialect.multi_backend:  # TensorFlow 1.13 to 2.1
        layers.variables.repeat_shared_penalties()
    graph.inputs = _by_key(configs.mapped(network.inputs, lambda use: graph[use.layer]))
    graph.outputs = _by_key(outputs)
    graph.ir.metadata.loose_sizes = len(graph.inputs) > 1  # Keras compares no batch sizes
    trainable = layers.variables.trainable()
    graph.ir.metadata.setup = setup_of(graph, model, configs.leaves(outputs), trainable)
    if freezing.doubt:
        graph.ir.metadata.setup.state_fault = freezing.doubt
    terms = layers.added_losses
    judged = [*(loss.output for loss in graph.ir.metadata.setup.losses), *terms]
    terms += idle_terms(configs.leaves(outputs), judged)
    graph.ir.metadata.added_losses = {x: x.name for x in terms}
    # Keras holds each weight in a variable, so a constant comes from a layer's settings.
    constants = (x for node in graph.ir.nodes if node.kind == "constant" for x in node.outputs)
    graph.ir.metadata.literals = {x: None for x in constants if x.dtype.kind == "f" and x.ndim}
    graph.ir.names.aliases = layers.short_names() | graph.ir.names.aliases
    rows = _rows(network, layers)
    return Provenance(model.format, layers.kinds, rows, layers.lambdas, options=layers.options)


def _is_of_tensorflow_1(dialect: Dialect, layers: Sequence[Address]) -> bool:
    """As far as its layers show it: only in that version do initialisers state a dtype."""
    if dialect.multi_backend or dialect.tfjs or dialect.version > (2, 2, 4):
        return False
    entries = (entry for address in layers if (entry := address[-1].entry))
    keys = ("moving_mean_initializer", "recurrent_initializer")
    initializers = (entry.config.get(key) for entry in entries for key in keys)
    settings = (configs.plain_object(given)["config"] for given in initializers)
    return any(isinstance(x, dict) and "dtype" in x for x in settings)


def _placeholders(graph: Builder, network: Network) -> list[Tensor]:
    starts = [network.entries[use.layer] for use in configs.leaves(network.inputs)]
    return [graph.placeholder(entry.name, *_batched(entry)) for entry in starts]


def _batched(entry: Entry) -> tuple[Any, Any]:
    """All inputs of a model have one name for their first size, as plans gain from that."""
    dtype, shape = configs.input_type(entry)
    return dtype, shape and ["batch" if shape[0] is None else shape[0], *shape[1:]]


def _by_key(tensors: Any) -> dict[str, Tensor]:
    if isinstance(tensors, dict) and all(map(is_tensor, tensors.values())):
        return tensors
    return {x.name: x for x in configs.leaves(tensors)}


def _rows(network: Network, layers: LayerBuilder) -> tuple[LayerRow, ...]:
    sizes = {step.name: size for step, size in layers.variables.sizes_under().items()}
    return tuple(
        LayerRow(
            name,
            entry.kind,
            [x.shape for x in layers.outputs[name]],
            sizes.get(name, 0),
            activity_regularizer(entry),
        )
        for name, entry in network.entries.items()
        if name in layers.outputs
    )
