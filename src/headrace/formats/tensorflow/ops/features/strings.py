"""Strings: editing, splitting and joining, hashes, numbers and Unicode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts, raw_bytes
from headrace.functional import strings
from headrace.functional.array import creation, maths
from headrace.functional.array.bits import bitcast
from headrace.functional.array.manipulation import ensure_shape, expand_dims, permute_dims, reshape
from headrace.functional.array.searching import argsort
from headrace.functional.ragged import Ragged, counts_of, picked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, FLOAT32, INT64, INTEGERS, STRING, DType, kind_of
from headrace.ops.operands import apply, apply_many, as_tensor, rank_of
from headrace.ops.text import editing, hashing, numbers, printing, tokens, unicode
from headrace.ops.text.unicode import REPLACEMENT

_UNITS: dict[str, editing.Unit] = {"BYTE": "byte", "UTF8_CHAR": "character"}
_ENCODINGS = {name.replace("-", ""): name for name in get_args(unicode.Encoding)}
_ENCODINGS |= {"iso88591": "latin-1", "usascii": "ascii"}
_SPARSE = ["indices", "values", "shape"]


@converts("StringLength")
def length(x: Tensor, *, unit: str = "BYTE") -> Tensor:
    return strings.length(x, unit=_UNITS[unit])


@converts("StringLower", "StringUpper")
def change_case(x: Tensor, *, site: Site, encoding: str = "") -> Tensor:
    require(encoding in ("", "utf-8"), f"the encoding '{encoding}'")
    return apply(editing.ChangeCase(site.node.op == "StringUpper", bool(encoding)), x)


@converts("StringStrip")
def strip(x: Tensor) -> Tensor:
    return strings.strip(x)


@converts("Substr")
def substring(x: Tensor, start: Tensor, count: Tensor, *, unit: str = "BYTE") -> Tensor:
    """A negative count takes all the remaining bytes, but no characters."""
    count = count if unit == "BYTE" else maths.maximum(count, 0)
    return strings.substring(x, start, count, unit=_UNITS[unit])


@converts("RegexFullMatch")
def match(x: Tensor, pattern: Tensor) -> Tensor:
    return strings.regex_match(x, pattern)


@converts("StaticRegexFullMatch")
def static_match(x: Tensor, *, pattern: str) -> Tensor:
    return strings.regex_match(x, raw_bytes(pattern))


@converts("RegexReplace")
def replace(x: Tensor, pattern: Tensor, rewrite: Tensor, *, replace_global: bool = True) -> Tensor:
    return strings.regex_replace(x, pattern, rewrite, every=replace_global)


@converts("StaticRegexReplace")
def static_replace(x: Tensor, *, pattern: str, rewrite: str, replace_global: bool = True) -> Tensor:
    return strings.regex_replace(x, raw_bytes(pattern), raw_bytes(rewrite), every=replace_global)


@converts("StringSplit", outputs=_SPARSE)
def split_at_any(x: Tensor, delimiter: Tensor, *, skip_empty: bool = True) -> Sequence[Tensor]:
    return strings.split_at_any(x, delimiter, skip_empty=skip_empty).to_sparse()


@converts("StringSplitV2", outputs=_SPARSE)
def split(x: Tensor, separator: Tensor, *, maxsplit: int = -1) -> Sequence[Tensor]:
    return strings.split(x, separator, maxsplit=maxsplit if maxsplit >= 0 else None).to_sparse()


@converts("StringJoin")
def join(*parts: Tensor, separator: str = "") -> Tensor:
    return strings.join(parts, raw_bytes(separator))


@converts("ReduceJoin")
def reduce_join(
    x: Tensor, axes: Tensor, *, site: Site, keep_dims: bool = False, separator: str = ""
) -> Tensor:
    """The axis that is listed first is the innermost."""
    listed = site.integers(axes)
    if listed == (-1,) and not keep_dims:
        return strings.join_rows(x, raw_bytes(separator))
    rank = rank_of(x, "ReduceJoin")
    require(all(-rank <= axis < rank for axis in listed), "an axis that the tensor lacks")
    joined = [axis % rank for axis in reversed(listed)]
    kept = [axis for axis in range(rank) if axis not in joined]
    sizes, width = creation.shape(x, dtype=INT64), site.graph.constant(1, INT64)
    for axis in joined:
        width *= sizes[axis]
    lines = reshape(permute_dims(x, kept + joined), [*(sizes[axis] for axis in kept), width])
    result = strings.join_rows(lines, raw_bytes(separator))
    return expand_dims(result, joined) if keep_dims else result


@converts("UnsortedSegmentJoin")
def segment_join(x: Tensor, ids: Tensor, count: Tensor, *, separator: str = "") -> Tensor:
    require(rank_of(x, "joining") == ids.ndim, "joining slices that are no single strings")
    ids = reshape(ids, [-1])
    rows = Ragged.from_lengths(picked(reshape(x, [-1]), argsort(ids)), counts_of(ids, count))
    return strings.join_rows(rows, raw_bytes(separator))


@converts("StringNGrams", outputs=["ngrams", "ngrams_splits"])
def ngrams(
    x: Tensor,
    splits: Tensor,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> Sequence[Tensor]:
    op = tokens.NGrams(ngram_widths, "width", pad_width, preserve_short_sequences)
    settings = (as_tensor(x.graph, raw_bytes(s), STRING) for s in (separator, left_pad, right_pad))
    values, new_splits = apply_many(op, x, splits, *settings)
    return values, new_splits.astype(splits.dtype)


@converts("StringToHashBucketFast", "StringToHashBucketStrong")
def hash_bucket(x: Tensor, *, num_buckets: int, key: tuple[int, ...] | None = None) -> Tensor:
    return strings.hash_bucket(x, num_buckets, key=key)


@converts("StringToHashBucket")
def old_hash_bucket(x: Tensor, *, num_buckets: int) -> Tensor:
    return strings.bucket_by(hashing.MurmurHash(), x, num_buckets)


@converts("Fingerprint")
def fingerprint(x: Tensor, method: Tensor) -> Tensor:
    """FarmHash is the only method that TensorFlow has."""
    require(x.dtype == STRING and x.ndim == 1, "a fingerprint of anything but a vector of strings")
    return bitcast(strings.fingerprint(x), np.uint8)


@converts("StringToNumber")
def to_number(x: Tensor, *, out_type: DType = FLOAT32) -> Tensor:
    return strings.to_number(x, out_type)


@converts("AsString")
def as_string(
    x: Tensor,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Tensor:
    if x.dtype in (STRING, BOOL):
        require(width < 1, f"padding {x.type} to a width")
        return x if x.dtype == STRING else maths.where(x, b"true", b"false")
    letter = "g" if shortest else "e" if scientific else "f"
    digits = f".{precision}" if precision >= 0 else ""
    head = f"%{fill}{width if width >= 0 else ''}{digits}"
    if kind_of(x.dtype) == "c":
        real, imaginary = (
            strings.from_number(f(x), head + letter) for f in (maths.real, maths.imag)
        )
        return strings.join(["(", real, ",", imaginary, ")"])
    return strings.from_number(x, head + ("d" if kind_of(x.dtype) in INTEGERS else letter))


@converts("StringFormat")
def format_(
    *inputs: Tensor, site: Site, template: str = "%s", placeholder: str = "%s", summarize: int = 3
) -> Tensor:
    require(summarize, "showing no elements")
    op = printing.Printed(None if summarize < 0 else summarize)
    first, *rest = raw_bytes(template).split(raw_bytes(placeholder))
    parts = [site.graph.constant(first)]
    for x, text in zip(inputs, rest, strict=True):
        parts += [apply(op, x), site.graph.constant(text)]
    return strings.join(parts)


@converts("DecodeRaw", "DecodePaddedRaw")
def decode_raw(x: Tensor, *length: Tensor, out_type: DType, little_endian: bool = True) -> Tensor:
    return apply(numbers.DecodeRaw(out_type, little_endian), x, *length)


def _encoding(name: str) -> Any:
    plain = name.lower().replace("-", "").replace("_", "")
    require(plain in _ENCODINGS, f"the encoding '{name}'")
    return _ENCODINGS[plain]


@converts("UnicodeDecode", outputs=["row_splits", "char_values"])
@converts("UnicodeDecodeWithOffsets", outputs=["row_splits", "char_values", "char_to_byte_starts"])
def decode(
    x: Tensor,
    *,
    site: Site,
    input_encoding: str,
    errors: unicode.Errors = "replace",
    replacement_char: int = REPLACEMENT,
    replace_control_characters: bool = False,
    Tsplits: DType = INT64,
) -> Sequence[Tensor]:
    op = unicode.Decode(_encoding(input_encoding), errors, replacement_char)
    codes, splits, starts = apply_many(op, reshape(x, [-1]))
    if replace_control_characters:
        require(errors == "replace", f"replacing control characters with errors='{errors}'")
        codes = maths.where(codes < ord(" "), replacement_char, codes)
    return (splits.astype(Tsplits), codes, starts)[: 3 if "Offsets" in site.node.op else 2]


@converts("UnicodeEncode")
def encode(
    codes: Tensor,
    splits: Tensor,
    *,
    output_encoding: str,
    errors: unicode.Errors = "replace",
    replacement_char: int = REPLACEMENT,
) -> Tensor:
    op = unicode.Encode(_encoding(output_encoding), errors, replacement_char)
    return apply(op, ensure_shape(codes, [None]), splits)


@converts("UnicodeTranscode")
def transcode(
    x: Tensor,
    *,
    site: Site,
    input_encoding: str,
    output_encoding: str,
    errors: unicode.Errors = "replace",
    replacement_char: int = REPLACEMENT,
    replace_control_characters: bool = False,
) -> Tensor:
    splits, codes = decode(
        x,
        site=site,
        input_encoding=input_encoding,
        errors=errors,
        replacement_char=replacement_char,
        replace_control_characters=replace_control_characters,
    )
    return reshape(encode(codes, splits, output_encoding=output_encoding), creation.shape(x))
