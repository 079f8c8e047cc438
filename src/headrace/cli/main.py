"""The commands and their options."""

from __future__ import annotations

import functools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click

import headrace as hr
from headrace import _system
from headrace.cli import results, tables, timing
from headrace.cli.compile import compile
from headrace.cli.convert import convert
from headrace.cli.finetune import finetune
from headrace.cli.images import ANY_RANGE
from headrace.cli.inputs import read_arrays, read_feeds, split_name
from headrace.cli.ops import ops
from headrace.cli.options import FILE, PATH, choosing, computing, repeated, together
from headrace.cli.prep import prep
from headrace.cli.quantize import quantize
from headrace.data.scalings import SCALINGS
from headrace.errors import printable, printable_lines
from headrace.ir.types import format_dims
from headrace.train.inference.outputs import model_outputs

_FOUND = 3  # the exit status of a check or a diff that finds something


class _Job(NamedTuple):
    """A model's file, and the arguments that say what to feed and to fetch."""

    model: Path
    signature: str | None
    tags: list[str] | None
    inputs: tuple[str, ...]
    fetches: tuple[str, ...]
    pixel_range: str | None
    shapes: tuple[str, ...] = ()

    def load(self, other: str | None = None) -> hr.Graph:
        return hr.load(
            self.model if other is None else other, signature=self.signature, tags=self.tags
        )

    def feeds(self, graph: hr.Graph) -> tuple[dict[hr.Tensor, Any], list[str]]:
        """With lines on how they were made. None is drawn beside given ones, unless asked."""
        given, notes = read_feeds(graph, self.inputs, self.pixel_range)
        is_drawn = self.shapes or not self.inputs
        feeds = timing.completed(graph, given, self.shapes) if is_drawn else given
        drawn = [x for x in feeds if x not in given]
        return feeds, notes + [f"{x.name}: random, {format_dims(feeds[x].shape)}" for x in drawn]

    def whole_feeds(self, graph: hr.Graph) -> dict[hr.Tensor, Any]:
        """One for each input, for a command to which their values do not matter."""
        given, _ = read_feeds(graph, self.inputs, self.pixel_range or ANY_RANGE)
        return timing.completed(graph, given, self.shapes)


def _as_job(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def called(**options: Any) -> None:
        command(_Job(**{x: options.pop(x) for x in _Job._fields if x in options}), **options)

    return called


_model = click.argument("model", type=PATH)
_timeout = click.option(
    "--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Stop a run after this long."
)
_training = click.option("--training", is_flag=True, help="Run in training mode, with dropout on.")
_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
_feeding = together(
    _as_job,
    click.argument("inputs", nargs=-1, metavar="[[NAME=]INPUT]..."),
    choosing,
    repeated(
        "-f", "--fetch", "fetches", help="A tensor to compute instead of the model's outputs."
    ),
    click.option(
        "--pixel-range",
        type=click.Choice(list(SCALINGS)),
        help="How to scale an image's pixels for a float input. Needed unless it is detected.",
    ),
)
_running = together(_feeding, computing, _timeout)
_shapes = repeated(
    "--shape",
    "shapes",
    metavar="[NAME=]SIZES",
    help="The shape of a random input, such as 8,224,224,3.",
)


class _Commands(click.Group):
    """The group of commands, which shows our errors without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        _system.print_in_utf8()
        try:
            return super().invoke(ctx)
        except (hr.Error, MemoryError) as error:
            message = tables.for_a_shell(" ".join(str(error).split()))
            raise click.ClickException(message or "Out of memory.") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(hr.__version__, message="headrace %(version)s")
def main() -> None:
    """Run and train TensorFlow, TF.js, Keras, SameDiff, ONNX and TFLite models.

    Start with `headrace inspect MODEL`. For a command's options, use `headrace COMMAND --help`.
    """


main.add_command(compile)
main.add_command(convert)
main.add_command(finetune)
main.add_command(ops)
main.add_command(prep)
main.add_command(quantize)


@main.command()
@_model
@choosing
@_json
def inspect(model: Path, signature: str | None, tags: list[str] | None, as_json: bool) -> None:
    """Show a model's inputs, outputs, parameters and ops."""
    summary = hr.load(model, signature=signature, tags=tags).summary()
    click.echo(json.dumps(summary.to_dict(), indent=2) if as_json else summary)


@main.command()
@_model
@_running
@click.option("--labels", type=FILE, help="A text file with one class name on each line.")
@click.option(
    "-o",
    "--output",
    type=FILE,
    help="Save the results as .npz, .npy or .json. For a table, also as .csv or .parquet.",
)
@tables.keeping
@tables.batching
@tables.reading
def run(
    job: _Job, labels: Path | None, output: Path | None, keep: tuple[str, ...], **options: Any
) -> None:
    """Run a model, and print a summary of its results.

    An INPUT is a .npy, .npz or .json file, an image, or a JSON value such as [1,2]. NAME is the
    tensor to feed. Leave it out if the model has one input, or if the file names its arrays.

    If the inputs are tables, such as .csv or .parquet files, every row is scored.
    """
    graph = job.load()
    reading, notes = tables.taken_from(options), list[str]()
    is_table = bool(job.inputs) and all(
        tables.is_table(x) and not split_name(x)[0] for x in job.inputs
    )
    names = list(job.fetches or (model_outputs(graph) if is_table else graph.outputs))
    if is_table:
        if options.pop("timeout") is not None:
            raise click.UsageError("--timeout limits one run, and a table takes many.")
        table = hr.data.table(job.inputs, **reading)
        options["batch_size"] = options["batch_size"] or tables.batch_size_for(graph)
        wanted = {name: graph.ir.find(name, graph.ir.outputs) for name in names}
        if output and tables.is_table(output):
            rows = tables.write_scores(graph, table, wanted, keep, output, **options)
            click.echo(f"{output}: {rows:,} rows")
            return
    elif options.pop("batch_size") or keep:
        raise click.UsageError("With --keep or --batch-size, the input must be a table.")
    if output:
        results.require_savable(output, [*keep, *names])
    classes = results.read_labels(labels) if labels else graph.classes
    if is_table:
        values = tables.scored(graph, table, names, keep, **options)
    else:
        feeds, notes = read_feeds(graph, job.inputs, job.pixel_range)
        values = dict(zip(names, graph.run(feeds, names, **options), strict=True))
    lines = results.brief(results.as_reals(graph, values), classes, required=bool(labels))
    if output:
        results.save(output, values)
    click.echo(printable_lines(notes + lines))


@main.command()
@_model
@_running
@_shapes
@click.option(
    "--runs",
    type=click.IntRange(1),
    metavar="N",
    help=f"The number of timed runs. By default, as many as fit in {timing.SECONDS} seconds.",
)
@click.option("--profile", is_flag=True, help="Also print each step's time, GFLOP/s and GB/s.")
@click.option("--trace", type=FILE, help="Save the profile as a Chrome trace.")
@_json
def bench(
    job: _Job,
    runs: int | None,
    profile: bool,
    trace: Path | None,
    backend: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Time a model's loading, first run and later runs.

    INPUT is as for `headrace run`. Any input that you do not give is random.
    """
    if (profile or trace) and backend != "native":
        raise click.UsageError("Only the native back end can be profiled.")
    start = time.perf_counter()
    graph = job.load()
    load_seconds = time.perf_counter() - start
    feeds = job.whole_feeds(graph)
    names = list(job.fetches or graph.outputs)
    function = graph.function(list(feeds), names, backend=backend, **options)
    report = timing.measure(function, feeds, runs, load_seconds)
    text, data = str(report), report.to_dict()
    if profile or trace:
        steps = graph.profile(feeds, names, runs=runs, **options)
        if trace:
            steps.save_trace(trace)
        if profile:
            text, data["profile"] = f"{text}\n\n{steps}", steps.to_dict()
    click.echo(json.dumps(data, indent=2) if as_json else text)


@main.command()
@_model
@_feeding
@_shapes
@click.option(
    "--cpu",
    default="native",
    show_default=True,
    metavar="NAME",
    help="The oldest CPU level that will use the code, such as x86-64-v3.",
)
def warm(job: _Job, cpu: str) -> None:
    """Compile a model into the code cache.

    Later processes then start sooner. Give an example INPUT or a --shape only if this command asks
    for one, or if you will feed tensors other than the model's inputs.
    """
    graph = job.load()
    feeds = job.whole_feeds(graph) if job.inputs or job.shapes else None
    folder = graph.warm(feeds, list(job.fetches or graph.outputs), cpu=cpu)
    click.echo(f"The code for {cpu} is in {folder}.")


@main.command()
@_model
@_feeding
@_shapes
@click.option("--backward", is_flag=True, help="Also check the gradients of the losses or outputs.")
@repeated("--wrt", help="Check the gradient with respect to this tensor, not the variables.")
@_training
@_timeout
def check(job: _Job, wrt: tuple[str, ...], **options: Any) -> None:
    """Find the first node that produces a NaN or an infinity.

    INPUT is as for `headrace run`. If you give none, the inputs are random. The exit status is 3
    if such a node is found.
    """
    graph = job.load()
    feeds, notes = job.feeds(graph)
    report = hr.debug.check(graph, feeds, job.fetches or None, wrt=wrt or None, **options)
    _conclude(notes, report)


@main.command()
@click.argument("model", metavar="A", type=PATH)
@click.argument("other", metavar="B")
@_running
@_shapes
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    metavar="FRACTION",
    help="The relative tolerance for floats. By default 0.001, or 0.01 for 16-bit floats.",
)
@_training
def diff(job: _Job, other: str, **options: Any) -> None:
    """Find the first tensor at which two models differ.

    A is a model. B is another model, the word `numpy` to compare the two back ends, or an .npz
    file of expected values by tensor name.

    INPUT is as for `headrace run`. If you give none, the inputs come from the .npz file, or are
    random if B is not such a file. The exit status is 3 if a difference is found.
    """
    graph = job.load()
    against: Any = other
    if other.lower().endswith(".npz"):
        against = read_arrays(other)
    elif other not in ("native", "numpy"):
        against = job.load(other)
    if isinstance(against, dict) and not job.shapes:
        feeds, notes = read_feeds(graph, job.inputs, job.pixel_range)
    else:
        feeds, notes = job.feeds(graph)
    _conclude(notes, hr.debug.diff(graph, against, feeds, job.fetches or None, **options))


@main.command()
@_model
@_running
@_shapes
@_training
@click.option(
    "-o", "--output", type=FILE, help="The page to write. By default, the model's name with .html."
)
def view(job: _Job, output: Path | None, **options: Any) -> None:
    """Draw a model as an HTML page that works offline.

    If you give an INPUT, as for `headrace run`, or a --shape, the model is run. The page then also
    shows each node's time and range of values.
    """
    graph, name = job.load(), Path(os.path.abspath(job.model))
    feeds, notes = None, list[str]()
    if job.inputs or job.shapes:
        feeds, notes = job.feeds(graph)
    output = output or Path(f"{name.stem}.html")
    hr.debug.view(graph, feeds, job.fetches or None, title=name.name, **options).save(output)
    click.echo(printable_lines([*notes, f"{output}: {len(graph.nodes):,} nodes"]))


def _conclude(notes: list[str], report: hr.debug.Check | hr.debug.Diff) -> None:
    click.echo("\n".join([*map(printable, notes), str(report)]))
    if report.first:
        raise SystemExit(_FOUND)
