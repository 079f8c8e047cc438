"""The options that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import click

import headrace as hr

PATH, FILE = click.Path(path_type=Path), click.Path(dir_okay=False, path_type=Path)
Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def together(*parameters: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(parameters), command)


def repeated(*names: str, metavar: str = "NAME", help: str) -> Decorator:
    return click.option(*names, multiple=True, metavar=metavar, help=f"{help} May be repeated.")


# `signature` and `tags`, as `hr.load` takes them.
choosing = together(
    click.option(
        "--signature",
        metavar="NAME",
        help="The signature to load. By default the only one, or else serving_default.",
    ),
    click.option(
        "--tags",
        multiple=True,
        metavar="TAGS",
        callback=lambda context, option, given: ",".join(given).split(",") if given else None,
        help="A SavedModel's tags, separated by commas. By default its only graph, or serve.",
    ),
)
# `inputs` and `outputs`, as `part_of` takes them.
cutting = together(
    repeated(
        "--inputs",
        metavar="NAMES",
        help="The tensors at which the new model starts, separated by commas.",
    ),
    repeated("--outputs", metavar="NAMES", help="The tensors at which the new model ends."),
)
exposing = click.option(
    "--expose-states", is_flag=True, help="Turn each state into an input and an output, for ONNX."
)
# `backend` and `threads`, as `g.run` takes them.
computing = together(
    click.option(
        "--backend",
        type=click.Choice(["native", "numpy"]),
        default="native",
        show_default=True,
        help="Run generated machine code, or the NumPy reference.",
    ),
    click.option(
        "--threads",
        type=click.IntRange(1),
        metavar="N",
        help="The number of threads. By default, one for each core.",
    ),
)


def part_of(graph: hr.Graph, inputs: Sequence[str], outputs: Sequence[str]) -> hr.Graph:
    def names(given: Sequence[str]) -> list[str] | None:
        """A name may itself hold a comma."""
        return [x for text in given for x in ([text] if text in graph else text.split(","))] or None

    return hr.edit.extract(graph, names(inputs), names(outputs)) if inputs or outputs else graph
