"""A FeatureSpace, which Keras saves as a file of its own, as a model with that one layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from headrace.errors import UnsupportedError
from headrace.formats.common.json_fields import member
from headrace.formats.keras import configs
from headrace.formats.keras.addresses import PathSegment
from headrace.formats.keras.configs import Entry
from headrace.ir.names import quoted
from headrace.layers.preprocessing.features import cross_name

PATH = "layers/feature_space/"  # of that layer, were the model saved

_NAME = "feature_space"
_DEFAULTS = {"crossing_dim", "hashing_dim", "num_discretization_bins"}  # each part has its own
_KEYS = {
    "FeatureSpace": {"features", "crosses", "output_mode", *_DEFAULTS},
    "Feature": {"dtype", "preprocessor", "output_mode"},
    "Cross": {"feature_names", "crossing_dim", "output_mode"},
}
_DEPTH_KEYS = {
    **dict.fromkeys(("StringLookup", "IntegerLookup"), "vocabulary_size"),
    **dict.fromkeys(("Discretization", "Hashing", "HashedCrossing"), "num_bins"),
    "CategoryEncoding": "num_tokens",
}


def is_feature_space(record: Mapping[str, Any]) -> bool:
    return record.get("class_name") == "FeatureSpace" and configs.is_built_in(record)


def as_model(record: Mapping[str, Any]) -> dict[str, Any]:
    """The config of a functional model, with a column as the input for each feature."""
    config = member(record, "config", dict, "the FeatureSpace")
    features = member(config, "features", dict, "the FeatureSpace")
    layers: list[dict[str, Any]] = []
    for name, feature in features.items():
        dtype = _part(feature, "Feature").get("dtype")
        own = {"name": name, "batch_shape": [None, 1], "dtype": dtype}
        layers.append({"class_name": "InputLayer", "config": own})
    inputs = [[name, 0, 0] for name in features]
    layers.append({**record, "name": _NAME, "inbound_nodes": [inputs]})
    outputs: Any = [_NAME, 0, 0]
    if config.get("output_mode") == "dict":
        names = [*sorted(features), *sorted(_crosses(config))]
        outputs = {name: [_NAME, 0, index] for index, name in enumerate(names)}
    wiring = {"layers": layers, "input_layers": inputs, "output_layers": outputs}
    return {"class_name": "Functional", "config": wiring}


def options_of(entry: Entry, inner: Callable[[PathSegment], Any]) -> dict[str, Any]:
    """Those of `hr.layers.feature_space`. `inner` gives the function of the layer at a step."""
    config = _part({"config": entry.config}, "FeatureSpace")
    features, depths, counts = {}, {}, Counter[str]()
    for name, record in config["features"].items():
        feature = _part(record, "Feature")
        layer = configs.read_entry(feature["preprocessor"])
        kind = layer.snake_kind
        features[name] = inner(
            PathSegment(name, f"preprocessors/{kind}", None, layer, counts[kind])
        )
        counts[kind] += 1
        if feature["output_mode"] == "one_hot":
            depths[name] = layer.config.get(_DEPTH_KEYS.get(layer.kind, ""))
            if depths[name] is None:
                raise UnsupportedError(f"the number of categories of '{name}' is not stated")
    crosses = _crosses(config)
    depths |= {name: x["crossing_dim"] for name, x in crosses.items() if x["output_mode"] != "int"}
    return {
        "features": features,
        "crosses": {tuple(x["feature_names"]): x["crossing_dim"] for x in crosses.values()},
        "one_hot": depths,
        "output_mode": config["output_mode"],
    }


def _crosses(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    parts = (configs.decoded(_part(record, "Cross")) for record in config.get("crosses") or ())
    return {cross_name(x["feature_names"]): x for x in parts}


def _part(record: Any, kind: str) -> dict[str, Any]:
    config: dict[str, Any] = member(record, "config", dict, f"a {kind}")
    if unknown := config.keys() - _KEYS[kind] - {"name"}:
        raise UnsupportedError(f"the option {quoted(sorted(unknown))} of a {kind} is not known")
    return config
