"""The options that choose among the graphs of a SavedModel, for each command that loads a model."""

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
