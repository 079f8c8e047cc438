"""The padding and kernel orientation of convolutions and pools, by Keras's back end."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import UnsupportedError
from headrace.functional.array.manipulation import flip
from headrace.functional.nn.windows import PaddingLike
from headrace.functional.tensor import Tensor
from headrace.layers.axes import rank
from headrace.layers.site import Site


def for_correlation(site: Site, kernel: Tensor) -> Tensor:
    """A kernel as `nn.conv` takes it. Theano computes true convolutions, which flip theirs."""
    if site.dialect.theano:
        for axis in range(rank(kernel) - 2):
            kernel = flip(kernel, axis=axis)
    return kernel


def plain_padding(padding: str) -> PaddingLike:
    if padding.lower() not in ("valid", "same"):
        raise UnsupportedError(f"the padding '{padding}' is not supported.")
    return "same" if padding.lower() == "same" else "valid"


def conv_padding(
    site: Site, padding: str, window: Sequence[int], strides: Sequence[int], gaps: Sequence[int]
) -> PaddingLike:
    """Theano's "same" starts half a window before the input, whatever the stride."""
    reaches = [(size - 1) * gap for size, gap in zip(window, gaps, strict=True)]
    if padding == "causal" and len(window) == 1:
        return [(reaches[0], 0)]
    if site.dialect.theano and padding == "full":
        return [(reach, reach) for reach in reaches]
    if site.dialect.theano and padding == "same":
        return [(reach - reach // 2, reach // 2) for reach in reaches]
    return _centred(site, padding, window, strides)


def pool_padding(
    site: Site, padding: str, window: Sequence[int], strides: Sequence[int]
) -> PaddingLike:
    """Theano's "same" puts all of it before the input, but for one element of an odd window."""
    if site.dialect.theano and padding == "same":
        after = [int(size > 2 and size % 2 == 1) for size in window]
        return [(size - 1 - last, last) for size, last in zip(window, after, strict=True)]
    return _centred(site, padding, window, strides)


def _centred(
    site: Site, padding: str, window: Sequence[int], strides: Sequence[int]
) -> PaddingLike:
    is_symmetric = all(size % 2 for size in window) and max(strides) == 1
    if site.dialect.backend == "cntk" and padding == "same" and not is_symmetric:
        raise UnsupportedError("CNTK's 'same' padding of even or strided windows is not supported.")
    return plain_padding(padding)
