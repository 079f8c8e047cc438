"""`headrace quantize`: a float model as an int8 one, and what that gains and loses."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import headrace as hr
from headrace.cli import tables
from headrace.cli.inputs import contents_of
from headrace.cli.options import FILE, PATH, choosing, cutting, exposing, part_of, repeated
from headrace.cli.timing import completed, measure
from headrace.data.opening import as_source
from headrace.data.scalings import SCALINGS
from headrace.data.source import Source
from headrace.errors import FeedError, printable_lines, quoted
from headrace.ir.dtypes import kind_of
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Variable
from headrace.terminal import table_lines

_HELD_OUT, _MOST_HELD_OUT = 0.2, 128  # a share of the data, and rows
_LAYERS_SHOWN = 5
_TIMED_RUNS = 7

Feeds = dict[str, Any]
Sample = tuple[Feeds, int]  # with the number of rows that do not just fill the batch up


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("-o", "--output", type=FILE, required=True, help="The .hr or .onnx file to write.")
@choosing
@cutting
@exposing
@click.option(
    "--weights-only",
    type=click.Choice(["8", "4"]),
    is_flag=False,
    flag_value="8",
    help="Store the weights in this many bits, by default 8, and compute in floats.",
)
@repeated("--keep-float", help="A layer to leave in floats: a name, a scope or a glob pattern.")
@click.option(
    "--rows",
    type=click.IntRange(1),
    default=256,
    show_default=True,
    help="The number of rows to calibrate on.",
)
@click.option(
    "--pixel-range",
    type=click.Choice(list(SCALINGS)),
    help="How to scale an image's pixels for a float input. Needed unless it is detected.",
)
@tables.reading
def quantize(
    model: Path,
    data: Path | None,
    output: Path,
    signature: str | None,
    tags: list[str] | None,
    inputs: Sequence[str],
    outputs: Sequence[str],
    expose_states: bool,
    weights_only: str | None,
    keep_float: Sequence[str],
    rows: int,
    pixel_range: str | None,
    **reading: Any,
) -> None:
    """Quantise a float model to 8-bit weights and arithmetic.

    DATA calibrates the model. It is a folder of images, a table, or an .npy or .npz file. A fifth
    of it is held out to measure the error. Without DATA, the quantisation is dynamic: each run
    measures the ranges of its own tensors.
    """
    if output.suffix.lower() not in (".hr", ".onnx"):
        raise click.UsageError(f"The output must be a .hr or .onnx file, not '{output.name}'.")
    if output.exists() and model.exists() and output.samefile(model):
        raise click.UsageError("The output would replace the float model. Give it another name.")
    exact = part_of(hr.load(model, signature=signature, tags=tags), inputs, outputs)
    calibration = held_out = None
    if data:
        calibration = held_out = as_source(_source(exact, data, pixel_range, reading))
        if calibration.rows is None or calibration.rows * _HELD_OUT >= 1:
            calibration, held_out = hr.data.split(calibration, _HELD_OUT)
    samples = _random_samples(exact) if held_out is None else _samples(exact, held_out)
    graph, bits = hr.edit.copy(exact), weights_only and int(weights_only)
    errors = hr.edit.quantize(
        graph, calibration, weights_only=bits or None, keep_float=keep_float, rows=rows
    )
    with hr.edit.copy(graph) as saved:  # the graph itself is measured, with its states
        if expose_states:
            hr.edit.expose_states(saved)
        saved.save(output)
    kind = f"weights in {bits} bits" if bits else "int8, calibrated" if data else "int8, dynamic"
    report = [
        ("layers:", f"{len(errors)}, {kind}"),
        ("size:", f"{_megabytes(exact):.3g} MB of weights before, {_megabytes(graph):.3g} MB now"),
    ]
    if samples:
        before, now = (_milliseconds(each, samples[0][0]) for each in (exact, graph))
        report.append(("time:", f"{before:.3g} ms a batch before, {now:.3g} ms now"))
    if data:
        count = f"{sum(rows for _, rows in samples)} rows"
        too_few = f"none, so the error is measured on the {count} used for calibration"
        report.append(("held out:", too_few if held_out is calibration else count))
        report += _distances(exact, graph, samples)
    else:
        report.append(("error:", "not measured without DATA"))
    of = "output" if data else "weights"
    lines = [
        *table_lines(report, "<<"),
        "",
        f"The layers with the largest relative error in their {of}:",
    ]
    worst = [(f"  {x:.2%}", name) for name, x in list(errors.items())[:_LAYERS_SHOWN]]
    lines += [*table_lines(worst, "><"), "To keep a layer in floats, pass --keep-float NAME."]
    click.echo(printable_lines([*lines, f"wrote {output}"]))


def _source(graph: hr.Graph, path: Path, pixel_range: str | None, reading: dict[str, Any]) -> Any:
    if tables.is_table(path):
        return hr.data.table(path, **reading)
    if path.is_dir():
        return hr.data.images(path, pixel_range=pixel_range)
    arrays = contents_of(str(path))
    if isinstance(arrays, dict):
        return arrays
    if len(graph.inputs) != 1:
        raise FeedError(
            f"The model has the inputs {quoted(graph.inputs)}, so give an .npz file with an array "
            f"for each, not '{path}'. Or choose --outputs that need only one."
        )
    return dict.fromkeys(graph.inputs, arrays)


def _samples(graph: hr.Graph, held_out: Source) -> list[Sample]:
    """Batches by the names of their tensors, which both graphs have."""
    from headrace.quantizer.sampling import sample_feeds

    batches = sample_feeds(graph, held_out, list(graph.outputs.values()), _MOST_HELD_OUT)
    return [({x.name: value for x, value in feeds.items()}, rows) for feeds, rows in batches]


def _random_samples(graph: hr.Graph) -> list[Sample]:
    """One to time with, unless the model leaves its sizes open."""
    try:
        return [({x.name: value for x, value in completed(graph, {}, ()).items()}, 0)]
    except FeedError:
        return []


def _megabytes(graph: hr.Graph) -> float:
    held = (x for x in graph.tensors if isinstance(x.producer.op, Constant | Variable))
    return sum((x.type.static_count or 0) * x.dtype.itemsize for x in held) / 1e6


def _milliseconds(graph: hr.Graph, feeds: Feeds) -> float:
    fed = {graph[name]: value for name, value in feeds.items()}
    function = graph.function(list(fed), list(graph.outputs.values()))
    return measure(function, fed, _TIMED_RUNS, load_seconds=0).median_ms


def _distances(exact: hr.Graph, graph: hr.Graph, samples: list[Sample]) -> list[tuple[str, str]]:
    """A line for each output: its relative error, and how often its largest element stays."""
    names = [
        name for name, x in exact.outputs.items() if kind_of(x.dtype) == "f" and not x.type.items
    ]
    squares, same = np.zeros((len(names), 2)), np.zeros(len(names))
    for feeds, rows in samples:
        pairs = zip(exact.run(feeds, names), graph.run(feeds, names), strict=True)
        for i, (old, new) in enumerate(pairs):
            if old.shape != new.shape:  # as where a detector finds other boxes
                squares[i] = np.nan
                continue
            squares[i] += np.square(new - old, dtype=float).sum(), np.square(old, dtype=float).sum()
            has_classes = old.ndim == 2 and old.shape[1] > 1
            same[i] += (old.argmax(1) == new.argmax(1))[:rows].sum() if has_classes else np.nan
    lines = []
    for name, (error, total), kept in zip(names, squares, same, strict=True):
        text = "differs in shape" if np.isnan(error) else f"{(error / (total or 1)) ** 0.5:.2%}"
        top = "" if np.isnan(kept + error) else f", the same largest element in {kept:.0f} rows"
        lines.append(("error:", f"'{name}' {text}{top}"))
    return lines
