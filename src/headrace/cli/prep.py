"""`headrace prep`: analysing a table, and applying what was found."""

from __future__ import annotations

import contextlib
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import headrace as hr
from headrace.cli.options import FILE, PATH, repeated, together
from headrace.cli.tables import keeping, reading
from headrace.errors import DataError, GraphError, extra, printable
from headrace.prep.tracing.row import Function

_passing = together(
    click.argument("data", nargs=-1, required=True),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://host:8786."
    ),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
    reading,
)


@click.group()
def prep() -> None:
    """Fit preprocessing to tables, and apply it."""


@prep.command()
@click.argument("script", metavar="SCRIPT[:FUNCTION]")
@click.option("-o", "--output", type=FILE, help="The .hr file to write.")
@click.option("--phases", is_flag=True, help="Only list the passes over the data.")
@click.option(
    "--hold-out",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="FRACTION",
    help="Leave out the rows that hr.data.split holds out.",
)
@click.option("--seed", default=0, show_default=True, help="The random seed for --hold-out.")
@click.option(
    "--cache",
    type=click.Path(file_okay=False),
    help="A folder for each file's statistics, so that unchanged files are not read again.",
)
@_passing
def analyze(
    script: str,
    data: Sequence[str],
    output: Path | None,
    phases: bool,
    hold_out: float | None,
    seed: int,
    cache: str | None,
    scheduler: str | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Fit a preprocessing function, and save it as a graph.

    SCRIPT is a Python file, which is run. FUNCTION takes a row and returns its features, and its
    default name is `features`. DATA is one or more tables.
    """
    if not phases and (output is None or output.suffix != ".hr" or not output.parent.is_dir()):
        raise click.UsageError("Give --output a name that ends in .hr, in a folder that exists.")
    function, table = _function_in(script), hr.data.table(data, **options)
    if hold_out:
        table, _ = hr.data.split(table, hold_out, seed=seed)
    if phases or output is None:
        click.echo("\n".join(map(repr, hr.prep.phases(function, table))) or "no phases")
        return
    with _connected(scheduler) as client:
        graph = hr.prep.analyze(function, table, engine=client, cache=cache, progress=not quiet)
    graph.save(output)
    click.echo(printable(f"inputs: {', '.join(graph.inputs) or 'none'}"))
    click.echo(printable(f"outputs: {', '.join(graph.outputs)}"))
    for name, vocabulary in hr.prep.vocabularies(graph).items():
        click.echo(f"vocabulary {printable(name)}: {vocabulary.size:,} tokens")


@prep.command()
@click.argument("model", type=PATH)
@click.option("-o", "--output", type=FILE, required=True, help="The Parquet or CSV file to write.")
@repeated("-f", "--fetch", "fetches", help="Write only this output.")
@keeping
@_passing
def apply(
    model: Path,
    data: Sequence[str],
    output: Path,
    fetches: Sequence[str],
    keep: Sequence[str],
    scheduler: str | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Apply a fitted graph to tables, and write its outputs.

    The result has one row for each row of DATA, in the same order.
    """
    graph, table = hr.load(model), hr.data.table(data, **options)
    with _connected(scheduler) as client:
        rows = hr.prep.apply(
            graph,
            table,
            output,
            outputs=fetches or None,
            keep=keep,
            engine=client,
            progress=not quiet,
        )
    click.echo(f"{output}: {rows:,} rows")


def _function_in(script: str) -> Function:
    path, colon, name = script.rpartition(":")
    if not colon or os.path.isfile(script):
        path, name = script, "features"
    if not os.path.isfile(path) or not path.endswith(".py"):
        raise GraphError(f"There is no Python file '{path}'.")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))  # as `python SCRIPT` does
    function: Function | None = runpy.run_path(path).get(name)
    if not callable(function):
        raise GraphError(f"'{path}' has no function '{name}'. Name one, as in {path}:NAME.")
    return function


@contextlib.contextmanager
def _connected(scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        yield None
        return
    with extra("dask", "--scheduler"):
        from distributed import Client
    try:
        client = Client(scheduler)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot reach the scheduler '{scheduler}': {error}") from None
    with client:
        yield client
