"""A folder of images, with a subfolder for each class or without labels."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headrace.data.background import read_ahead
from headrace.data.pictures import (
    MODES,
    Box,
    ImageLayout,
    image_suffixes,
    layouts_of,
    pixels_of,
    scaled,
    upright,
)
from headrace.data.scalings import BYTES, SCALINGS, Scaling, as_levels, unknown_range
from headrace.data.source import (
    IN_ORDER,
    Array,
    Batches,
    Column,
    Epoch,
    Form,
    Forms,
    Source,
    stored,
)
from headrace.data.splitting import Share
from headrace.errors import DataError, quoted


def images(
    folder: str | os.PathLike[str],
    *,
    classes: Sequence[str] | None = None,
    size: tuple[int, int] | None = None,
    channels: int | None = None,
    pixel_range: str | tuple[float, float] | None = None,
    flip: bool = False,
    crop: float | None = None,
    transform: Callable[[Array], Array] | None = None,
) -> ImageFolder:
    """Opens a folder of images, for use as `data`.

    The data has the columns `image` and `path`. If each class has its own subfolder, it also has a
    `label` column of class indices.

    Args:
        folder: The path of the folder.
        classes: The subfolder names, in label order. It defaults to the model's `classes` if those
            include every subfolder, and otherwise to the sorted names.
        size: The `(height, width)` to resize to. It defaults to that of the model's input.
        channels: 1, 3 or 4. It defaults to that of the model's input.
        pixel_range: The values for black and white, such as `(0, 1)`, or a named scaling such as
            `"imagenet"`. A float input needs this, unless it can be inferred from the model.
        flip: Whether `hr.fit` mirrors half of the images at random.
        crop: Makes `hr.fit` zoom in on a random part that keeps at least this fraction of each
            side.
        transform: A function that is applied last to each `[height, width, channels]` array.

    Returns:
        A data source. Its `classes` attribute lists the class names.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> photos = hr.data.images("examples/digits", pixel_range=(0, 1))
        >>> hr.predict(g, photos)["scores:0"].shape
        (1, 10)
    """
    if crop is not None and not 0 < crop <= 1:
        raise DataError(f"crop is the least fraction of a side to keep, such as 0.8, not {crop!r}.")
    if size is not None and (np.shape(size) != (2,) or min(size) < 1):
        raise DataError(f"size must be a height and a width, such as (224, 224), not {size!r}.")
    if channels not in (*MODES, None):
        raise DataError(f"An image has 1, 3 or 4 channels, not {channels!r}.")
    is_pair = np.asarray(pixel_range).shape == (2,)
    if not is_pair and pixel_range not in (*SCALINGS, None):
        raise DataError(
            f"pixel_range must be two numbers, such as (0, 1), or one of {quoted(SCALINGS)}, "
            f"not {pixel_range!r}."
        )
    root = Path(folder)
    paths = _files_under(root)
    names, labels = _labelled(root, paths, classes)
    recipe = _ImageDecoder(size, channels, pixel_range, flip, crop, transform)
    return ImageFolder(np.array(paths, object), labels, names, recipe)


def listed_images(
    paths: Sequence[Path],
    labels: Array,
    size: tuple[int, int],
    channels: int,
    *,
    flip: bool = False,
    crop: float | None = None,
) -> ImageFolder:
    """These files as bytes, with a label or a row of targets for each."""
    recipe = _ImageDecoder(size, channels, None, flip, crop, None)
    return ImageFolder(np.array(paths, object), labels, (), recipe)


@dataclasses.dataclass(frozen=True)
class _ImageDecoder:
    """The settings by which an image file is decoded into an array."""

    size: tuple[int, int] | None
    channels: int | None
    pixel_range: str | tuple[float, float] | Scaling | None
    flip: bool
    crop: float | None
    transform: Callable[[Array], Array] | None
    for_floats: bool = False
    quantization: tuple[Array, Array] | None = None

    def layout_for(self, form: Form) -> ImageLayout:
        layouts = [layout for layout in layouts_of(form.shape) if "n" in layout.axes]
        if not layouts:
            raise DataError(
                f"The column 'image' holds images, but feeds a tensor of shape {form.shape}."
            )
        layout = layouts[0]
        declared = (None, None) if self.transform else (layout.height, layout.width)
        height, width = self.size or declared
        return ImageLayout(layout.axes, None, height, width, self.channels or layout.channels)

    def settled(self, form: Form, example: Path) -> _ImageDecoder:
        """For real numbers, with the range that the model tells. A transform scales by itself."""
        if (
            self.transform
            or form.dtype is None
            or (form.dtype.kind in "iu" and not form.quantization)
        ):
            return self
        real = dataclasses.replace(self, for_floats=True, quantization=form.quantization)
        if self.pixel_range is not None or form.own_range is None:
            return real
        layout = self.layout_for(form)
        count = form.shape[0] if form.shape and form.shape[0] else 1
        _, *shape = layout.arranged(self.read(example, layout, None)[None]).shape
        if (found := form.own_range([count, *shape])) is None:
            raise unknown_range("the input")
        return dataclasses.replace(real, pixel_range=Scaling(*found))

    def read(self, path: Path, layout: ImageLayout, random: np.random.Generator | None) -> Array:
        image = upright(path, for_floats=self.for_floats)
        box = _random_box(image.size, self.crop, random) if random and self.crop else None
        pixels = pixels_of(image, layout, box)
        if random and self.flip and random.random() < 0.5:
            pixels = pixels[:, ::-1]
        wanted = (
            SCALINGS[self.pixel_range] if isinstance(self.pixel_range, str) else self.pixel_range
        )
        if isinstance(wanted, Scaling):
            if wanted != SCALINGS[BYTES]:
                pixels = wanted.applied(pixels).astype(np.float32)
        elif wanted is not None and tuple(wanted) != (0, 255):
            pixels = scaled(pixels, *wanted).astype(np.float32)
        if self.quantization:
            return as_levels(pixels, *self.quantization)
        return np.asarray(self.transform(pixels)) if self.transform else pixels


class ImageFolder(Source):
    """What `images` gives. `classes` names the labels."""

    def __init__(
        self, paths: Array, labels: Array | None, classes: tuple[str, ...], recipe: _ImageDecoder
    ) -> None:
        self.classes = classes
        self._paths, self._labels, self._recipe = paths, labels, recipe

    @property
    def columns(self) -> tuple[Column, ...]:
        return ("image", "path") if self._labels is None else ("image", "label", "path")

    @property
    def rows(self) -> int:
        return len(self._paths)

    def whole(self, column: Column) -> Array | None:
        if column == "path":
            return np.array([os.fsencode(path) for path in self._paths], object)
        return self._labels if column == "label" else None

    def batch_size_for(self, forms: Forms) -> int:
        layout = self._recipe.layout_for(forms["image"]) if "image" in forms else None
        keeps_sizes = layout and not (layout.height and layout.width) and not self._recipe.transform
        return 1 if keeps_sizes else super().batch_size_for(forms)

    def numbered_by(self, classes: Sequence[str]) -> ImageFolder:
        """Sorted subfolders that are some of a model's classes take the numbers of those."""
        own = list(self.classes)
        if self._labels is None or not own or own != sorted(own) or not set(own) <= set(classes):
            return self
        places = np.array([classes.index(name) for name in own], np.int32)
        return ImageFolder(self._paths, places[self._labels], tuple(classes), self._recipe)

    def share(self, share: Share) -> ImageFolder:
        numbers = share.numbers(self.rows)
        labels = None if self._labels is None else self._labels[numbers]
        return ImageFolder(self._paths[numbers], labels, self.classes, self._recipe)

    def _batches(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches:
        recipe = self._recipe.settled(forms.get("image", Form()), self._paths[0])
        settled = ImageFolder(self._paths, self._labels, self.classes, recipe)
        return read_ahead(settled._read(forms, size, epoch))

    def _read(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches:
        _, _, shuffle, start = epoch or IN_ORDER
        order = epoch.random().permutation(self.rows) if epoch and shuffle else np.arange(self.rows)
        wholes: dict[Column, Any] = {column: self.whole(stored(column)) for column in forms}
        for first in range(start * size, self.rows, size):
            numbers = order[first : first + size]
            yield {
                column: self._stacked(numbers, form, epoch)
                if column == "image"
                else wholes[column][numbers]
                for column, form in forms.items()
            }

    def _stacked(self, numbers: Array, form: Form, epoch: Epoch | None) -> Array:
        layout, paths = self._recipe.layout_for(form), self._paths[numbers]
        # Each image has random numbers of its own, so a resumed epoch draws the same.
        arrays = [
            self._recipe.read(path, layout, epoch.random(int(number)) if epoch else None)
            for path, number in zip(paths, numbers, strict=True)
        ]
        for path, array in zip(paths, arrays, strict=True):
            if array.shape != arrays[0].shape:
                raise DataError(
                    f"'{paths[0]}' has the shape {arrays[0].shape} and '{path}' has {array.shape}, "
                    "so they make no batch. Give hr.data.images a size."
                )
        return np.ascontiguousarray(layout.arranged(np.stack(arrays)))


def _random_box(size: tuple[int, int], least: float, random: np.random.Generator) -> Box:
    kept = random.uniform(least, 1)
    left, top = random.uniform(0, 1 - kept, 2)
    width, height = size
    return left * width, top * height, min(left + kept, 1) * width, min(top + kept, 1) * height


def _files_under(root: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot read the folder '{error.filename}': {error.strerror}.")

    suffixes = image_suffixes()
    paths = []
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        subfolders[:] = [name for name in subfolders if not _is_hidden(name)]
        found = (Path(folder, name) for name in names if not _is_hidden(name))
        paths += [path for path in found if path.suffix.lower() in suffixes]
    if not paths:
        raise DataError(f"The folder '{root}' has no images, such as .jpg or .png files.")
    return sorted(paths)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _labelled(
    root: Path, paths: list[Path], classes: Sequence[str] | None
) -> tuple[tuple[str, ...], Array | None]:
    """The classes, and each image's number among them."""
    loose = [path for path in paths if path.parent == root]
    if len(loose) == len(paths):
        return tuple(classes or ()), None
    if loose:
        raise DataError(
            f"'{root}' has a subfolder for each class, but {quoted(x.name for x in loose)} "
            "lies in none. Move each image into the subfolder of its class."
        )
    folders = [path.relative_to(root).parts[0] for path in paths]
    if classes is None:
        # An empty subfolder counts, or the labels after it would differ from a sister folder's.
        classes = sorted(x.name for x in root.iterdir() if x.is_dir() and not _is_hidden(x.name))
    numbers = {name: number for number, name in enumerate(classes)}
    if unknown := sorted(set(folders) - numbers.keys()):
        raise DataError(
            f"'{root}' has the subfolder {quoted(unknown)}, but the classes are {quoted(numbers)}."
        )
    return tuple(classes), np.array([numbers[name] for name in folders], np.int32)
