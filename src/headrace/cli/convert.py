"""`headrace convert`: a model, or a part of it, as our own file, ONNX or its source's copy."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path

import click

import headrace as hr
from headrace.cli.images import ANY_RANGE
from headrace.cli.inputs import read_feeds
from headrace.cli.options import PATH, choosing, cutting, exposing, part_of, repeated
from headrace.cli.verifying import Answers
from headrace.errors import printable


@click.command()
@click.argument("source", metavar="IN", type=PATH)
@click.argument("target", metavar="OUT", type=PATH)
@choosing
@cutting
@exposing
@click.option(
    "--like",
    metavar="SOURCE",
    type=PATH,
    help="Write a copy of SOURCE, the model that IN came from, with the weights of IN.",
)
@click.option("--verify", is_flag=True, help="Check that IN and OUT agree on sample inputs.")
@repeated(
    "--sample",
    "samples",
    metavar="[NAME=]INPUT",
    help="An input for --verify, as for `headrace run`. The other inputs are random.",
)
def convert(
    source: Path,
    target: Path,
    signature: str | None,
    tags: list[str] | None,
    inputs: Sequence[str],
    outputs: Sequence[str],
    expose_states: bool,
    like: Path | None,
    verify: bool,
    samples: Sequence[str],
) -> None:
    """Save a model, or a part of it, in another format.

    OUT is a .hr or an .onnx file. With --like, it has the format of the original model.
    """
    if samples and not verify:
        raise click.UsageError("--sample needs --verify.")
    graph = part_of(hr.load(source, signature=signature, tags=tags), inputs, outputs)
    if expose_states:
        hr.edit.expose_states(graph)
    answers = Answers(graph, read_feeds(graph, samples, ANY_RANGE)[0]) if verify else None
    save_with_notes(graph, target, like)
    verdict = answers.compare(target) if answers else None
    summary = graph.summary()
    click.echo(printable(f"inputs: {', '.join(summary.inputs) or 'none'}"))
    click.echo(printable(f"outputs: {', '.join(summary.outputs) or 'none'}"))
    if summary.unsupported and target.suffix.lower() == ".hr":
        click.echo(printable(f"ops that loading must supply: {', '.join(summary.unsupported)}"))
    if verdict:
        click.echo(printable(verdict))


def save_with_notes(graph: hr.Graph, path: Path, like: Path | None) -> None:
    """Prints what the weights lose in the file's own types."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        graph.save(path, like=like)
    for note in notes:
        click.echo(str(note.message))
