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
@click.option(
    "--features",
    metavar="NAME",
    help="The tensor at which to cut the model. By default, the input of its head.",
)
@click.option(
    "--input", "start", metavar="NAME", help="Start at this tensor, not the model's input."
)
@repeated(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    help="Fix an input that is not data, such as keep_prob=1.",
)
@click.option("--keep-head", is_flag=True, help="Train the existing head, not a new one.")
@click.option("--uncertainty", is_flag=True, help="Use an SNGP head, which outputs a variance.")
@click.option(
    "--backbone-epochs",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="After the head, train the whole model for this many epochs.",
)
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, min_open=True),
    help="The peak learning rate of the backbone epochs. By default it is measured.",
)
@click.option(
    "--batch-size",
    type=click.IntRange(1),
    default=16,
    show_default=True,
    metavar="N",
    help="The number of examples in each batch.",
)
@click.option(
    "--hold-out",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.2,
    show_default=True,
    help="The fraction of DATA to hold out from training, for the report.",
)
@click.option("--validation", type=PATH, help="Report on this data, and train on all of DATA.")
@repeated("--label", "labels", metavar="COLUMN", help="The column to predict. By default, label.")
@click.option(
    "--task",
    "kind",
    type=click.Choice(["classification", "multi-label", "regression"]),
    help="The kind of prediction. By default it is inferred from the labels.",
)
@click.option(
    "--balance/--no-balance",
    default=True,
    help="Whether to give every class the same total weight. This is on by default.",
)
@click.option(
    "--pixel-range",
    type=click.Choice(list(SCALINGS)),
    help="How to scale the pixels. By default it is detected, or else each range is tried.",
)
@click.option(
    "--size", callback=_size, metavar="WxH", help="The image size, if the model does not fix it."
)
@click.option("--flip", is_flag=True, help="Also train on mirrored images.")
@click.option(
    "--crop",
    type=click.FloatRange(0, 1, min_open=True),
    help="Also train on random crops that keep at least this fraction of each side.",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The random seed.")
@computing
def finetune(**options: Any) -> None:
    """Fine-tune a model on your own data.

    This trains a new head, or the model's own, and reports its scores on held-out examples. DATA
    is a folder with one subfolder of images for each class, a .npz file or a table.
    """
    from headrace.cli.finetune_run import tune  # late, so that no other command waits for it

    tune(**options)
