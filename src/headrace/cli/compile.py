"""`headrace compile`: a model as a small package that starts at once."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

import headrace as hr
from headrace.cli.images import ANY_RANGE
from headrace.cli.inputs import read_feeds, read_shape, tensor_for
from headrace.cli.options import PATH, choosing, repeated
from headrace.compiler.cut import live_part
from headrace.compiler.plan import Request
from headrace.model import Graph


@click.command()
@click.argument("model", type=PATH)
@click.argument("examples", nargs=-1, metavar="[[NAME=]INPUT]...")
@click.option(
    "-o",
    "--output",
    "folder",
    type=PATH,
    required=True,
    metavar="FOLDER",
    help="The package folder to write. Its name becomes the module's name.",
)
@choosing
@repeated("-i", "--input", "inputs", help="A tensor to feed instead of computing it.")
@repeated("-f", "--fetch", "fetches", help="A tensor to compute instead of the model's outputs.")
@repeated(
    "--shape",
    "shapes",
    metavar="[NAME=]SIZES",
    help="Fix an input's shape, as in 1,224,224,3. A ? leaves a dimension dynamic.",
)
@repeated(
    "--cpu",
    "cpus",
    help="arm64, or a level from x86-64 to x86-64-v4. By default x86-64-v3 and x86-64-v4.",
)
def compile(
    model: Path,
    examples: Sequence[str],
    folder: Path,
    signature: str | None,
    tags: list[str] | None,
    inputs: Sequence[str],
    fetches: Sequence[str],
    shapes: Sequence[str],
    cpus: Sequence[str],
) -> None:
    """Build a standalone package from a model.

    The package needs only NumPy, or can be called from C, and it starts at once. Its results are
    compared with the model's before it replaces an existing package. INPUT is an example for that
    comparison, as for `headrace run`. Any input that you do not give is random.
    """
    graph = hr.load(model, signature=signature, tags=tags)
    only = _only_input(graph, inputs, fetches)
    package = hr.compile(
        graph,
        folder,
        inputs=inputs,
        fetches=fetches or None,
        shapes=dict(read_shape(graph, x, may_be_open=True, unnamed=only) for x in shapes),
        example=read_feeds(graph, examples, ANY_RANGE, unnamed=only)[0],
        cpu=[name for text in cpus for name in text.split(",")] or None,
    )
    click.echo(package)


def _only_input(graph: Graph, inputs: Sequence[str], fetches: Sequence[str]) -> str | None:
    """The name of the package's input, if --input and --fetch leave it just one."""
    named = {x: name for name, x in graph.inputs.items()}
    named |= {tensor_for(graph, name): name for name in inputs}
    wanted = (graph.ir.find(name, graph.outputs) for name in fetches or graph.outputs)
    live = live_part(Request(tuple(named), (), tuple(wanted)))
    needed = [name for x, name in named.items() if x in live]
    return needed[0] if len(needed) == 1 else None
