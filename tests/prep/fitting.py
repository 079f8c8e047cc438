"""Shortcuts for the tests of `hr.prep`."""

import itertools

from headrace import prep


def fitted(function, **columns):
    """The graph of a function that takes the columns in this order, with its result as 'y'."""

    def features(row):
        result = function(*(row[name] for name in columns))
        return dict(zip("yz", result, strict=False)) if type(result) is tuple else {"y": result}

    return prep.analyze(features, columns)


def result(function, given=None, **columns):
    """What the function gives for `given`, or else for the rows to which it was fitted."""
    graph = fitted(function, **columns)
    values = graph.run(columns if given is None else given, backend="numpy")
    return values["y"] if list(values) == ["y"] else tuple(values.values())


def rows(values, splits):
    return [values[a:b].tolist() for a, b in itertools.pairwise(splits)]


class Counting:
    """Batches that count the passes over them."""

    def __init__(self, *batches):
        self.batches, self.passes = batches, 0

    def __iter__(self):
        self.passes += 1
        return iter(self.batches)


class Total(prep.Analyzer):
    """A user's own analyzer."""

    def start(self):
        return 0.0

    def add(self, summary, x):
        return summary + x.sum()

    def merge(self, earlier, later):
        return earlier + later

    def finish(self, summary):
        return summary
