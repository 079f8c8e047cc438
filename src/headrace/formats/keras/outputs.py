"""What a model's config says of its outputs: which layer gives each, and in which dtype."""

from __future__ import annotations

from headrace.formats.keras import configs
from headrace.formats.keras.configs import Entry, Use
from headrace.formats.keras.models import Network
from headrace.ir.dtypes import DType, as_dtype


def last_layer(model: Entry, place: int) -> Entry:
    """The layer that gives the output at this place, inside any nested models."""
    while model.is_model:
        network = Network(model)
        use = _output(network, place)
        model, place = network.entries[use.layer], use.output
    return model


def narrow_outputs(network: Network) -> dict[tuple[str, int], DType]:
    """The calls that give the model's outputs in 16 bits, by their layer and their number."""
    dtypes = {use: _narrow_dtype(network, use) for use in configs.leaves(network.outputs)}
    return {network.call_of(use): dtype for use, dtype in dtypes.items() if dtype is not None}


def _output(network: Network, place: int) -> Use:
    outputs: list[Use] = configs.leaves(network.outputs)
    return outputs[min(max(place, 0), len(outputs) - 1)]  # one may stand for a layer's several


def _narrow_dtype(network: Network, use: Use) -> DType | None:
    """A layer gives the dtype of its policy. An op has none, and keeps that of its inputs."""
    names, seen, waiting = set(), set(), [(network, use)]
    while waiting:
        if (item := waiting.pop()) in seen:
            continue
        seen.add(item)
        network, use = item
        entry = network.entries[use.layer]
        while entry.kind in ("Bidirectional", "TimeDistributed") and entry.is_built_in:
            entry = configs.read_entry(entry.config["layer"])
        if entry.is_model:
            inner = Network(entry)
            waiting.append((inner, _output(inner, use.output)))
        elif not (entry.is_operation or entry.kind.endswith("OpLambda")):
            names.add(configs.policy_of(entry.config).removeprefix("mixed_"))
        elif entry.kind == "Cast" or entry.config.get("function") == "cast":
            return None  # the graph has its dtype already
        elif entry.calls:
            read: list[Use] = []
            configs.mapped([*entry.calls[network.call_of(use)[1]]], read.append)
            waiting += ((network, each) for each in read)
    return as_dtype(names.pop()) if names in ({"float16"}, {"bfloat16"}) else None
