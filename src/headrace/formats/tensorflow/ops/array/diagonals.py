"""Bands and diagonals of matrices."""

from __future__ import annotations

from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.axes import length_of, sizes_of
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths, matrices, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, reshape
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64


@converts("MatrixBandPart", "BatchMatrixBandPart")
def band_part(x: Tensor, below: Tensor, above: Tensor) -> Tensor:
    """A negative count keeps the whole triangle."""
    numbers, below, above = matrices.diagonals_of(x), below.astype(INT64), above.astype(INT64)
    kept = ((below < 0) | (numbers >= -below)) & ((above < 0) | (numbers <= above))
    return matrices.zero_unless(kept, x)


@converts("Diag")
def diag(x: Tensor) -> Tensor:
    return reshape(matrices.from_diagonal(reshape(x, [-1])), concat([sizes_of(x)] * 2))


@converts("DiagPart")
def diag_part(x: Tensor) -> Tensor:
    sizes = sizes_of(x)
    half = sizes[: length_of(sizes) // 2]
    return reshape(matrices.diagonal(reshape(x, [reductions.prod(half)] * 2)), half)


@converts("MatrixDiag", "BatchMatrixDiag")
def matrix_diag(x: Tensor) -> Tensor:
    return matrices.from_diagonal(x)


@converts("MatrixDiagPart", "BatchMatrixDiagPart")
def matrix_diag_part(x: Tensor) -> Tensor:
    return matrices.diagonal(x)


@converts("MatrixSetDiag", "BatchMatrixSetDiag")
def matrix_set_diag(x: Tensor, diagonal: Tensor, *, site: Site) -> Tensor:
    return set_band(x, diagonal, x.graph.constant(0), site=site)


class Band:
    """Some neighbouring diagonals, packed as rows from the highest down, or one as a vector."""

    def __init__(self, site: Site, k: Tensor, align: str) -> None:
        self.single = k.type.static_count == 1 or len(set(site.integers(k))) == 1
        bounds = reshape(k, [-1]).astype(INT64)
        self.low, self.high = bounds[0], bounds[-1]
        # Where a diagonal is shorter than the longest, this side of its row holds it.
        self.above, self.below = ("LEFT_LEFT" if site.node.op.endswith("V2") else align).split("_")

    def longest(self, rows: Tensor, columns: Tensor) -> Tensor:
        nearest = maths.clip(creation.zeros_like(self.low), self.low, self.high)
        return _length(nearest, rows, columns)

    def padding_before(self, k: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        right = ((k >= 0) & (self.above == "RIGHT")) | ((k <= 0) & (self.below == "RIGHT"))
        return maths.where(right, self.longest(rows, columns) - _length(k, rows, columns), 0)

    def spread(self, packed: Tensor, rows: Tensor, columns: Tensor, elsewhere: Tensor) -> Tensor:
        """Matrices that hold the diagonals."""
        packed, width = packed[..., None, :] if self.single else packed, self.longest(rows, columns)
        count, length = sizes_of(packed)[-2], sizes_of(packed)[-1]
        fits = maths.equal(count, self.high - self.low + 1) & maths.equal(length, width)
        length = checked(length, fits, "the diagonals do not fit a matrix of", rows, columns)
        k = matrices.diagonal_numbers(rows, columns)
        along = maths.minimum(creation.arange(rows)[:, None], creation.arange(columns))
        places = (self.high - k) * length + along + self.padding_before(k, rows, columns)
        inside = (k >= self.low) & (k <= self.high)
        values = take(matrices.flattened(packed), maths.where(inside, places, 0), axis=-1)
        return maths.where(inside, values, elsewhere)


def _length(k: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return maths.minimum(rows + maths.minimum(k, 0), columns - maths.maximum(k, 0))


@converts("MatrixDiagV2", "MatrixDiagV3")
def from_band(
    packed: Tensor,
    k: Tensor,
    rows: Tensor,
    columns: Tensor,
    padding: Tensor,
    *,
    site: Site,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """A size of -1 is the least that holds the diagonals. If both are, the matrix is square."""
    band, length = Band(site, k, align), sizes_of(packed)[-1]
    least = length - maths.minimum(band.high, 0), length + maths.maximum(band.low, 0)
    square = (rows < 0) & (columns < 0)
    rows, columns = (
        maths.where(square, maths.maximum(*least), maths.where(n < 0, own, n.astype(INT64)))
        for n, own in zip((rows, columns), least, strict=True)
    )
    return band.spread(packed, rows, columns, padding)


@converts("MatrixSetDiagV2", "MatrixSetDiagV3")
def set_band(
    x: Tensor, packed: Tensor, k: Tensor, *, site: Site, align: str = "RIGHT_LEFT"
) -> Tensor:
    return Band(site, k, align).spread(packed, sizes_of(x)[-2], sizes_of(x)[-1], x)


@converts("MatrixDiagPartV2", "MatrixDiagPartV3")
def to_band(
    x: Tensor, k: Tensor, padding: Tensor, *, site: Site, align: str = "RIGHT_LEFT"
) -> Tensor:
    band, rows, columns = Band(site, k, align), sizes_of(x)[-2], sizes_of(x)[-1]
    k = band.high if band.single else creation.arange(band.high, band.low - 1, -1)[:, None]
    along = creation.arange(band.longest(rows, columns)) - band.padding_before(k, rows, columns)
    inside = (along >= 0) & (along < _length(k, rows, columns))
    places = (along - maths.minimum(k, 0)) * columns + along + maths.maximum(k, 0)
    values = take(matrices.flattened(x), maths.where(inside, places, 0), axis=-1)
    return maths.where(inside, values, padding)
