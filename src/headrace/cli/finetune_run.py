"""What `headrace finetune` does, from the files that it is given to its report."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import headrace as hr
from headrace.analysis.liveness import Liveness, live_in_run
from headrace.cli.convert import save_with_notes
from headrace.cli.finetune_stages import measured_range, tune_new_head, tune_own_head
from headrace.cli.inputs import contents_of, read_feeds
from headrace.compiler.admission import require_known_ops
from headrace.data.class_names import LABEL
from headrace.data.folders import listed_images
from headrace.data.opening import as_source
from headrace.data.paths import is_table_folder
from headrace.data.source import Source
from headrace.errors import quoted
from headrace.formats.patching.writers import WRITERS
from headrace.functional.tensor import Node, Tensor
from headrace.ops.elementwise.family import Cast
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.quantization import Dequantize, Rounding
from headrace.train.transfer import datasets
from headrace.train.transfer.datasets import Examples
from headrace.train.transfer.features import find_features
from headrace.train.transfer.network import Network, Options
from headrace.train.transfer.own_head import ModelHead, return_weights
from headrace.train.transfer.pixels import Pixels, pixels_for
from headrace.train.transfer.targets import encoded, task_for
from headrace.train.transfer.tasks import Classification, Task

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
    keep_head: bool,
    uncertainty: bool,
    backbone_epochs: int,
    learning_rate: float | None,
    batch_size: int,
    hold_out: float,
    validation: Path | None,
    labels: Sequence[str],
    kind: str | None,
    balance: bool,
    pixel_range: str | None,
    size: tuple[int, int] | None,
    flip: bool,
    crop: float | None,
    seed: int,
    **running: Any,
) -> None:
    graph = hr.load(model, signature=signature, tags=tags)
    like = model if keep_head and _is_copy_of(model, graph, output) else None
    if any(map(_is_low_precision, graph.nodes)):
        hr.edit.dequantize(graph)
        click.echo("weights: dequantised to float32")
    settled = hr.edit.copy(graph) if keep_head and settings else graph
    backbone, end = _backbone(settled, features, start, settings, pixel_range)
    own = ModelHead(settled, end) if keep_head else None

    read = functools.partial(_examples, backbone=backbone, labels=labels or [LABEL])
    given, pixels = read(data), None
    if given.files:
        _require_one_input(backbone)
        pixels = pixels_for(backbone, size, pixel_range)
    elif pixel_range or size or flip or crop:
        raise hr.DataError(f"Options for images were given, but '{data}' holds no image files.")
    task = task_for(given.targets, kind, balance, own.output if own else None)
    if uncertainty and (own or not isinstance(task, Classification)):
        raise hr.DataError("--uncertainty adds a new head, which chooses one of several classes.")
    source = _source(given, task, pixels, flip=flip, crop=crop)
    held_out = _source(read(validation), task, pixels) if validation else hold_out
    examples = datasets.split(source, task, held_out, seed, new_head=not own)

    options, mask = Options(batch_size, seed, running), datasets.padding_mask(given.arrays or {})
    network = Network(backbone, pixels, options, pooled=not own, mask=mask)
    _require_savable(functools.partial((graph if own else network.graph).save, like=like), output)
    if pixels and not pixels.range_note:
        pixels = measured_range(network, pixels, examples, own)
        network = Network(backbone, pixels, options, pooled=not own)
    click.echo(f"features: '{next(iter(backbone.outputs))}', {network.features.type}")
    click.echo(f"{pixels}\n{examples}" if pixels else examples)

    copies = _ALTERED_COPIES if flip or crop else 0
    if own:
        head = own.added_to(network, task)
        return_weights(graph, tune_own_head(head, examples, copies, backbone_epochs, learning_rate))
        save_with_notes(graph, output, like)
    else:
        tune_new_head(network, examples, copies, backbone_epochs, learning_rate, uncertainty)
        network.graph.save(output)
    click.echo(f"\nsaved {output}")


def _is_copy_of(model: Path, graph: hr.Graph, output: Path) -> bool:
    """Whether the output is to be a copy of the model's file, and no .hr file or export."""
    writer, suffix = WRITERS.get(graph.ir.provenance.format), output.suffix.lower()
    if writer is None or model.suffix.lower() == ".hr":
        return False
    return suffix in writer.suffixes or suffix not in (".hr", ".onnx")


def _is_low_precision(node: Node) -> bool:
    """Whether a node quantises or dequantises, or widens a weight of 16 bits."""
    if isinstance(node.op, Cast) and node.op.dtype == "float32":
        return node.inputs[0].dtype == "float16" and node.inputs[0].producer.kind == "constant"
    return isinstance(node.op, Dequantize | Rounding | MatMulNBits)


def _backbone(
    graph: hr.Graph,
    features: str | None,
    start: str | None,
    settings: Sequence[str],
    pixel_range: str | None,
) -> tuple[hr.Graph, Tensor]:
    """The graph up to its features, and those."""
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
    return backbone, end


def _require_one_input(backbone: hr.Graph) -> None:
    if len(backbone.inputs) > 1:
        raise hr.GraphError(
            f"The data is images, but the model has the inputs {quoted(backbone.inputs)}. "
            "Fix the others, as in --set NAME=1."
        )


def _examples(path: Path, backbone: hr.Graph, labels: Sequence[str]) -> Examples:
    if path.is_dir() and not is_table_folder(path):
        return datasets.folder_examples(path)
    data = contents_of(str(path)) if path.suffix.lower() == ".npz" else path
    return datasets.row_examples(data, backbone.inputs, labels, path.parent)


def _source(examples: Examples, task: Task, pixels: Pixels | None, **altering: Any) -> Source:
    labels = encoded(examples.targets, task)
    if pixels and examples.files:
        return listed_images(examples.files, labels, pixels.size, pixels.channels, **altering)
    if pixels or not examples.arrays:
        raise hr.DataError("DATA and --validation must both hold image files, or neither.")
    return as_source(examples.arrays | {LABEL: labels})


def _require_savable(save: Callable[[Path], None], path: Path) -> None:
    """A trial beside the path, so that no training is lost to a wrong name or a full disk."""
    try:
        if path.is_dir() and path.suffix.lower() in (".hr", ".onnx"):
            raise hr.FormatError(f"Cannot save '{path}': it is a folder.")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".headrace-") as folder:
            try:
                save(trial := Path(folder, path.name or "model"))
            except hr.Error as error:
                raise type(error)(str(error).replace(str(trial), str(path))) from None
    except OSError as error:
        raise hr.FormatError(f"Cannot save '{path}': {error.strerror}.") from None
