"""The options of `headrace finetune`."""

from __future__ import annotations

import re
from typing import Any

import click

from headrace.cli.options import PATH, choosing, computing, repeated
from headrace.data.scalings import SCALINGS


def _size(context: object, option: object, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,3})(?:x([1-9]\d{0,3}))?", text)):
        raise click.BadParameter("Give a side, such as 224, or a width and a height: 320x240.")
    return int(match[2] or match[1]), int(match[1])


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The file for the new model.")
@choosing
@click.option("--features", metavar="NAME", help="Cut here. By default, before the last layer.")
@click.option("--input", "start", metavar="NAME", help="Start here, not at the model's input.")
@repeated(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    help="Fix an input that is no data, such as keep_prob=1.",
)
@click.option("--keep-head", is_flag=True, help="Train the model's own head, on its own classes.")
@click.option("--uncertainty", is_flag=True, help="Add an SNGP head, which gives a variance too.")
@click.option(
    "--backbone-epochs",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="After the head, train the whole model for so many epochs.",
)
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, min_open=True),
    help="The highest rate in those epochs. By default it is measured.",
)
@click.option("--batch-size", type=click.IntRange(1), default=16, show_default=True, metavar="N")
@click.option(
    "--hold-out",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.2,
    show_default=True,
    help="The fraction of DATA to report on, and not to train on.",
)
@click.option("--validation", type=PATH, help="Report on this data, and train on all of DATA.")
@repeated("--label", "labels", metavar="COLUMN", help="What to predict, in a table.")
@click.option(
    "--task",
    "kind",
    type=click.Choice(["classification", "multi-label", "regression"]),
    help="By default, the labels tell it.",
)
@click.option(
    "--balance/--no-balance",
    default=True,
    help="Whether a rare class counts as much as a common one. By default it does.",
)
@click.option(
    "--pixel-range",
    type=click.Choice(list(SCALINGS)),
    help="How the model wants its pixels. Unless it tells, that is measured.",
)
@click.option("--size", callback=_size, metavar="WxH", help="If the model leaves it open.")
@click.option("--flip", is_flag=True, help="Also train on mirrored images.")
@click.option(
    "--crop",
    type=click.FloatRange(0, 1, min_open=True),
    help="Also train on random parts that keep at least this fraction of each side.",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N")
@computing
def finetune(**options: Any) -> None:
    """Train a new head for a model, or its own, on DATA, and report on held-out examples.

    DATA is a folder with a subfolder of images for each class, a .npz file or a table.
    """
    from headrace.cli.finetune_run import tune  # late, so that no other command waits for it

    tune(**options)
