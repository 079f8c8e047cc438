"""`headrace finetune`: a classifier for the user's own classes, from a trained one."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import headrace as hr
from headrace.cli.choosing import choosing, computing
from headrace.cli.inputs import contents_of, read_feeds
from headrace.data.paths import parquet_files
from headrace.data.source import Source
from headrace.errors import quoted
from headrace.train.transfer.classifier import Classifier
from headrace.train.transfer.examples import Examples, examples_of, labelled_rows, require_labelled
from headrace.train.transfer.features import find_features
from headrace.train.transfer.pixels import SCALINGS, USUAL_RANGE, Pixels, pixels_for

_ALTERED_COPIES = 3  # of each image, whose features the head learns beside the image's own
_PATH = click.Path(path_type=Path)


def _size(context: object, option: object, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,3})(?:x([1-9]\d{0,3}))?", text)):
        raise click.BadParameter("Give a side, such as 224, or a width and a height: 320x240.")
    return int(match[2] or match[1]), int(match[1])


@click.command()
@click.argument("model", type=_PATH)
@click.argument("data", type=_PATH)
@click.option("-o", "--output", type=_PATH, required=True, help="The file for the new model.")
@choosing
@click.option("--features", metavar="NAME", help="Cut here. By default, before the last layer.")
@click.option("--input", "start", metavar="NAME", help="Start here, not at the model's input.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="Fix an input that is no data, such as keep_prob=1. May be repeated.",
)
@click.option("--uncertainty", is_flag=True, help="Add an SNGP head, which gives a variance too.")
@click.option(
    "--backbone-epochs",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="After the head, train the whole model for so many epochs.",
)
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, min_open=True),
    default=3e-5,
    show_default=True,
    help="The highest rate in those epochs.",
)
@click.option("--batch-size", type=click.IntRange(1), default=16, show_default=True, metavar="N")
@click.option(
    "--hold-out",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.2,
    show_default=True,
    help="The fraction of DATA to report on, and not to train on.",
)
@click.option("--validation", type=_PATH, help="Report on this data, and train on all of DATA.")
@click.option("--label", default="label", metavar="COLUMN", help="That of the classes, in a table.")
@click.option(
    "--pixel-range",
    type=click.Choice(list(SCALINGS)),
    help=f"How the model wants its pixels. By default what it tells, else {USUAL_RANGE}.",
)
@click.option("--size", callback=_size, metavar="WxH", help="If the model leaves it open.")
@click.option("--flip", is_flag=True, help="Also train on mirrored images.")
@click.option(
    "--crop",
    type=click.FloatRange(0, 1, min_open=True),
    help="Also train on random parts that keep at least this fraction of each side.",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N")
@computing
def finetune(
    model: Path,
    data: Path,
    output: Path,
    *,
    signature: str | None,
    tags: list[str] | None,
    features: str | None,
    start: str | None,
    settings: Sequence[str],
    uncertainty: bool,
    backbone_epochs: int,
    learning_rate: float,
    batch_size: int,
    hold_out: float,
    validation: Path | None,
    label: str,
    pixel_range: str | None,
    size: tuple[int, int] | None,
    flip: bool,
    crop: float | None,
    seed: int,
    **running: Any,
) -> None:
    """Give a classifier a new head, train it on DATA, and report on held-out examples.

    DATA is a folder with a subfolder of images for each class, a .npz file or a table.
    """
    graph = hr.load(model, signature=signature, tags=tags)
    backbone = _backbone(graph, features, start, settings)
    pixels, held_out = None, validation or hold_out
    if data.is_dir() and not parquet_files(data):
        _require_one_input(backbone)
        pixels = pixels_for(backbone, size, pixel_range)
        examples = _images(data, held_out, pixels, seed, flip=flip, crop=crop)
    elif pixel_range or size or flip or crop:
        raise hr.DataError(f"Options for images were given, but '{data}' is no folder of them.")
    else:
        examples = _rows(data, held_out, backbone, label, seed)
    classifier = Classifier(backbone, pixels, batch_size=batch_size, seed=seed, running=running)
    _require_savable(classifier.graph, output)
    click.echo(f"features: '{next(iter(backbone.outputs))}', {classifier.features.type}")
    click.echo(f"{pixels}\n{examples}" if pixels else examples)

    known = classifier.features_of(examples.training, _ALTERED_COPIES if flip or crop else 0)
    classifier.train_head(known, examples.classes, uncertainty=uncertainty)
    _report("with the new head", classifier, examples)
    if backbone_epochs:
        classifier.train_backbone(examples, backbone_epochs, learning_rate)
        _report("with the backbone trained", classifier, examples)
    classifier.graph.save(output)
    click.echo(f"\nsaved {output}")


def _backbone(
    graph: hr.Graph, features: str | None, start: str | None, settings: Sequence[str]
) -> hr.Graph:
    for x, value in read_feeds(graph, settings, USUAL_RANGE)[0].items():
        hr.edit.make_constant(graph, x, value)
    backbone = hr.edit.extract(graph, start, features or find_features(graph))
    if not backbone.inputs:
        raise hr.GraphError(f"{quoted(backbone.outputs)} depends on no input, so it is no feature.")
    return backbone


def _require_one_input(backbone: hr.Graph) -> None:
    if len(backbone.inputs) > 1:
        raise hr.GraphError(
            f"The data is images, but the model has the inputs {quoted(backbone.inputs)}. "
            "Fix the others, as in --set NAME=1."
        )


def _images(
    folder: Path, held_out: Path | float, pixels: Pixels, seed: int, **altering: Any
) -> Examples:
    form: dict[str, Any] = {"size": pixels.size, "channels": pixels.channels}
    source = require_labelled(hr.data.images(folder, **form, **altering), folder)
    if isinstance(held_out, float):
        return examples_of(source, source.classes, held_out, seed)
    others = require_labelled(hr.data.images(held_out, classes=source.classes, **form), held_out)
    return examples_of(source, source.classes, others, seed)


def _rows(
    path: Path, held_out: Path | float, backbone: hr.Graph, label: str, seed: int
) -> Examples:
    def read(path: Path, classes: tuple[str, ...] | None) -> tuple[Source, tuple[str, ...]]:
        is_arrays = path.suffix.lower() == ".npz"
        return labelled_rows(
            contents_of(str(path)) if is_arrays else path, backbone.inputs, label, classes
        )

    source, classes = read(path, None)
    others = held_out if isinstance(held_out, float) else read(held_out, classes)[0]
    return examples_of(source, classes, others, seed)


def _require_savable(graph: hr.Graph, path: Path) -> None:
    """A trial beside the path, so that no training is lost to a wrong name or a full disk."""
    try:
        if path.is_dir():
            raise hr.FormatError(f"Cannot save '{path}': it is a folder.")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".headrace-") as folder:
            try:
                graph.save(trial := Path(folder, path.name))
            except hr.Error as error:
                raise type(error)(str(error).replace(str(trial), str(path))) from None
    except OSError as error:
        raise hr.FormatError(f"Cannot save '{path}': {error.strerror}.") from None


def _report(stage: str, classifier: Classifier, examples: Examples) -> None:
    click.echo(
        f"\nheld out, {stage}:\n{classifier.report(classifier.features_of(examples.held_out))}"
    )
