"""Colour spaces and adjustments, for floats with their channels last. Hue runs from 0 to 1."""

from __future__ import annotations

from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import stack
from headrace.functional.tensor import Tensor
from headrace.ops.operands import Operand, apply_many
from headrace.ops.shape.split import Unstack


def rgb_to_grayscale(x: Tensor, *, name: str | None = None) -> Tensor:
    """Converts RGB images to one channel of luminance."""
    red, green, blue = _channels(x)
    return stack([red * 0.2989 + green * 0.587 + blue * 0.114], axis=-1, name=name)


def rgb_to_hsv(x: Tensor, *, name: str | None = None) -> Tensor:
    """Converts RGB images to hue, saturation and value. Hue runs from 0 to 1, and is 0 for grey."""
    hue, spread, value = _analysed(x)
    return stack([hue, _ratio(spread, value), value], axis=-1, name=name)


def hsv_to_rgb(x: Tensor, *, name: str | None = None) -> Tensor:
    """Converts images from hue, saturation and value to RGB. Hue runs from 0 to 1."""
    hue, saturation, value = _channels(x)
    return _mixed(hue, saturation * value, value, name)


def adjust_hue(x: Tensor, delta: Operand, *, name: str | None = None) -> Tensor:
    """Rotates the hue of RGB images by `delta`, where 1 is a full turn."""
    hue, spread, value = _analysed(x)
    return _mixed((hue + delta) % 1, spread, value, name)


def adjust_saturation(x: Tensor, factor: Operand, *, name: str | None = None) -> Tensor:
    """Multiplies the saturation of RGB images by `factor`, and clips it to the range 0 to 1."""
    hue, spread, value = _analysed(x)
    return _mixed(hue, maths.clip(_ratio(spread, value) * factor, 0, 1) * value, value, name)


def adjust_contrast(x: Tensor, factor: Operand, *, name: str | None = None) -> Tensor:
    """Multiplies each pixel's distance from the mean of its image and channel by `factor`."""
    mean = reductions.mean(x, (-3, -2), keepdims=True)
    return maths.add((x - mean) * factor, mean, name=name)


def _channels(x: Tensor) -> tuple[Tensor, ...]:
    return apply_many(Unstack(-1, 3), x)


def _analysed(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The hue, the distance between the channels, and the largest of them."""
    red, green, blue = _channels(x)
    value = maths.maximum(maths.maximum(red, green), blue)
    spread = value - maths.minimum(maths.minimum(red, green), blue)
    turn = maths.where(maths.equal(green, value), blue - red + spread * 2, red - green + spread * 4)
    hue = _ratio(maths.where(maths.equal(red, value), green - blue, turn), spread * 6)
    return maths.where(hue < 0, hue + 1, hue), spread, value


def _mixed(hue: Tensor, spread: Tensor, value: Tensor, name: str | None) -> Tensor:
    sixths = hue * 6
    lacking = [2 - abs(sixths - 3), abs(sixths - 2) - 1, abs(sixths - 4) - 1]
    return stack([value - spread * maths.clip(part, 0, 1) for part in lacking], axis=-1, name=name)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """a / b where b is positive, else 0, with no NaN in the gradient either."""
    return maths.where(b > 0, a / maths.where(b > 0, b, 1), 0)
