"""What `headrace finetune` does, from the files that it is given to its report."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import headrace as hr
from headrace.analysis.liveness import Liveness, live_in_run
from headrace.cli.inputs import contents_of, read_feeds
from headrace.compiler.admission import require_known_ops
from headrace.data.paths import is_table_folder
from headrace.data.source import Source
from headrace.errors import quoted
from headrace.functional.tensor import Node
from headrace.ops.elementwise.family import Cast
from headrace.ops.quantization import Dequantize, Rounding
from headrace.train.transfer.classifier import Classifier
from headrace.train.transfer.datasets import (
    LabelledSplit,
    examples_of,
    labelled_rows,
    require_labelled,
)
from headrace.train.transfer.features import find_features
from headrace.train.transfer.pixels import Pixels, pixels_for

_ALTERED_COPIES = 3  # of each image, whose features the head learns beside the image's own


def tune(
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
    graph = hr.load(model, signature=signature, tags=tags)
    if any(map(_is_low_precision, graph.nodes)):
        hr.edit.dequantize(graph)
        click.echo("weights: dequantised to float32")
    backbone = _backbone(graph, features, start, settings, pixel_range)
    pixels, held_out = None, validation or hold_out
    if data.is_dir() and not is_table_folder(data):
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


def _is_low_precision(node: Node) -> bool:
    """Whether a node quantises or dequantises, or widens a weight of 16 bits."""
    if isinstance(node.op, Cast) and node.op.dtype == "float32":
        return node.inputs[0].dtype == "float16" and node.inputs[0].producer.kind == "constant"
    return isinstance(node.op, Dequantize | Rounding)


def _backbone(
    graph: hr.Graph,
    features: str | None,
    start: str | None,
    settings: Sequence[str],
    pixel_range: str | None,
) -> hr.Graph:
    for x, value in read_feeds(graph, settings, pixel_range)[0].items():
        hr.edit.make_constant(graph, x, value)
    fed = {graph[start]} if start else set()
    try:
        end = graph[features] if features else find_features(graph)
    except hr.GraphError:
        require_known_ops(Liveness(graph.outputs.values(), fed))  # which would be the cause
        raise
    require_known_ops(live_in_run([end], fed, training=False))
    backbone = hr.edit.extract(graph, start, features or end)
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
) -> LabelledSplit:
    form: dict[str, Any] = {"size": pixels.size, "channels": pixels.channels}
    source = require_labelled(hr.data.images(folder, **form, **altering), folder)
    if isinstance(held_out, float):
        return examples_of(source, source.classes, held_out, seed)
    others = require_labelled(hr.data.images(held_out, classes=source.classes, **form), held_out)
    return examples_of(source, source.classes, others, seed)


def _rows(
    path: Path, held_out: Path | float, backbone: hr.Graph, label: str, seed: int
) -> LabelledSplit:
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


def _report(stage: str, classifier: Classifier, examples: LabelledSplit) -> None:
    click.echo(
        f"\nheld out, {stage}:\n{classifier.report(classifier.features_of(examples.held_out))}"
    )
