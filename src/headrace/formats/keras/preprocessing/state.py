"""The options of a preprocessing layer that `adapt` has found, wherever the file stores them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.keras import configs
from headrace.formats.keras.addresses import Address
from headrace.formats.keras.configs import Entry
from headrace.formats.keras.variables import Variables
from headrace.formats.keras.weights import Stored, require_none_left
from headrace.ir.dtypes import FLOAT32, Array

_LOOKUPS = ("StringLookup", "IntegerLookup", "TextVectorization")
# The layers whose dtype policy is the dtype of their result.
_TYPED = ("CategoryEncoding", "Discretization", "HashedCrossing", "Hashing")
# The options for which null is a choice, and does not stand for the default.
_NULLABLE = {"TextVectorization": ("standardize", "split"), "MelSpectrogram": ("window",)}


def stored_options(entry: Entry, address: Address, variables: Variables) -> dict[str, Any]:
    """Those that add to the config's plain ones, or replace them. None for most layers."""
    config = entry.config
    nulls = (key for key in _NULLABLE.get(entry.kind, ()) if config.get(key, "") is None)
    options: dict[str, Any] = dict.fromkeys(nulls)
    policy = configs.policy_of(config)
    gives_floats = policy == "float64" and config.get("output_mode") != "int"
    if entry.kind in _TYPED and (policy in ("int32", "int64") or gives_floats):
        options["dtype"] = policy
    if entry.kind in _LOOKUPS:
        options |= _vocabulary(entry, address, variables)
    elif entry.kind == "Discretization":
        options |= _boundaries(config, variables.state(address))
    return options


def _vocabulary(entry: Entry, address: Address, variables: Variables) -> dict[str, Any]:
    """A given vocabulary is in the config, and an adapted one in an asset."""
    config, stored = entry.config, variables.state(address)
    weighted = config.get("output_mode") in ("tf_idf", "tf-idf")
    require_none_left(x for x in stored.values() if not weighted or x.array.ndim != 1)
    given = configs.decoded(config.get("vocabulary"))
    if given is not None and not isinstance(given, str):
        return {}
    text = variables.asset(address, "vocabulary.txt")
    if text is None and given is not None:
        raise UnsupportedError(
            f"its vocabulary is the file '{given}', which is not part of the model. Give Keras the "
            "tokens as a list, and save the model again"
        )
    if text is None:
        raise UnsupportedError(
            "the file lacks its vocabulary, which only a .keras file keeps after `adapt`. Save "
            "the model as one"
        )
    lines = _lines(text, config.get("vocabulary_size"))
    options: dict[str, Any] = {
        "vocabulary": [int(line) for line in lines] if entry.kind == "IntegerLookup" else lines
    }
    if stored:  # padded up to max_tokens, and stored twice for a TextVectorization
        options["idf_weights"] = next(iter(stored.values())).array[: len(lines)]
    return options


def _lines(text: bytes, count: int | None) -> list[str]:
    """Python has written them as text, in the line ends and the encoding of its machine."""
    if text.count(b"\r\n") == text.count(b"\n"):
        text = text.replace(b"\r\n", b"\n")
    try:
        lines = text.decode().split("\n")
    except UnicodeDecodeError:
        raise UnsupportedError(
            "its vocabulary.txt is not in UTF-8. Save the model again with PYTHONUTF8=1"
        ) from None
    if count is not None and len(lines) != count:
        raise UnsupportedError(
            f"its vocabulary.txt has {len(lines)} lines for {count} tokens, as happens if a token "
            "holds a line break. Give Keras the tokens as a list, and save the model again"
        )
    return lines


def _boundaries(config: Mapping[str, Any], stored: Mapping[str, Stored]) -> dict[str, Any]:
    """Keras 2 saves no boundaries after `adapt`, but a summary: rising values and their weights."""
    require_none_left(x for x in stored.values() if x.array.shape[:-1] != (2,))
    if config.get("bin_boundaries") is not None:
        return {}
    summary = next((x.array for x in stored.values() if x.array.size), None)
    if summary is None:
        raise UnsupportedError("the file lacks its bin boundaries. Adapt it, and save it again")
    return {"bin_boundaries": _quantiles(summary, config["num_bins"])[:-1].astype(FLOAT32)}


def _quantiles(summary: Array, bins: int) -> Array:
    """The upper end of each bin. A summary with fewer values than bins counts as those ends."""
    values, weights = summary
    step = 1 / bins
    if len(values) * step < 1:
        return np.asarray(values)
    totals = weights.cumsum()
    return np.asarray(np.interp(np.arange(0, 1, step) + step, totals / totals[-1], values))
