"""The conventions by which models want their pixels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from headrace.data.source import Array
from headrace.errors import DataError

BYTES = "0..255"


class Scaling(NamedTuple):
    """A byte becomes (byte - zero) / unit, with one number for all channels or one for each."""

    zero: tuple[float, ...]
    unit: tuple[float, ...]
    blue_first: bool = False

    def __str__(self) -> str:
        """Its name, or else its formula."""
        zero, unit = (", ".join(f"{x:.6g}" for x in part) for part in (self.zero, self.unit))
        formula = f"(byte - [{zero}]) / [{unit}]{', blue first' * self.blue_first}"
        return next((name for name, usual in SCALINGS.items() if usual == self), formula)

    def fits(self, channels: int) -> bool:
        return len(self.zero) in (1, channels)

    def applied(self, pixels: Array) -> Array:
        """To pixels whose last axis holds the channels."""
        if not self.fits(channels := pixels.shape[-1]):
            raise DataError(f"That range of pixels is for 3 channels, but there are {channels}.")
        return np.divide(
            np.subtract(pixels[..., :: -1 if self.blue_first else 1], self.zero, dtype=float),
            self.unit,
        )


SCALINGS = {
    "0..1": Scaling((0,), (255,)),
    "-1..1": Scaling((127.5,), (127.5,)),
    BYTES: Scaling((0,), (1,)),
    "imagenet": Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": Scaling((103.939, 116.779, 123.68), (1,), blue_first=True),
}


def as_levels(pixels: Array, scale: Array, zero: Array) -> Array:
    """The integers, in the dtype of `zero`, that stand for scaled pixels in a quantised input."""
    limits = np.iinfo(zero.dtype)
    return np.asarray(np.clip(np.rint(pixels / scale) + zero, limits.min, limits.max), zero.dtype)


def unknown_range(tensor: str) -> DataError:
    """A guess would give wrong answers without a sign. The command rewords the advice."""
    return DataError(
        f"Cannot detect the pixel range that {tensor} expects. Give the range that the model was "
        "trained on, as in hr.data.images(..., pixel_range='0..1'). The usual ones are 0..1 "
        "(TF Hub, MNIST, YOLO), -1..1 (Keras's MobileNet, Inception and Xception), 0..255 "
        "(EfficientNet), imagenet (PyTorch's classifiers) and caffe (Keras's ResNet50 and VGG)."
    )
