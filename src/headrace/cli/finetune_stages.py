"""The stages of `headrace finetune`, each of which says what it measured and what it kept."""

from __future__ import annotations

import math
from collections.abc import Sequence

import click

from headrace.data.scalings import SCALINGS
from headrace.data.source import Array
from headrace.functional.tensor import Tensor
from headrace.terminal import table_lines
from headrace.train import sngp
from headrace.train.transfer.datasets import LabelledSplit, rows_of
from headrace.train.transfer.epochs import Epochs, Outcome, Rates, Values, trainable
from headrace.train.transfer.heads import HEAD, Head, LinearHead, UncertainHead
from headrace.train.transfer.network import Features, Network
from headrace.train.transfer.own_head import ModelHead, untied
from headrace.train.transfer.pixels import Pixels
from headrace.train.transfer.range_search import range_scores
from headrace.train.transfer.tasks import Score

_HEAD_STEPS, _HEAD_EPOCHS = 500, 10  # at least so many of each, for a model's own head


def measured_range(
    network: Network, pixels: Pixels, examples: LabelledSplit, own: ModelHead | None
) -> Pixels:
    head = own.added_to(network, examples.task) if own else None
    scores = range_scores(network, examples.training, examples.task, pixels.channels, head)
    _echo_scores("The pixel range is unknown. Scores for each range, on training images:", scores)
    best = SCALINGS[next(iter(scores))]
    return pixels._replace(range=best, range_note="measured; see --pixel-range")


def tune_new_head(
    network: Network,
    examples: LabelledSplit,
    copies: int,
    epochs: int,
    rate: float | None,
    uncertainty: bool,
) -> None:
    graph, task = network.graph, examples.task
    judged = examples.judged(network.options.seed) if epochs else None
    known = network.features_of(examples.training, copies)
    head = UncertainHead(network, task) if uncertainty else LinearHead(network, task, known.values)
    head.solve(known)
    _report("with the new head", head, examples)
    if judged is None:
        return
    variables = trainable(graph)
    alone = Values(graph.variables.values())
    head.solve(known.rows(~judged))
    if uncertainty:
        sngp.bound_norms(graph)
    if not _tune_backbone(head, examples, judged, variables, epochs, rate):
        alone.restore()  # which has learnt from the judged rows too
    head.drop_objectives()


def tune_own_head(
    head: Head, examples: LabelledSplit, copies: int, epochs: int, rate: float | None
) -> list[Tensor]:
    """Gives the variables that were trained."""
    network = head.network
    judged, variables = examples.judged(network.options.seed), untied(trainable(network.graph))
    own = [x for x in variables if x.name.startswith(f"{HEAD}/")]
    held_out = network.features_of(examples.held_out)
    click.echo(f"\nheld out, as the model was:\n{head.report(held_out)}")
    known = network.features_of(examples.training, copies)
    judging = known.originals().rows(judged)
    training = Epochs(head, data := head.data(known.rows(~judged)), own)
    batches = data.count_batches(network.options.batch_size) or 1
    count = max(math.ceil(_HEAD_STEPS / batches), _HEAD_EPOCHS)
    outcome = training.best_of(
        count, training.measured_rates(), lambda: _score(head, judging), progress=False
    )
    names = {0: "the model as it was", outcome.best or count: "its head trained"}
    _echo_outcome(outcome, names, judged)
    if outcome.best:
        click.echo(f"\nheld out, with its head trained:\n{head.report(held_out)}")
    first = "the head alone" if outcome.best else names[0]
    if epochs and _tune_backbone(head, examples, judged, variables, epochs, rate, first):
        return variables
    return own


def _tune_backbone(
    head: Head,
    examples: LabelledSplit,
    judged: Array,
    variables: Sequence[Tensor],
    epochs: int,
    rate: float | None,
    first: str = "the head alone",
) -> bool:
    """Whether an epoch was kept."""
    training = Epochs(head, rows_of(examples.training, ~judged), variables)
    judging = rows_of(examples.training, judged)
    rates = Rates(rate) if rate else training.measured_rates()
    if not rate:
        click.echo(f"\nlearning rate: {rates.rate:.2g} times each weight's size (measured)")
    outcome = training.best_of(
        epochs, rates, lambda: _score(head, head.network.features_of(judging)), progress=True
    )
    names = {n: f"backbone epoch {n}" if n else first for n in range(epochs + 1)}
    _echo_outcome(outcome, names, judged)
    if outcome.best:
        _report("with the backbone trained", head, examples)
    return bool(outcome.best)


def _score(head: Head, known: Features) -> Score:
    return head.task.score(head.scores_of(known.values), known.labels)


def _echo_outcome(outcome: Outcome, names: dict[int, str], judged: Array) -> None:
    if outcome.fault:
        click.echo(f"\nThe training ended early. {outcome.fault}")
    scores = {names[n]: score for n, score in enumerate(outcome.scores) if n in names}
    _echo_scores(f"\njudged on {judged.sum()} training examples that were set aside:", scores)
    click.echo(f"kept: {names[outcome.best]}")


def _echo_scores(title: str, scores: dict[str, Score]) -> None:
    lines = table_lines(([name, str(score)] for name, score in scores.items()), "<<")
    click.echo("\n  ".join([title, *lines]))


def _report(stage: str, head: Head, examples: LabelledSplit) -> None:
    click.echo(f"\nheld out, {stage}:\n{head.report(head.network.features_of(examples.held_out))}")
