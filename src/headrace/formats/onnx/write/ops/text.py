"""Strings and lookup tables."""

from __future__ import annotations

import functools
import string
from typing import Any

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.onnx.write.building import (
    cast,
    count_up,
    joined,
    known,
    maximum,
    part,
    reshaped,
    shape_of,
    size_of,
    unsqueezed,
    where,
    zeros,
)
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.ops.elementwise import equal
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node
from headrace.ir.dtypes import BOOL, INT64, STRING
from headrace.ir.op import Op
from headrace.ops.indexing.lookup import places_of
from headrace.ops.text import editing, numbers, tokens

_STRINGS_OPSET = 20


@exports("lookup")
def lookup(net: Network, node: Node, op: Op, *inputs: Wire) -> Wire:
    keys, values, x, default = inputs
    places = places_of(known(keys, "the keys"))
    table, fallback = values.array, default.array
    is_plain = table is not None and table.ndim == 1 and table.dtype == INT64
    if is_plain and table is not None and fallback is not None and fallback.ndim == 0:
        return _encoded(x, {key: int(table[place]) for key, place in places.items()}, int(fallback))
    found = _encoded(x, places, -1)
    spare = zeros(joined(net, [[1], part(shape_of(values), 1)]), values.dtype)
    rows = net.add("Gather", joined(net, [values, spare]), found)
    row_axes = range(1 - (node.inputs[1].ndim or 1), 0)
    return where(unsqueezed(found < 0, row_axes), default, rows)


def _encoded(x: Wire, table: dict[Any, int], default: int) -> Wire:
    if not table:
        return zeros(shape_of(x), INT64) + default
    keys, values = zip(*sorted(table.items(), key=lambda entry: entry[1]), strict=True)
    if x.dtype == STRING:
        listed: dict[str, Any] = {"keys_strings": list(map(as_text, keys))}
    else:
        x, listed = cast(x, INT64), {"keys_int64s": np.array(keys, x.dtype).astype(INT64).tolist()}
    listed |= {"values_int64s": list(values), "default_int64": default}
    return x.net.add("ai.onnx.ml.LabelEncoder", x, dtype=INT64, **listed)


def as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise UnsupportedError(f"ONNX's strings are UTF-8, unlike {data[:40]!r}") from None


def _concatenated(a: Wire, b: Wire) -> Wire:
    return a.net.add("StringConcat", a, b, opset=_STRINGS_OPSET)


@exports("join")
def join(net: Network, node: Node, op: Op, separator: Wire, *parts: Wire) -> Wire:
    is_empty = separator.array is not None and not separator.array.item()
    pieces = parts if is_empty else [y for x in parts for y in (separator, x)][1:]
    return functools.reduce(_concatenated, pieces)


@exports("regex_match")
def regex_match(net: Network, node: Node, op: Op, x: Wire, pattern: Wire) -> Wire:
    text = as_text(known(pattern, "the pattern").item())
    return net.add("RegexFullMatch", x, dtype=BOOL, opset=_STRINGS_OPSET, pattern=text)


@exports("change_case")
def change_case(net: Network, node: Node, op: editing.ChangeCase, x: Wire) -> Wire:
    """ONNX takes only a vector, which must not be empty. The locale "C" has ASCII's letters."""
    words = joined(net, [reshaped(x, [-1]), net.constant([b"a"], STRING)])
    options: dict[str, Any] = {"case_change_action": "UPPER" if op.upper else "LOWER"}
    options |= {} if op.unicode else {"locale": "C"}
    changed = net.add("StringNormalizer", words, is_case_sensitive=1, **options)
    return reshaped(part(changed, 0, -1), shape_of(x))


@exports("to_number")
def to_number(net: Network, node: Node, op: numbers.ToNumber, x: Wire) -> Wire:
    return cast(x, op.dtype)


@exports("from_number")
def from_number(net: Network, node: Node, op: numbers.FromNumber, x: Wire) -> Wire:
    if op.format != "%d" or x.dtype.kind not in "iu":
        raise UnsupportedError("ONNX has a fixed format only for plain integers")
    return cast(x, STRING)


@exports("split_at")
def split_at(net: Network, node: Node, op: tokens.SplitAt, x: Wire, separator: Wire) -> list[Wire]:
    if op.limit is not None:
        raise UnsupportedError("it must have no limit")
    text: bytes = known(separator, "the separator").item()
    if text:
        return list(_cut(x, text))
    return _words(x, string.whitespace.encode())


@exports("split_at_any")
def split_at_any(
    net: Network, node: Node, op: tokens.SplitAtAny, x: Wire, separator: Wire
) -> list[Wire]:
    characters: bytes = known(separator, "the separator").item()
    if not characters or not op.skip_empty:
        raise UnsupportedError("it must have a separator, and skip empty tokens")
    return _words(x, characters)


def _running(counts: Wire) -> Wire:
    return counts.net.add("CumSum", joined(counts.net, [[0], counts]), 0)


def _cut(x: Wire, separator: bytes) -> tuple[Wire, Wire]:
    """Tokens and row splits. Runtimes disagree on an empty string, so each gets a token more."""
    net = x.net
    marked = _concatenated(x, net.constant(separator + b"\x01", STRING))
    options = {"delimiter": as_text(separator)}
    table, counts = net.add_many("StringSplit", [marked], [x, INT64], options, _STRINGS_OPSET)
    counts = maximum(counts - 1, 0)
    used = count_up(size_of(table, 1)) < unsqueezed(counts, [1])
    return net.add("Compress", table, reshaped(used, [-1])), _running(counts)


def _words(x: Wire, characters: bytes) -> list[Wire]:
    """Cuts at one character after another, and drops the empty tokens."""
    net, splits = x.net, count_up(size_of(x) + 1)
    for character in dict.fromkeys(characters):
        x, inner = _cut(x, bytes([character]))
        splits = net.add("Gather", inner, splits)
    kept = ~equal(x, net.constant(b"", STRING))
    return [net.add("Compress", x, kept), net.add("Gather", _running(cast(kept, INT64)), splits)]
