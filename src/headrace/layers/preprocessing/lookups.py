"""Layers that look strings or integers up in a vocabulary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from headrace.errors import GraphError
from headrace.functional.array import maths
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import pad
from headrace.functional.array.searching import boolean_mask
from headrace.functional.effects import checked
from headrace.functional.tables import Table
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, STRING, Array, DType, convert
from headrace.ir.metadata import Mapper
from headrace.layers.preprocessing.encoding import MODES, SPARSE, encoded, mode_among
from headrace.layers.preprocessing.hashing import Salt, bucket_of
from headrace.layers.registry import layer
from headrace.layers.site import Site

LOOKUP_MODES = (*MODES, "tf_idf")
# These describe the vocabulary, or how Python is shown its tokens.
DESCRIPTIVE = ["vocabulary_size", "has_input_vocabulary", "encoding", *SPARSE]


@dataclass(frozen=True)
class Vocabulary:
    """The indices of a lookup: the mask's, those of unknown tokens, and then the tokens'."""

    given: Sequence[Any]  # with or without the special tokens in front
    dtype: DType
    mode: str
    mask_token: Any
    oov_token: Any
    oov_count: int
    max_tokens: int | None
    is_padded: bool
    idf_weights: Sequence[float] | None

    def __post_init__(self) -> None:
        if isinstance(self.given, str | bytes) or np.ndim(self.given[:1]) != 1:
            raise GraphError("A vocabulary is a list of tokens. Read a file's lines into one.")
        if self.oov_count < 0:
            raise GraphError(f"num_oov_indices cannot be {self.oov_count}.")
        counts = Counter([*self.tokens.tolist(), *self._held([self.mask_token])])
        if repeated := [token for token, count in counts.items() if count > 1]:
            raise GraphError(f"The vocabulary and the mask token repeat {repeated[:4]}.")
        if self.is_padded and self.max_tokens is None:
            raise GraphError("pad_to_max_tokens needs max_tokens.")
        if self.max_tokens is not None and self.size > self.max_tokens:
            raise GraphError(
                f"The vocabulary has {self.size} indices, but max_tokens is {self.max_tokens}."
            )
        if (self.mode == "tf_idf") != (self.idf_weights is not None):
            raise GraphError("idf_weights and the output_mode 'tf_idf' need each other.")

    def _held(self, tokens: Sequence[Any]) -> list[Any]:
        return list(convert([x for x in tokens if x is not None], self.dtype).tolist())

    @property
    def first_oov(self) -> int:
        return int(self.mask_token is not None and self.mode == "int")

    @property
    def first_token(self) -> int:
        return self.first_oov + self.oov_count

    @cached_property
    def tokens(self) -> Array:
        given, start = convert(list(self.given), self.dtype), self.first_token
        if len(given) < start:
            return given
        special = [self.mask_token] * self.first_oov + [self.oov_token] * self.oov_count
        return given[start:] if given[:start].tolist() == self._held(special) else given

    @property
    def size(self) -> int:
        return self.first_token + len(self.tokens)

    @property
    def depth(self) -> int:
        return self.max_tokens if self.is_padded and self.max_tokens else self.size

    def indices(self, x: Tensor, *, hashed: bool = True, salt: Salt = None) -> Tensor:
        """Each token's index. In the modes that give the mask none, its index is -1."""
        if (x.dtype == STRING) != (self.dtype == STRING):
            wanted = "strings" if self.dtype == STRING else "integers"
            raise GraphError(f"This layer looks up {wanted}, but '{x.name}' is {x.type}.")
        x = x if x.dtype == self.dtype else x.astype(self.dtype)
        table = Table.of_positions(tokens := x.graph.constant(self.tokens, self.dtype))
        positions = table.lookup(x, -1)
        unknown: Tensor | int = self.first_oov
        if self.oov_count > 1:
            unknown += bucket_of(x, self.oov_count, salt) if hashed else x % self.oov_count
        known = positions >= 0
        ids = maths.where(known, positions + self.first_token, unknown)
        if self.mask_token is not None:
            masked = maths.equal(x, self.mask_token)
            ids, known = maths.where(masked, self.first_oov - 1, ids), known | masked
        if self.oov_count:
            return ids
        problem = "num_oov_indices is 0, and the vocabulary lacks"
        ids = checked(ids, known, problem, boolean_mask(x, ~known))
        if not self.first_token:  # as for labels, whose classes so have names
            x.graph.ir.metadata.mappers[ids] = Mapper(x, tokens)
        return ids

    def tokens_at(self, ids: Tensor) -> Tensor:
        if self.mode != "int":
            raise GraphError(f"invert needs the output_mode 'int', not '{self.mode}'.")
        ids, count = ids.astype(INT64), len(self.tokens)
        listed = np.concatenate([self.tokens, convert([self.oov_token], self.dtype)])
        inside = (ids >= self.first_token) & (ids < self.size)
        places = maths.where(inside, ids - self.first_token, count)
        found = take(ids.graph.constant(listed, self.dtype), places)
        if self.mask_token is None:
            return found
        return maths.where(maths.equal(ids, 0), self.mask_token, found)

    def finished(self, site: Site, vectors: Tensor, dtype: DTypeLike | None) -> Tensor:
        """Encoded indices, weighted for "tf_idf" and in the dtype that Keras gives them."""
        if self.idf_weights is None:
            integers = self.mode == "int" or site.dialect.keras3
            return vectors.astype(dtype or (INT64 if integers else FLOAT32))
        weights = np.asarray(self.idf_weights, np.float64)
        if weights.shape != (len(self.given),):
            raise GraphError(f"There are {weights.size} idf_weights for {len(self.given)} tokens.")
        # Unknown tokens have the mean weight, unless the vocabulary lists them.
        weights = np.pad(weights, (self.size - len(weights), 0), constant_values=weights.mean())
        padded = maths.astype(vectors.graph.constant(weights, FLOAT32), dtype or FLOAT32)
        return vectors.astype(padded.dtype) * pad(padded, [(0, self.depth - self.size)])

    def encode(self, site: Site, ids: Tensor, dtype: DTypeLike | None) -> Tensor:
        mode = "count" if self.mode == "tf_idf" else self.mode
        return self.finished(site, encoded(ids, mode, self.depth, None), dtype)


# Strings are hashed whatever the oov_method.
@layer("StringLookup", casts=False, ignoring=["oov_method", *DESCRIPTIVE])
def string_lookup(
    site: Site,
    x: Tensor,
    vocabulary: Sequence[str | bytes],
    *,
    max_tokens: int | None = None,
    num_oov_indices: int = 1,
    mask_token: str | None = None,
    oov_token: str = "[UNK]",
    idf_weights: Sequence[float] | None = None,
    invert: bool = False,
    output_mode: str = "int",
    pad_to_max_tokens: bool = False,
    salt: Salt = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Maps each string to its index in a vocabulary or, with `invert`, each index to its string.

    The mask token and the out-of-vocabulary indices come before the vocabulary. `output_mode` is
    "int", "one_hot", "multi_hot", "count" or "tf_idf".
    """
    special = (mask_token, oov_token, num_oov_indices)
    mode, limit = mode_among(output_mode, LOOKUP_MODES), (max_tokens, pad_to_max_tokens)
    known = Vocabulary(vocabulary, STRING, mode, *special, *limit, idf_weights)
    return known.tokens_at(x) if invert else known.encode(site, known.indices(x, salt=salt), dtype)


@layer("IntegerLookup", casts=False, ignoring=["vocabulary_dtype", *DESCRIPTIVE])
def integer_lookup(
    site: Site,
    x: Tensor,
    vocabulary: Sequence[int],
    *,
    max_tokens: int | None = None,
    num_oov_indices: int = 1,
    mask_token: int | None = None,
    oov_token: int = -1,
    idf_weights: Sequence[float] | None = None,
    invert: bool = False,
    output_mode: str = "int",
    pad_to_max_tokens: bool = False,
    oov_method: str = "floormod",
    salt: Salt = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Maps each integer to its index in a vocabulary, as `string_lookup` does for strings.

    `oov_method`, "floormod" or "farmhash", assigns unknown integers to out-of-vocabulary indices.
    """
    if oov_method != "farmhash" and (oov_method != "floormod" or salt is not None):
        raise GraphError("oov_method must be 'farmhash' or, without a salt, 'floormod'.")
    special = (mask_token, oov_token, num_oov_indices)
    mode, limit = mode_among(output_mode, LOOKUP_MODES), (max_tokens, pad_to_max_tokens)
    known = Vocabulary(vocabulary, INT64, mode, *special, *limit, idf_weights)
    if invert:
        return known.tokens_at(x)
    return known.encode(site, known.indices(x, hashed=oov_method == "farmhash", salt=salt), dtype)
