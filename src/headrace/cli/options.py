"""The options that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

import click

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
        help="The signature of a SavedModel. By default the only one, else serving_default.",
    ),
    click.option(
        "--tags",
        multiple=True,
        metavar="TAGS",
        callback=lambda context, option, given: ",".join(given).split(",") if given else None,
        help="The tags of its graph, with commas between. By default the only graph, else serve.",
    ),
)
# `backend` and `threads`, as `g.run` takes them.
computing = together(
    click.option(
        "--backend", type=click.Choice(["native", "numpy"]), default="native", show_default=True
    ),
    click.option("--threads", type=click.IntRange(1), metavar="N", help="By default, one a core."),
)
