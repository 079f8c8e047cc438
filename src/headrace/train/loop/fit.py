"""`hr.fit` and `hr.fit_batch`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace.edits.selecting import Selection
from headrace.errors import FeedError, GraphError
from headrace.functional.builder import Key
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.runtime.listeners import Listener
from headrace.train.hooks import Hooks
from headrace.train.inference.binding import Measures, bind, weighted_loss
from headrace.train.inference.evaluate import MetricAccumulator
from headrace.train.inference.predict import predict
from headrace.train.inputs.columns import columns_for, feeding
from headrace.train.inputs.keras_options import knowing_keras
from headrace.train.inputs.ragged import source_for
from headrace.train.loop.epochs import EpochLoop, Stepper
from headrace.train.loop.history import VALIDATION, History
from headrace.train.loop.trainer import Losses, Trainer, losses_of
from headrace.train.loop.validation import Validation
from headrace.train.losses.class_weights import ClassWeight, class_tables
from headrace.train.optim.optimizer import Optimizer
from headrace.train.optim.schedules import require_count
from headrace.train.sngp.heads import heads_in
from headrace.train.sngp.posterior import Posteriors


@knowing_keras
def fit(
    graph: Graph,
    data: Any,
    *,
    loss: Losses = None,
    optimizer: Optimizer | None = None,
    batch_size: int = 32,
    epochs: int = 1,
    shuffle: bool = True,
    seed: int | None = None,
    columns: Mapping[str, Key] | None = None,
    variables: Selection = None,
    l1: float | None = None,
    l2: float | None = None,
    class_weight: ClassWeight = None,
    metrics: Measures | None = None,
    validation: Any = None,
    validate_every: int = 1,
    listeners: Iterable[Listener] = (),
    progress: bool = True,
    backend: str = "native",
    threads: int | None = None,
) -> History:
    """Trains the graph's variables on the data, and returns the scores of each epoch.

    With the same optimiser object as the last fit, or without one, training continues where that
    fit stopped, even in the middle of an epoch. `optimizer`, `columns`, `l1`, `l2` and
    `class_weight` default to those of the last fit, or of the graph's file.

    Args:
        graph: The graph to train, in place. For a frozen model, call `hr.edit.unfreeze` first.
        data: A dict of arrays, a data frame, a path to a table, a source from `hr.data`, or an
            iterable of batches.
        loss: A tensor or its name, a list of them, or a dict that names them. Several losses are
            summed. The default is `graph.losses`, or else the losses in the graph's file.
        optimizer: An optimiser from `hr.optim`.
        batch_size: The number of rows in a batch. The last batch may be smaller.
        epochs: The number of epochs to train, in addition to any earlier ones.
        shuffle: Whether to shuffle the rows in each epoch.
        seed: The random seed for shuffling, dropout, and the flips and crops of images.
        columns: A `{column: tensor}` dict, for columns that are not named after the input that they
            feed.
        variables: The variables to train, as tensors, names, scopes or glob patterns. By default
            all trainable variables are trained.
        l1: Adds `l1 * sum(abs(w))` to the loss for each trained variable `w`.
        l2: Adds `l2 * sum(w ** 2)` to the loss for each trained variable `w`.
        class_weight: Scales each class's training loss. Pass a `{class: weight}` dict by number or
            name, a list of weights, or "balanced" to give all classes the same total weight.
        metrics: Metrics to compute on the training batches and the held-out data, as for
            `hr.evaluate`.
        validation: Held-out data to score, in any form that `data` can have.
        validate_every: The number of epochs between validations. The last epoch is always
            validated.
        listeners: Callbacks from `hr.listeners`, such as `EarlyStopping` and `Checkpoint`.
        progress: Whether to print the progress to standard error.
        backend: "native" or "numpy", as for `Graph.run`.
        threads: The number of threads, as for `Graph.run`.

    Returns:
        A `History`, which maps the name of each score to its value in each epoch.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> estimate = hr.layers.dense(g.placeholder("x", "float32", [None, 1]), 1)
        >>> loss = hr.loss.squared_error(g.placeholder("y", "float32", [None, 1]), estimate)
        >>> data = {"x": [[0], [1], [2]], "y": [[1], [3], [5]]}
        >>> history = hr.fit(g, data, optimizer=hr.optim.SGD(0.1), epochs=20, progress=False)
        >>> history["loss"][-1] < 0.01
        True
    """
    _require_graph(graph)
    require_count("epochs", epochs, 0)
    require_count("validate_every", validate_every, 1)
    if not isinstance(seed, int | np.integer | None):
        raise GraphError(f"seed must be an integer or None, not {seed!r}.")
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise FeedError(f"batch_size must be a positive integer, not {batch_size!r}.")
    if isinstance(validation, float):
        raise FeedError(
            f"validation is data. Hold some out with hr.data.split(data, {validation})."
        )
    source, hooks = source_for(graph, data, graph.classes), Hooks(graph, listeners, "fit")
    source.require_passes(epochs)
    losses = losses_of(graph, loss)
    bindings = {name: binding for name, x in losses.items() if (binding := weighted_loss(x, name))}
    accumulator = MetricAccumulator(
        bindings | ({} if metrics is None else bind(graph, source, metrics, columns))
    )
    rising = [
        name for name, binding in accumulator.bindings.items() if binding.metric.higher_is_better
    ]
    hooks.maximized = frozenset(stage + name for name in rising for stage in ("", VALIDATION))

    def batches(fetches: list[Tensor]) -> Any:
        source.require_passes(epochs + 1)
        options: dict[str, Any] = {"columns": columns, "backend": backend, "threads": threads}
        return predict(graph, source, fetches, batch_size=batch_size, by_batch=True, **options)

    classes = getattr(source, "classes", graph.classes)
    trainer = Trainer(
        graph,
        columns_for(graph, source, columns),
        losses=losses,
        optimizer=optimizer,
        variables=variables,
        l1=l1,
        l2=l2,
        class_weights=class_tables(losses, class_weight, classes, batches),
        columns=columns,
        extras=(*hooks.tensors, *accumulator.fetches),
    )
    if seed is not None:
        trainer.state.seed = int(seed)
    run = EpochLoop(
        Stepper(trainer, hooks, backend, threads), source, int(batch_size), shuffle, accumulator
    )
    if validation is not None:
        held_out = source_for(graph, validation, classes)
        held_out.require_passes(-(-epochs // validate_every))
        run.validation = Validation(graph, held_out, losses, metrics, batch_size, backend, threads)
    heads = heads_in(graph, losses.values())
    posteriors = Posteriors(graph, heads, source, batch_size, columns, backend, threads)
    posteriors.set_length_scales(passes_between=epochs)
    history = run.epochs(epochs, validate_every, progress)
    posteriors.set_covariances(losses.values())
    return history


def fit_batch(
    graph: Graph,
    batch: Mapping[Any, Any],
    *,
    loss: Losses = None,
    optimizer: Optimizer | None = None,
    columns: Mapping[str, Key] | None = None,
    variables: Selection = None,
    l1: float | None = None,
    l2: float | None = None,
    class_weight: ClassWeight = None,
    backend: str = "native",
    threads: int | None = None,
) -> dict[str, float]:
    """Takes one training step on one batch, and returns the losses from before the update.

    Args:
        graph: The graph to train, in place.
        batch: A dict that maps each column's name to an array.
        loss: The loss or losses to minimise, as for `hr.fit`.
        optimizer: An optimiser from `hr.optim`. Pass the same object in each step, or omit it after
            the first, to keep its state.
        columns: A `{column: tensor}` dict, for columns that are not named after the input that they
            feed.
        variables: The variables to train, as for `hr.fit`.
        l1, l2: The factors of the L1 and L2 penalties, as for `hr.fit`.
        class_weight: A weight for each class, as for `hr.fit`.
        backend: "native" or "numpy", as for `Graph.run`.
        threads: The number of threads, as for `Graph.run`.

    Returns:
        A dict of floats, with the total under "loss" and each part under its own name.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> estimate = hr.layers.dense(g.placeholder("x", "float32", [None, 1]), 1)
        >>> loss = hr.loss.squared_error(g.placeholder("y", "float32", [None, 1]), estimate)
        >>> data = {"x": [[0], [1], [2]], "y": [[1], [3], [5]]}
        >>> sgd = hr.optim.SGD(0.1)
        >>> losses = [hr.fit_batch(g, data, optimizer=sgd)["loss"] for _ in range(3)]
        >>> losses[2] < losses[0]
        True
    """
    _require_graph(graph)
    if not isinstance(batch, Mapping):
        raise FeedError(f"A batch is a dict of arrays, not a {type(batch).__name__}.")

    def batches(fetches: list[Tensor]) -> Any:
        fed = feeding(graph, list(batch), fetches, columns)
        return [
            graph.run({x: batch[column] for column, x in fed.items()}, fetches, backend="numpy")
        ]

    losses = losses_of(graph, loss)
    trainer = Trainer(
        graph,
        list(batch),
        losses=losses,
        optimizer=optimizer,
        variables=variables,
        l1=l1,
        l2=l2,
        class_weights=class_tables(losses, class_weight, graph.classes, batches),
        columns=columns,
        extras=(),
    )
    stepper, step = Stepper(trainer, Hooks(graph, (), "fit"), backend, threads), trainer.step()
    # Unlike data, a batch may hold what has no rows, such as a loop's first state.
    with stepper.interrupts:
        scores, _ = stepper.take(step, dict(batch))
    return dict(zip(step.score_names, scores, strict=True))


def _require_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise GraphError(f"A fit takes a graph, as hr.load gives one, not {type(graph).__name__}.")
    graph.session.plans.require_open()
