"""`hr.strings`: functions over tensors of strings, which are bytes and usually UTF-8."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from headrace.errors import GraphError, RunError
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import moveaxis, reshape
from headrace.functional.ragged import Ragged
from headrace.functional.strings.subwords import tokenizer
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, INTEGERS, STRING, as_dtype, kind_of
from headrace.ir.op import Op
from headrace.ops.operands import (
    Operand,
    apply,
    apply_many,
    as_tensor,
    first_tensor,
    is_tensor,
    require_choice,
)
from headrace.ops.text import editing, hashing, numbers, tokens, unicode
from headrace.ops.text.editing import Unit
from headrace.ops.text.tokens import Order
from headrace.ops.text.unicode import REPLACEMENT, Encoding, Errors

__all__ = [
    "fingerprint",
    "from_number",
    "hash_bucket",
    "join",
    "join_rows",
    "length",
    "lower",
    "ngrams",
    "regex_match",
    "regex_replace",
    "split",
    "split_at_any",
    "strip",
    "substring",
    "to_number",
    "tokenizer",
    "unicode_decode",
    "unicode_encode",
    "upper",
]
__dir__ = __all__.copy


def length(x: Tensor, /, *, unit: Unit = "byte", name: str | None = None) -> Tensor:
    """Returns the length of each string as int32, in bytes or in UTF-8 characters."""
    return apply(editing.Length(require_choice(unit, Unit)), x, name=name)


def lower(x: Tensor, /, *, unicode: bool = False, name: str | None = None) -> Tensor:
    """Converts ASCII letters to lower case, or all letters if `unicode` is true."""
    return apply(editing.ChangeCase(False, bool(unicode)), x, name=name)


def upper(x: Tensor, /, *, unicode: bool = False, name: str | None = None) -> Tensor:
    """Converts ASCII letters to upper case, or all letters if `unicode` is true."""
    return apply(editing.ChangeCase(True, bool(unicode)), x, name=name)


def strip(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Removes ASCII white space from both ends of each string."""
    return apply(editing.Strip(), x, name=name)


def substring(
    x: Tensor,
    /,
    start: Operand,
    length: Operand = -1,
    *,
    unit: Unit = "byte",
    name: str | None = None,
) -> Tensor:
    """Returns up to `length` bytes or characters from `start`, which may count from the end."""
    span = (as_tensor(first_tensor(x).graph, part, INT64) for part in (start, length))
    return apply(editing.Substring(require_choice(unit, Unit)), x, *span, name=name)


def regex_match(x: Tensor, /, pattern: Operand, *, name: str | None = None) -> Tensor:
    """Tests whether each whole string matches a pattern in RE2 syntax."""
    return apply(editing.RegexMatch(), x, _pattern(x, pattern), name=name)


def regex_replace(
    x: Tensor,
    /,
    pattern: Operand,
    replacement: Operand,
    *,
    every: bool = True,
    name: str | None = None,
) -> Tensor:
    r"""Replaces every match of an RE2 pattern, or only the first if `every` is false.

    In `replacement`, `\0` is the whole match and `\1` to `\9` are its groups.
    """
    op = editing.RegexReplace(bool(every))
    return apply(op, x, _pattern(x, pattern), _text(x, replacement), name=name)


def split(
    x: Tensor, /, separator: Operand = "", *, maxsplit: int | None = None, name: str | None = None
) -> Ragged:
    """Splits a vector of strings into ragged rows of tokens, by default at white space."""
    if maxsplit is not None and maxsplit < 0:
        raise GraphError(f"maxsplit cannot be {maxsplit}. For no limit, leave it out.")
    return Ragged(*apply_many(tokens.SplitAt(maxsplit), x, _text(x, separator), name=name))


def split_at_any(
    x: Tensor, /, separators: Operand, *, skip_empty: bool = True, name: str | None = None
) -> Ragged:
    """Splits a vector of strings into ragged rows of tokens, at any of the bytes in `separators`.

    If `separators` is empty, each byte becomes a token.
    """
    op = tokens.SplitAtAny(bool(skip_empty))
    return Ragged(*apply_many(op, x, _text(x, separators), name=name))


def join(
    parts: Sequence[Operand], /, separator: Operand = "", *, name: str | None = None
) -> Tensor:
    """Concatenates the strings of several tensors element by element, with broadcasting."""
    first = first_tensor(parts, separator)
    return apply(tokens.Join(), *(_text(first, x) for x in (separator, *parts)), name=name)


def join_rows(
    x: Tensor | Ragged, /, separator: Operand = "", *, axis: int = -1, name: str | None = None
) -> Tensor:
    """Concatenates the strings of each ragged row, or of a tensor along an axis."""
    if isinstance(x, Ragged):
        if axis not in (1, -1):
            raise GraphError(f"Ragged rows are joined along axis 1, not {axis}.")
        return apply(tokens.JoinRows(), *x, _text(x.values, separator), name=name)
    lines = x if axis == -1 else moveaxis(x, axis, -1)
    sizes = creation.shape(lines, dtype=INT64)
    splits = creation.arange(reductions.prod(sizes[:-1]) + 1) * sizes[-1]
    return reshape(
        join_rows(Ragged(reshape(lines, [-1]), splits), separator), sizes[:-1], name=name
    )


def ngrams(
    x: Ragged,
    /,
    widths: int | Sequence[int],
    *,
    separator: Operand = " ",
    order: Order = "width",
    pad: tuple[Operand, Operand] | None = None,
    keep_short: bool = False,
    name: str | None = None,
) -> Ragged:
    """Returns the n-grams of each ragged row, for one or several widths.

    `order` sorts them first by "width" or by "start". `pad` gives a token to repeat before each row
    and one to repeat after it. With `keep_short`, a row that is too short for any width gives one
    n-gram of all its tokens.
    """
    if not isinstance(x, Ragged):
        raise GraphError("ngrams takes ragged rows, as from split or hr.Ragged.from_dense.")
    listed = (widths,) if isinstance(widths, int) else tuple(widths)
    op = tokens.NGrams(listed, require_choice(order, Order), -1 if pad else 0, bool(keep_short))
    settings = (_text(x.values, setting) for setting in (separator, *(pad or ("", ""))))
    return Ragged(*apply_many(op, *x, *settings, name=name))


def fingerprint(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes FarmHash's Fingerprint64 of each string, as uint64."""
    return apply(hashing.Fingerprint(), x, name=name)


def hash_bucket(
    x: Tensor,
    /,
    buckets: int | Tensor,
    *,
    key: Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """Hashes each string to an int64 bucket index below `buckets`.

    The hash is Fingerprint64, or SipHash if you give a `key` of two integers.
    """
    if key is not None and len(key) != 2:
        raise GraphError(f"A key is two integers, not {key!r}.")
    op = hashing.Fingerprint() if key is None else hashing.SipHash(*(n % (1 << 64) for n in key))
    return bucket_by(op, x, buckets, name)


def bucket_by(op: Op, x: Tensor, buckets: int | Tensor, name: str | None = None) -> Tensor:
    if isinstance(buckets, int) and buckets < 1:
        raise GraphError(f"The number of buckets must be positive, not {buckets}.")
    hashes = apply(op, x)
    count = as_tensor(x.graph, buckets, hashes.dtype).astype(hashes.dtype)
    return maths.astype(hashes % count, INT64, name=name)


def to_number(x: Tensor, /, dtype: DTypeLike = FLOAT32, *, name: str | None = None) -> Tensor:
    """Parses each string as a number. A string that is not a number fails the run."""
    return apply(numbers.ToNumber(as_dtype(dtype)), x, name=name)


def from_number(x: Tensor, /, format: str | None = None, *, name: str | None = None) -> Tensor:
    """Formats each number with a C `printf` format, by default "%d" or "%f"."""
    usual = "%d" if kind_of(first_tensor(x).dtype) in INTEGERS else "%f"
    return apply(numbers.FromNumber(usual if format is None else format), x, name=name)


def unicode_decode(
    x: Tensor,
    /,
    *,
    encoding: Encoding = "utf-8",
    errors: Errors = "replace",
    name: str | None = None,
) -> Ragged:
    """Decodes a vector of strings into ragged rows of int32 code points."""
    op = unicode.Decode(
        require_choice(encoding, Encoding), require_choice(errors, Errors), REPLACEMENT
    )
    return Ragged(*apply_many(op, x, name=name)[:2])


def unicode_encode(
    x: Ragged,
    /,
    *,
    encoding: Encoding = "utf-8",
    errors: Errors = "replace",
    name: str | None = None,
) -> Tensor:
    """Encodes each ragged row of code points as a string."""
    op = unicode.Encode(
        require_choice(encoding, Encoding), require_choice(errors, Errors), REPLACEMENT
    )
    return apply(op, x.values, x.row_splits, name=name)


def _text(beside: Tensor, operand: Operand) -> Tensor:
    return as_tensor(first_tensor(beside).graph, operand, STRING)


def _pattern(x: Tensor, pattern: Operand) -> Tensor:
    """A pattern that is given as text is checked at once."""
    tensor = _text(x, pattern)
    if not is_tensor(pattern) and tensor.ndim == 0:
        try:
            editing.compiled(tensor.value.item())
        except RunError as error:
            raise GraphError(str(error)) from None
    return tensor
