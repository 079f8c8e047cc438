"""Reading images at computed coordinates: crops, projective transforms; and drawing boxes."""

from __future__ import annotations

from typing import Literal, TypeAlias

from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import gather_nd, take
from headrace.functional.array.manipulation import (
    broadcast_to,
    ensure_shape,
    reshape,
    size_operand,
    stack,
)
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, kind_of
from headrace.ops.image.resize import Method
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import Operand, SizesLike, apply, as_tensor, require_choice

FillMode: TypeAlias = Literal["constant", "nearest", "reflect", "wrap"]


def crop_and_resize(
    images: Tensor,
    boxes: Operand,
    box_images: Operand,
    size: SizesLike,
    *,
    method: Method = "bilinear",
    fill_value: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """Cuts boxes out of a batch of images, and resizes them to one size.

    Args:
        images: A tensor of shape `[batch, height, width, channels]`.
        boxes: An `[n, 4]` matrix of `(top, left, bottom, right)`. The coordinates 0 and 1 are the
            centres of the outermost pixels.
        box_images: For each box, the index of its image in the batch.
        size: The `(height, width)` of each crop.
        method: `"bilinear"` or `"nearest"`.
        fill_value: The value for points outside the image.
        name: A name for the result's node.

    Returns:
        A float tensor of shape `[n, *size, channels]`.

    Example:
        >>> g = hr.Graph()
        >>> images = g.constant(np.arange(9.0).reshape(1, 3, 3, 1))
        >>> crops = hr.image.crop_and_resize(images, [[0, 0, 0.5, 0.5]], [0], (2, 2))
        >>> g.run({}, crops)[0, :, :, 0].tolist()
        [[0.0, 1.0], [3.0, 4.0]]
    """
    require_choice(method, Method)
    graph, images = images.graph, _floats(ensure_shape(images, [None] * 4))
    boxes = ensure_shape(as_tensor(graph, boxes, FLOAT32), [None, 4])
    owners = ensure_shape(as_tensor(graph, box_images, INT64), [None])[:, None, None]
    size, sides = size_operand(graph, size), creation.shape(images)
    bottom, right = ((sides[axis] - 1).astype(boxes.dtype) for axis in (1, 2))
    ys = _sample_points(boxes[:, 0], boxes[:, 2], bottom, size[0])[:, :, None]
    xs = _sample_points(boxes[:, 1], boxes[:, 3], right, size[1])[:, None, :]
    inside = (ys >= 0) & (ys <= bottom) & (xs >= 0) & (xs <= right)
    ys, xs = (maths.where(inside, points, 0) for points in (ys, xs))

    def pixels(y: Tensor, x: Tensor) -> Tensor:
        place = [broadcast_to(owners, creation.shape(inside)), y, x]
        return gather_nd(images, stack([part.astype(INT64) for part in place], axis=-1))

    def row(y: Tensor) -> Tensor:
        return _between(pixels(y, maths.floor(xs)), pixels(y, maths.ceil(xs)), xs)

    if method == "nearest":
        crops = pixels(_rounded(ys), _rounded(xs))
    else:
        crops = _between(row(maths.floor(ys)), row(maths.ceil(ys)), ys)
    return maths.where(inside[..., None], crops, fill_value, name=name)


def _sample_points(start: Tensor, end: Tensor, last: Tensor, count: Tensor) -> Tensor:
    """For each box, `count` coordinates along one side. A single one lies in the middle."""
    start, end = start[:, None], end[:, None]
    step = (end - start) * last / maths.maximum(count - 1, 1).astype(last.dtype)
    spread = start * last + creation.arange(count).astype(last.dtype) * step
    return maths.where(count > 1, spread, (start + end) * 0.5 * last)


def transform(
    images: Tensor,
    matrices: Operand,
    size: SizesLike | None = None,
    *,
    method: Method = "bilinear",
    fill_mode: FillMode = "constant",
    fill_value: Operand = 0,
    name: str | None = None,
) -> Tensor:
    """Applies projective transforms, such as rotations and shifts, to a batch of images.

    Args:
        images: A tensor of shape `[batch, height, width, channels]`.
        matrices: One `[3, 3]` matrix, or one for each image. It maps an output pixel's `(column,
            row, 1)` to the point of the input that the pixel shows.
        size: The `(height, width)` of the result. It defaults to that of the input.
        method: `"bilinear"` or `"nearest"`.
        fill_mode: How to fill points outside the input: `"constant"`, `"nearest"`, `"reflect"` or
            `"wrap"`.
        fill_value: The value for the mode `"constant"`.
        name: A name for the result's node.

    Returns:
        The transformed images, in the dtype of the input.

    Example:
        >>> g = hr.Graph()
        >>> images = g.constant(np.array([1.0, 2.0, 3.0]).reshape(1, 1, 3, 1))
        >>> shift_left = [[1, 0, 1], [0, 1, 0], [0, 0, 1]]
        >>> g.run({}, hr.image.transform(images, shift_left)).ravel().tolist()
        [2.0, 3.0, 0.0]
    """
    graph, images = images.graph, ensure_shape(images, [None] * 4)
    batch, height, width, _ = creation.shape(images, dtype=INT64)
    size = size_operand(graph, [height, width] if size is None else size)
    m = reshape(as_tensor(graph, matrices, FLOAT32), [-1, 3, 3])
    m = broadcast_to(m, (batch, 3, 3))[..., None, None]
    rows, columns = (creation.arange(size[axis]).astype(m.dtype) for axis in (0, 1))
    x, y, w = (m[:, i, 0] * columns + m[:, i, 1] * rows[:, None] + m[:, i, 2] for i in range(3))
    at_infinity = maths.equal(w, 0)
    w, fill = maths.where(at_infinity, 1, w), as_tensor(graph, fill_value, images.dtype)
    found = sampled(images, y / w, x / w, method, fill_mode, fill)
    return maths.where(at_infinity[..., None], fill, found, name=name)


def sampled(
    images: Tensor, rows: Tensor, columns: Tensor, method: Method, mode: FillMode, fill: Operand
) -> Tensor:
    """Each image at coordinates of its own, which broadcast to [batch, height, width]."""
    require_choice(method, Method)
    require_choice(mode, FillMode)
    height, width = creation.shape(images)[1:3].astype(rows.dtype)
    rows, columns = _folded(rows, height, mode), _folded(columns, width, mode)
    if method == "nearest":
        return pixels_at(images, _rounded(rows), _rounded(columns), fill)
    top, left = maths.floor(rows), maths.floor(columns)

    def line(row: Tensor) -> Tensor:
        first, second = (_floats(pixels_at(images, row, at, fill)) for at in (left, left + 1))
        return _between(first, second, columns)

    return _between(line(top), line(top + 1), rows).astype(images.dtype)


def _folded(at: Tensor, length: Tensor, mode: FillMode) -> Tensor:
    """Coordinates brought into the image, as TensorFlow does it. "constant" leaves them outside."""
    if mode == "constant":
        return at
    if mode == "reflect":
        at = length - 0.5 - abs((at + 0.5) % (length * 2) - length)
    elif mode == "wrap":
        turns = maths.floor(abs(at) / maths.maximum(length - 1, 1))
        at = at + length * maths.where(at < 0, turns + 1, maths.where(at > length - 1, -turns, 0))
    return maths.clip(at, 0, length - 1)


def pixels_at(images: Tensor, rows: Tensor, columns: Tensor, fill: Operand) -> Tensor:
    """Each image at whole coordinates of its own."""
    batch, height, width, channels = creation.shape(images, dtype=INT64)
    rows, columns = rows.astype(INT64), columns.astype(INT64)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    flat = reshape(images, [batch, height * width, channels])
    found = apply(Gather(1, batch_dims=1), flat, maths.where(inside, rows * width + columns, 0))
    return maths.where(inside[..., None], found, fill)


def draw_boxes(
    images: Tensor, boxes: Operand, colors: Operand, *, name: str | None = None
) -> Tensor:
    """Draws the outlines of boxes on a batch of images, one pixel wide.

    `boxes` has the shape `[batch, n, 4]`, with coordinates as in `crop_and_resize`. The boxes cycle
    through the rows of `colors`, a `[count, channels]` matrix. Later boxes are drawn on top.
    """
    graph, images = images.graph, ensure_shape(images, [None] * 4)
    boxes = ensure_shape(as_tensor(graph, boxes, FLOAT32), [None, None, 4])
    colors = ensure_shape(as_tensor(graph, colors, images.dtype), [None, None])
    sides = creation.shape(images, dtype=INT64)

    def span(axis: int) -> tuple[Tensor, Tensor]:
        """For [batch, pixel, box], whether the box covers the pixel, and whether it ends there."""
        last, at = (sides[axis] - 1).astype(boxes.dtype), creation.arange(sides[axis])[:, None]
        low, high = ((boxes[:, None, :, axis + i] * last).astype(INT64) for i in (-1, 1))
        return (at >= low) & (at <= high), maths.equal(at, low) | maths.equal(at, high)

    down, level = (part[:, :, None] for part in span(1))
    across, upright = (part[:, None] for part in span(2))
    numbers = creation.arange(creation.shape(boxes)[1])
    top = reductions.max(maths.where(down & across & (level | upright), numbers, -1), -1)
    drawn = take(colors, top % creation.shape(colors)[0])
    return maths.where(top[..., None] >= 0, drawn, images, name=name)


def _floats(x: Tensor) -> Tensor:
    return x if kind_of(x.dtype) == "f" else x.astype(FLOAT32)


def _rounded(at: Tensor) -> Tensor:
    """Halves go away from zero."""
    return maths.sign(at) * maths.floor(abs(at) + 0.5)


def _between(low: Tensor, high: Tensor, points: Tensor) -> Tensor:
    return low + (high - low) * (points - maths.floor(points))[..., None].astype(low.dtype)
