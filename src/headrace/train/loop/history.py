"""The scores of each epoch, which `fit` returns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NoReturn

from headrace.errors import UnknownNameError, extra, quoted
from headrace.terminal import table_lines
from headrace.viz.notebook import chart, side_by_side, table, titled

VALIDATION = "validation_"


class History(dict[str, list[float]]):
    """The result of `hr.fit`: a dict that maps each score's name to its value in each epoch.

    "loss" is the mean training loss of the epoch, including any "penalty". The names of held-out
    scores start with "validation_". A value is NaN if the score was not measured in that epoch. A
    history prints as a table, and you can pass it to `pandas.DataFrame` or `json.dump`.

    Attributes:
        epochs: The epoch numbers. They start at 1, and continue across fits with the same
            optimiser.
        seconds: The duration of each epoch.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> estimate = hr.layers.dense(g.placeholder("x", "float32", [None, 1]), 1)
        >>> loss = hr.loss.squared_error(g.placeholder("y", "float32", [None, 1]), estimate)
        >>> data = {"x": [[0], [1], [2]], "y": [[1], [3], [5]]}
        >>> sgd = hr.optim.SGD(0.1)
        >>> history = hr.fit(g, data, optimizer=sgd, epochs=3, validation=data, progress=False)
        >>> history.epochs, len(history["validation_loss"])
        ([1, 2, 3], 3)
    """

    def __init__(self) -> None:
        super().__init__(loss=[])
        self.epochs: list[int] = []
        self.seconds: list[float] = []

    @property
    def loss(self) -> list[float]:
        return self["loss"]

    @property
    def validation_loss(self) -> list[float]:
        return self[VALIDATION + "loss"]

    def append_epoch(self, epoch: int, scores: Mapping[str, float], seconds: float) -> None:
        for name in scores:
            self.setdefault(name, [math.nan] * len(self.epochs))
        for name, values in self.items():
            values.append(scores.get(name, math.nan))
        self.epochs.append(epoch)
        self.seconds.append(seconds)

    def __missing__(self, name: str) -> NoReturn:
        raise UnknownNameError(f"The history has no '{name}'. It has {quoted(self, 20)}.")

    def _columns(self) -> list[list[str]]:
        columns = [["epoch", *map(str, self.epochs)]]
        for name, values in (distinct(self) | {"seconds": self.seconds}).items():
            columns.append([name, *("" if math.isnan(x) else f"{x:.4g}" for x in values)])
        return columns

    def _curves(self) -> dict[str, dict[str, tuple[list[int], list[float]]]]:
        """For each score, the epochs and values of its training and its held-out line."""
        curves: dict[str, dict[str, tuple[list[int], list[float]]]] = {}
        for name, values in distinct(self).items():
            lines = curves.setdefault(name.removeprefix(VALIDATION), {})
            if measured := [i for i, value in enumerate(values) if not math.isnan(value)]:
                label = "validation" if name.startswith(VALIDATION) else "training"
                lines[label] = [self.epochs[i] for i in measured], [values[i] for i in measured]
        return curves

    def _repr_html_(self) -> str:
        head, *rows = zip(*self._columns(), strict=True)
        charts = [titled(name, chart(lines, "epoch")) for name, lines in self._curves().items()]
        return side_by_side([*charts, table(head, rows)])

    def __repr__(self) -> str:
        columns = self._columns()
        return "\n".join(table_lines(zip(*columns, strict=True), ">" * len(columns)))

    def plot(self) -> Any:
        """Returns a Matplotlib figure with the training and validation curves of each score."""
        with extra("plot", "Plotting"):
            from matplotlib import pyplot

        curves = self._curves()
        figure, panels = pyplot.subplots(
            1, len(curves), figsize=(4 * len(curves), 3), squeeze=False, layout="constrained"
        )
        for (name, lines), panel in zip(curves.items(), panels[0], strict=True):
            for label, points in lines.items():
                panel.plot(*points, marker=".", label=label)
            panel.set(title=name, xlabel="epoch")
            panel.locator_params(axis="x", integer=True)
            panel.legend()
        return figure


def distinct(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Without the named loss that only repeats the total, being its one part."""

    def repeats(name: str) -> bool:
        total = VALIDATION + "loss" if name.startswith(VALIDATION) else "loss"
        return name != total and repr(scores[name]) == repr(scores.get(total))  # NaN too

    return {name: value for name, value in scores.items() if not repeats(name)}
