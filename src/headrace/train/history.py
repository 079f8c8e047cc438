"""What a fit gives back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from headrace.errors import UnknownNameError, extra, printable_lines, quoted

VALIDATION = "validation_"


class History(Mapping[str, list[float]]):
    """Each score by its name, with a value for each epoch: NaN where it was not measured.

    "loss" is the mean over the epoch's rows, with any "penalty". Held-out scores have names that
    start with "validation_".
    """

    def __init__(self) -> None:
        self.epochs: list[int] = []
        """Their numbers, from 1, counting those of earlier fits with the same optimiser."""
        self.seconds: list[float] = []
        self._scores: dict[str, list[float]] = {"loss": []}

    @property
    def loss(self) -> list[float]:
        return self["loss"]

    @property
    def validation_loss(self) -> list[float]:
        return self[VALIDATION + "loss"]

    def _add(self, epoch: int, scores: Mapping[str, float], seconds: float) -> None:
        for name in scores:
            self._scores.setdefault(name, [math.nan] * len(self.epochs))
        for name, values in self._scores.items():
            values.append(scores.get(name, math.nan))
        self.epochs.append(epoch)
        self.seconds.append(seconds)

    def __getitem__(self, name: str) -> list[float]:
        if name not in self._scores:
            raise UnknownNameError(f"The history has no '{name}'. It has {quoted(self, 20)}.")
        return self._scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def __repr__(self) -> str:
        columns = [["epoch", *map(str, self.epochs)]]
        for name, values in (distinct(self) | {"seconds": self.seconds}).items():
            columns.append([name, *("" if math.isnan(x) else f"{x:.4g}" for x in values)])
        widths = [max(map(len, column)) for column in columns]
        rows = zip(*columns, strict=True)
        return printable_lines("  ".join(map(str.rjust, row, widths)) for row in rows)

    def plot(self) -> Any:
        """A Matplotlib figure, with a panel for each score and its held-out twin."""
        with extra("plot", "Plotting"):
            from matplotlib import pyplot

        shown = distinct(self)
        names = list(dict.fromkeys(name.removeprefix(VALIDATION) for name in shown))
        figure, panels = pyplot.subplots(
            1, len(names), figsize=(4 * len(names), 3), squeeze=False, layout="constrained"
        )
        for name, panel in zip(names, panels[0], strict=True):
            for label, key in (("training", name), ("validation", VALIDATION + name)):
                pairs = zip(self.epochs, shown.get(key, ()), strict=False)
                if points := [pair for pair in pairs if not math.isnan(pair[1])]:
                    panel.plot(*zip(*points, strict=True), marker=".", label=label)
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
