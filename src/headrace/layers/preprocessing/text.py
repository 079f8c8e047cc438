"""The layer that turns texts into ids or bags of words."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import GraphError, UnsupportedError
from headrace.functional import strings
from headrace.functional.array import maths
from headrace.functional.array.manipulation import reshape
from headrace.functional.ragged import Ragged, length_of
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING
from headrace.layers.axes import counting, rank, size, sizes
from headrace.layers.preprocessing.encoding import counts_by_row, mode_among
from headrace.layers.preprocessing.lookups import DESCRIPTIVE, LOOKUP_MODES, Vocabulary
from headrace.layers.registry import layer
from headrace.layers.site import Site

_PUNCTUATION = "[[:punct:]]"  # that of ASCII
_STANDARDIZATIONS = (None, "lower", "strip_punctuation", "lower_and_strip_punctuation")
_SPLITS = (None, "whitespace", "character")


@layer("TextVectorization", casts=False, ignoring=DESCRIPTIVE)
def text_vectorization(
    site: Site,
    x: Tensor,
    vocabulary: Sequence[str | bytes],
    *,
    max_tokens: int | None = None,
    standardize: str | None = "lower_and_strip_punctuation",
    split: str | None = "whitespace",
    ngrams: int | Sequence[int] | None = None,
    output_mode: str = "int",
    output_sequence_length: int | None = None,
    pad_to_max_tokens: bool = False,
    idf_weights: Sequence[float] | None = None,
    ragged: bool = False,
) -> Tensor:
    """Splits each text into tokens, and returns their ids or a bag-of-words vector.

    With `output_mode="int"`, rows are padded with 0 and unknown tokens have the id 1. `ragged` adds
    a mask that marks the padding. The other modes are "multi_hot", "count" and "tf_idf".
    """
    for key, given, known in [
        ("standardize", standardize, _STANDARDIZATIONS),
        ("split", split, _SPLITS),
    ]:
        if given not in known:
            raise UnsupportedError(f"its {key} is none of {known}. A function is never run.")
    mode, width = mode_among(output_mode, LOOKUP_MODES), output_sequence_length
    if mode != "int" and (ragged or width is not None):
        raise GraphError("ragged and output_sequence_length need the output_mode 'int'.")
    words = Vocabulary(
        vocabulary, STRING, mode, "", "[UNK]", 1, max_tokens, pad_to_max_tokens, idf_weights
    )
    x = _standardized(x, standardize or "")
    if split is None and ngrams is None and width is None:
        return words.encode(site, words.indices(x), None)
    tokens, leading = _tokens(x, split)
    if ngrams is not None:
        tokens = strings.ngrams(tokens, range(1, ngrams + 1) if isinstance(ngrams, int) else ngrams)
    ids = Ragged(words.indices(tokens.values), tokens.row_splits)
    if mode == "int":
        padded = ids.to_dense()[:, :width] if ragged else ids.to_dense(width=width)
        y = reshape(padded, [*leading, size(padded, 1) if ragged or width is None else width])
        return site.masked(y, maths.not_equal(y, 0) if ragged else None)
    if mode == "one_hot" or len(leading) > 1:
        raise UnsupportedError(f"the output_mode '{mode}' does not fit the tokens of {x.type}.")
    counts = counts_by_row(ids.values, ids.row_ids(), length_of(ids.row_splits) - 1, words.depth)
    counts = reshape(counts, [*leading, words.depth])
    return words.finished(site, counts > 0 if mode == "multi_hot" else counts, None)


def _standardized(x: Tensor, steps: str) -> Tensor:
    x = strings.lower(x) if "lower" in steps else x
    return strings.regex_replace(x, _PUNCTUATION, "") if "punctuation" in steps else x


def _tokens(x: Tensor, split: str | None) -> tuple[Ragged, list[int | Tensor]]:
    """A row of tokens for each text, and the shape that the texts lie in."""
    if split is None:
        return Ragged.from_dense(reshape(x, [-1, size(x, -1)])), sizes(x)[:-1]
    leading = sizes(x)
    if rank(x) > 1 and isinstance(last := leading.pop(), int) and last != 1:
        raise GraphError(f"Texts are split as a vector or a column, but '{x.name}' is {x.type}.")
    texts = reshape(reshape(x, leading), [-1])
    if split == "whitespace":
        return strings.split(texts), leading
    points, splits = strings.unicode_decode(texts)
    one_each = Ragged(points, counting(x, length_of(points) + 1))
    return Ragged(strings.unicode_encode(one_each), splits), leading
