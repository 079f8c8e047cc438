"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Callable

import click


def choosing(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets `signature` and `tags`, as `hr.load` takes them."""
    signature = click.option(
        "--signature",
        metavar="NAME",
        help="The signature of a SavedModel. By default the only one, else serving_default.",
    )
    tags = click.option(
        "--tags",
        multiple=True,
        metavar="TAGS",
        callback=lambda context, option, given: ",".join(given).split(",") if given else None,
        help="The tags of its graph, with commas between. By default the only graph, else serve.",
    )
    return signature(tags(command))


def computing(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets `backend` and `threads`, as `g.run` takes them."""
    backend = click.option(
        "--backend", type=click.Choice(["native", "numpy"]), default="native", show_default=True
    )
    threads = click.option(
        "--threads", type=click.IntRange(1), metavar="N", help="By default, one a core."
    )
    return backend(threads(command))
