"""The interface of all datasets: named columns, read in batches."""

from __future__ import annotations

import abc
import contextlib
import functools
import re
import unicodedata
from collections.abc import Callable, Container, Generator, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from headrace.data.splitting import Share
from headrace.errors import DataError, quoted

Array: TypeAlias = NDArray[Any]
Column: TypeAlias = Hashable
"""A name, or in a dict also the tensor that the column feeds."""
Batch: TypeAlias = dict[Column, Any]
Batches: TypeAlias = Generator[Batch, None, None]


class Form(NamedTuple):
    """The type of the tensor that a column feeds, to which text and images are fitted."""

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | None, ...] | None = None
    missing: Any = None
    """What stands for a missing integer or string. Without it, one is an error."""
    gaps: tuple[str, ...] | None = None
    """How text spells a missing cell, unless the table has been told."""
    own_range: Callable[[Sequence[int]], tuple[Any, ...] | None] | None = None
    """Finds the `Scaling` that the model expects of images in a shape, if it tells."""
    quantization: tuple[Array, Array] | None = None
    """The scale and the zero point of a quantised tensor that takes images."""


Forms: TypeAlias = Mapping[Column, Form]


class Kept(NamedTuple):
    """The key under which a batch has a column as it is stored, even if that feeds a tensor too."""

    name: str
    field: Any = None  # the Arrow field that reads it from a table


class Times(NamedTuple):
    """How an input of `hr.prep` takes a column as times."""

    cell: str  # "timestamp" or "duration"
    format: str | None = None  # that of the analysed table, for when this one does not show its own


class LateFraction(DataError):
    """A fraction in a column that was taken for integers."""

    column: str


class Epoch(NamedTuple):
    """The order of one training epoch. Its batches follow from these fields, so it can resume."""

    number: int = 0
    seed: int = 0
    shuffle: bool = True
    start: int = 0
    """How many of its batches to leave out, as already seen."""

    def random(self, *purpose: int) -> np.random.Generator:
        sequence = np.random.SeedSequence(self.seed % 2**64, spawn_key=(self.number, *purpose))
        return np.random.default_rng(sequence)


IN_ORDER = Epoch(shuffle=False)
_BATCH_SIZE = 32


class Source(abc.ABC):
    """Rows with named columns."""

    is_table = False  # told without importing PyArrow
    labels_are_places = False  # whether they are known to count the classes, and not to name them

    @property
    @abc.abstractmethod
    def columns(self) -> tuple[Column, ...]: ...

    @property
    def rows(self) -> int | None:
        """Their number, where it is known without a pass."""
        return None

    def whole(self, column: Column) -> Array | None:
        """All of a column, where that takes no pass: labels can then be checked beforehand."""
        return None

    def seeking(self, names: Iterable[str]) -> Source:
        """With those of these columns that first appear far into a file."""
        return self

    def with_times(self, times: Mapping[str, Times]) -> Source:
        """With these columns of a table read as times, even if they are text."""
        return self

    def columns_spelt_as(self, names: Iterable[str]) -> tuple[Column, ...]:
        """The columns. A table's take any name from which they differ only in case or spacing."""
        return self.columns

    def stores_integers(self, name: str) -> bool:
        """Whether a table holds the column as integers, and not as their text."""
        return False

    def kept(self, name: str, *, as_text: bool = False) -> Kept:
        """The key for a column that is to stay unchanged. Of CSV, `as_text` keeps the spelling."""
        self.require_columns([name])
        return Kept(name)

    def repeatable(self) -> Source:
        """With its rows in the same order in each pass, where a query might shuffle them."""
        return self

    def beneath(self, wrap: Callable[[Source], Source]) -> Source:
        """With a change to the source of its rows, beneath all changes to their columns."""
        return wrap(self)

    def sample(self, column: Column) -> Array:
        """Some of a column, by which its type can be told."""
        if (values := self.whole(column)) is not None:
            return values
        with contextlib.closing(self.batches({column: Form()}, 1)) as batches:
            return np.asarray(next(batches)[column])

    def batch_size_for(self, forms: Forms) -> int:
        """Where the caller names none. Many models are fixed at one row a run."""
        return next((x.shape[0] for x in forms.values() if x.shape and x.shape[0]), _BATCH_SIZE)

    def count_batches(self, size: int) -> int | None:
        return None if self.rows is None else -(-self.rows // size)

    def require_passes(self, count: int) -> None:  # noqa: B027 (most can be read at will)
        """Fails now if the data could not be read so many more times."""

    def batches(self, forms: Forms, size: int, epoch: Epoch | None = None) -> Batches:
        """One pass over some columns, whose last batch may be short.

        Without an epoch, the rows come in order and unaltered. Close the generator, as with
        `contextlib.closing`: that ends the thread, if there is one, that reads ahead.
        """
        self.require_batches(forms, size)
        return self._batches(forms, int(size), epoch)

    def pieces(self) -> list[Source] | None:
        """Its rows in order, in sources that other machines can read, where there are such."""
        return None

    def require_batches(self, forms: Forms, size: int) -> None:
        if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1:
            raise DataError(f"batch_size must be a positive integer, not {size!r}.")
        self.require_columns(forms)

    def require_columns(self, wanted: Iterable[Column]) -> None:
        require_columns(self.columns, wanted, "The data")

    @abc.abstractmethod
    def share(self, share: Share) -> Source:
        """The rows on one side of a split."""

    @abc.abstractmethod
    def _batches(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches: ...

    def __repr__(self) -> str:
        rows = "" if self.rows is None else f"{self.rows} rows of "
        return f"<{type(self).__name__}: {rows}{listed(self.columns)}>"


class SourceWrapper(Source):
    """A source that changes the columns of another, and has the same rows."""

    _source: Source

    @abc.abstractmethod
    def _around(self, source: Source) -> Source:
        """The same change to another source."""

    @property
    def rows(self) -> int | None:
        return self._source.rows

    def count_batches(self, size: int) -> int | None:
        return self._source.count_batches(size)

    def require_passes(self, count: int) -> None:
        self._source.require_passes(count)

    def kept(self, name: str, *, as_text: bool = False) -> Kept:
        return self._source.kept(name, as_text=as_text)

    def beneath(self, wrap: Callable[[Source], Source]) -> Source:
        return self._around(self._source.beneath(wrap))

    def share(self, share: Share) -> Source:
        return self._around(self._source.share(share))

    def pieces(self) -> list[Source] | None:
        pieces = self._source.pieces()
        return pieces and list(map(self._around, pieces))


def name_of(column: Column) -> str:
    return str(getattr(column, "name", column))


def stored(column: Column) -> Column:
    """The source's own key for it."""
    return column.name if isinstance(column, Kept) else column


def kept_names(keep: str | Iterable[str], results: Container[str], option: str) -> list[str]:
    """Those in `keep=`. The option that chooses the `results` is named if one has the same name."""
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    for name in names:
        if not isinstance(name, str):
            raise DataError(f"keep is a list of the names of columns, but it has {name!r}.")
        if name in results:
            raise DataError(
                f"The kept column '{name}' has the name of a result. "
                f"Choose the other results with {option}=, or rename that one in g.outputs."
            )
    return list(dict.fromkeys(names))


def listed(columns: Iterable[Column]) -> str:
    return quoted(map(name_of, columns), most=20)


def require_columns(present: Iterable[Column], wanted: Iterable[Column], subject: str) -> None:
    known = dict.fromkeys(present)
    if missing := [column for column in wanted if stored(column) not in known]:
        raise DataError(f"{subject} has no column {listed(missing)}. It has {listed(known)}.")


def matching(names: Sequence[str], wanted: str) -> list[str]:
    """The names that equal this one, or else those that differ only in case and spacing."""
    return [x for x in names if x == wanted] or [x for x in names if _folded(x) == _folded(wanted)]


@functools.lru_cache(1 << 14)
def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def rows_in(batch: Mapping[Column, Any]) -> int:
    for values in batch.values():
        if values.ndim:
            return int(values.shape[0])
    return 0


def taken(batch: Mapping[Column, Any], rows: slice | Array) -> Batch:
    """Some rows of each column. A scalar goes with every row."""
    return {column: values[rows] if values.ndim else values for column, values in batch.items()}
