"""Pooling to a given size, with windows that follow from the input's."""

from __future__ import annotations

from headrace.errors import GraphError
from headrace.functional.array import maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.nn.windows import PerAxis
from headrace.functional.tensor import Tensor
from headrace.layers.axes import counting, in_format, per_axis, placed, size
from headrace.layers.convolution import in_all_ranks
from headrace.layers.registry import layer
from headrace.layers.site import Site


@layer(*in_all_ranks("AdaptiveAveragePooling{}"))
def adaptive_average_pooling(
    site: Site, x: Tensor, output_size: PerAxis, *, data_format: str = "channels_last"
) -> Tensor:
    """Applies average pooling with windows chosen to give `output_size`. They may overlap."""

    def pooled(x: Tensor) -> Tensor:
        for axis, count in enumerate(per_axis("output_size", output_size, x), 1):
            windows, inside = _windows(x, axis, count)
            total = reductions.sum(maths.where(inside, windows, 0), axis + 1)
            x = total / reductions.sum(inside.astype(x.dtype), 1)
        return x

    return in_format(x, data_format, pooled)


@layer(*in_all_ranks("AdaptiveMaxPooling{}"))
def adaptive_max_pooling(
    site: Site, x: Tensor, output_size: PerAxis, *, data_format: str = "channels_last"
) -> Tensor:
    """Applies max pooling with windows chosen to give `output_size`. They may overlap."""

    def pooled(x: Tensor) -> Tensor:
        for axis, count in enumerate(per_axis("output_size", output_size, x), 1):
            x = reductions.max(_windows(x, axis, count)[0], axis + 1)
        return x

    return in_format(x, data_format, pooled)


def _windows(x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
    """The windows along a new axis, and their mask. A short one repeats its last element."""
    if count < 1:
        raise GraphError(f"output_size must be positive, not {count}.")
    length, numbers = size(x, axis), counting(x, count)[:, None]
    ends = ((numbers + 1) * length + count - 1) // count
    places = numbers * length // count + counting(x, (length + count - 1) // count + 1)
    windows = take(x, maths.minimum(places, ends - 1), axis=axis)
    return windows, placed(places < ends, [axis, axis + 1], windows)
