"""The result types of metrics. Each prints in brief, and draws itself."""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, SupportsFloat

import numpy as np

from headrace.errors import GraphError, UnknownNameError, extra, printable_lines, quoted
from headrace.ir.dtypes import Array
from headrace.terminal import table_lines
from headrace.viz.notebook import Html, chart, side_by_side, table, tag, titled

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_SHOWN = 20  # classes that are printed or labelled one by one


class _Drawn(abc.ABC):
    """A result that can be plotted, and shown in a notebook."""

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draws on the axes, or in a new figure."""
        axes = axes or _panels(1)[1][0]
        self._draw(axes)
        return axes

    @abc.abstractmethod
    def _draw(self, axes: Axes) -> None: ...

    @abc.abstractmethod
    def _repr_html_(self) -> Html: ...


@dataclass(frozen=True, repr=False, eq=False)
class Confusion(_Drawn):
    """A confusion matrix: `counts[i, j]` examples of class i were taken for class j."""

    counts: Array
    classes: tuple[str, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.counts, dtype, copy=copy)

    def __repr__(self) -> str:
        if len(self.classes) > _MOST_SHOWN:
            return self._commonest_errors()
        rows = [["true \\ predicted", *self.classes]]
        rows += [[x, *map(_short, row)] for x, row in zip(self.classes, self.counts, strict=True)]
        return "\n".join(table_lines(rows, "<" + ">" * len(self.classes)))

    def _commonest_errors(self) -> str:
        errors, names = self.counts - np.diag(self.counts.diagonal()), self.classes
        worst = np.argsort(-errors, axis=None, kind="stable")[:5]
        lines = [f"{len(names)} classes, {_short(errors.sum())} errors"]
        for true, taken in zip(*np.unravel_index(worst, errors.shape), strict=True):
            if count := errors[true, taken]:
                lines.append(f"'{names[true]}' taken for '{names[taken]}': {_short(count)}")
        return printable_lines(lines)

    def _shares(self) -> Array:
        totals = self.counts.sum(1, keepdims=True)
        return np.asarray(self.counts / np.where(totals, totals, 1))

    def _repr_html_(self) -> Html:
        if len(self.classes) > _MOST_SHOWN:
            return tag("div", *(tag("div", line) for line in repr(self).splitlines()))
        rows = ([x, *map(_short, row)] for x, row in zip(self.classes, self.counts, strict=True))
        return table(["true \\ predicted", *self.classes], rows, self._shares())

    def _draw(self, axes: Axes) -> None:
        shares = self._shares()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(xlabel="predicted", ylabel="true")
        if len(self.classes) > _MOST_SHOWN:
            return
        places = range(len(self.classes))
        angle, anchor = (45, "right") if max(map(len, self.classes)) > 2 else (0, "center")
        axes.set_xticks(places, self.classes, rotation=angle, ha=anchor)
        axes.set_yticks(places, self.classes)
        for row, column in np.argwhere(self.counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            count = _short(self.counts[row, column])
            axes.text(column, row, count, ha="center", va="center", color=colour, size="small")


class Curve(NamedTuple):
    """A ROC or PR curve. Point i counts each score from `thresholds[i]` up as positive."""

    x: Array
    y: Array
    thresholds: Array
    area: float


@dataclass(frozen=True, repr=False, eq=False)
class Curves(_Drawn):
    """One-vs-rest curves, for each class that has both positive and negative examples."""

    curves: Mapping[int, Curve]
    x_label: str
    y_label: str
    classes: tuple[str, ...] = ()
    """The names of the classes, as far as they are known."""

    @property
    def area(self) -> float:
        """The mean over the curves, or NaN if there is none."""
        return float(np.mean([x.area for x in self.curves.values()])) if self.curves else math.nan

    def __float__(self) -> float:
        return self.area

    def __repr__(self) -> str:
        if not self.curves:
            return "no curve, since all labels are the same"
        mean = f", the mean over {len(self.curves)} classes" if len(self.curves) > 1 else ""
        return f"area {_short(self.area)}{mean}"

    def _legend(self, label: int) -> str:
        name = self.classes[label] if label < len(self.classes) else label
        return f"{name}: {self.curves[label].area:.3f}"

    def _repr_html_(self) -> Html:
        shown = itertools.islice(self.curves.items(), _MOST_SHOWN)
        repeats = 2 if self.y_label == "precision" else 1  # in steps, as the area is taken
        lines = {}
        for label, curve in shown:
            x, y = np.repeat(curve.x, repeats), np.repeat(curve.y, repeats)
            lines[self._legend(label)] = x[: len(x) - repeats + 1], y[repeats - 1 :]
        return tag("div", tag("div", f"{self.y_label}; {self!r}"), chart(lines, self.x_label))

    def _draw(self, axes: Axes) -> None:
        style = "steps-pre" if self.y_label == "precision" else "default"  # as the area is taken
        for label, curve in self.curves.items():
            axes.plot(curve.x, curve.y, drawstyle=style, label=self._legend(label))
        _unit_square(axes, self.x_label, self.y_label)
        if 0 < len(self.curves) <= _MOST_SHOWN:
            axes.legend(title="class: area", fontsize="small", ncols=1 + len(self.curves) // 7)


@dataclass(frozen=True, repr=False, eq=False)
class Reliability(_Drawn):
    """A reliability diagram: each used bin's mean probability, observed frequency and count."""

    probabilities: Array
    frequencies: Array
    counts: Array
    error: float

    def __float__(self) -> float:
        return self.error

    def __repr__(self) -> str:
        return f"error {_short(self.error)}"

    def _repr_html_(self) -> Html:
        measured = self.probabilities, self.frequencies
        lines = {f"came true, {self!r}": measured, "ideal": (np.arange(2), np.arange(2))}
        return chart(lines, "probability")

    def _draw(self, axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.plot(self.probabilities, self.frequencies, label=repr(self))
        areas = 8 + 120 * self.counts / self.counts.max()
        axes.scatter(self.probabilities, self.frequencies, areas, clip_on=False)
        _unit_square(axes, "probability", "how often it came true")
        axes.legend()


class Evaluation(dict[str, Any]):
    """What `evaluate` gives: each metric's result by name. `rows` is how many were read."""

    def __init__(self, results: Mapping[str, Any], rows: int) -> None:
        super().__init__(results)
        self.rows = rows

    def __missing__(self, name: str) -> NoReturn:
        raise UnknownNameError(f"There is no result '{name}', only {quoted(self)}.")

    def scalars(self) -> dict[str, float]:
        """The results that come to one number. That of a curve is its area."""
        numbers = {name: x for name, x in self.items() if isinstance(x, SupportsFloat)}
        return {name: float(x) for name, x in numbers.items() if not getattr(x, "ndim", 0)}

    def __repr__(self) -> str:
        rows = (
            ("" if number else name, line)
            for name, x in self.items()
            for number, line in enumerate(_short(x).split("\n"))
        )
        return "\n".join(table_lines(rows, "<<"))

    def _repr_html_(self) -> str:
        drawn = {name: x for name, x in self.items() if isinstance(x, _Drawn)}
        rows = [
            [name, " ".join(_short(x).split())] for name, x in self.items() if name not in drawn
        ]
        numbers = [titled(f"{self.rows:,} rows", table(["metric", "value"], rows))] * bool(rows)
        return side_by_side(numbers + [titled(name, x._repr_html_()) for name, x in drawn.items()])

    def plot(self) -> Figure:
        """A panel for each matrix and curve, and one with a bar for each other number."""
        drawn = {name: x for name, x in self.items() if isinstance(x, _Drawn)}
        bars = {name: x for name, x in self.scalars().items() if name not in drawn}
        if not drawn and not bars:
            raise GraphError("None of these results can be drawn.")
        figure, panels = _panels(len(drawn) + bool(bars))
        for axes, (name, result) in zip(panels, drawn.items(), strict=False):
            result.plot(axes).set_title(name)
        if bars:
            shown = panels[-1].barh(list(bars), list(bars.values()))
            panels[-1].bar_label(shown, list(map(_short, bars.values())), padding=3)
            panels[-1].margins(x=0.2)
            panels[-1].invert_yaxis()
        return figure


class Slices(dict[Any, Evaluation]):
    """What `evaluate(by=)` gives: an evaluation for each value of a column, and one `overall`."""

    def __init__(self, column: str, slices: Mapping[Any, Evaluation], overall: Evaluation) -> None:
        super().__init__(slices)
        self._column = column
        self.overall = overall

    def __missing__(self, value: Any) -> NoReturn:
        raise UnknownNameError(
            f"No row has {value!r} in the column '{self._column}', only "
            f"{quoted(map(str, self))}. The scores of all rows are in .overall."
        )

    def _table(self) -> list[list[str]]:
        names = list(self.overall.scalars())
        rows = [[self._column, "rows", *names]]
        titles = ("(missing)" if value is None else str(value) for value in self)
        for title, x in zip([*titles, "(overall)"], [*self.values(), self.overall], strict=True):
            scores = x.scalars()
            rows.append([title, f"{x.rows:,}", *(_short(scores.get(n, math.nan)) for n in names)])
        return rows

    def __repr__(self) -> str:
        rows = self._table()
        return "\n".join(table_lines(rows, "<".ljust(len(rows[0]), ">")))

    def _repr_html_(self) -> str:
        header, *rows = self._table()
        return table(header, rows)


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    with extra("plot", "Plotting"):
        from matplotlib import pyplot

    columns = min(count, 3)
    rows = -(-count // columns)
    figure = pyplot.figure(figsize=(4.4 * columns, 4 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _unit_square(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect=1)


def _short(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=4, threshold=_MOST_SHOWN)
    return f"{value:.4g}" if isinstance(value, float) else str(value)
