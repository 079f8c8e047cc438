"""Answers Keras's spelling of an option with ours."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from headrace.errors import GraphError

P = ParamSpec("P")
T = TypeVar("T")

_PAIR = "Give the data as one argument, such as the pair (x, y)"
_LENGTH = "A pass reads all its data, so give less, or stop it from a listener"
_ADVICE = {
    "x": _PAIR,
    "y": _PAIR,
    "sample_weight": "Give the data a column 'sample_weight', or give (x, y, weights)",
    "validation_data": "Give validation= to hr.fit",
    "validation_split": "Hold rows out with hr.data.split(data, 0.2), and give them as validation=",
    "validation_freq": "Give validate_every= to hr.fit",
    "validation_batch_size": "The validation takes the fit's batch_size=",
    "validation_steps": _LENGTH,
    "steps_per_epoch": _LENGTH,
    "steps": _LENGTH,
    "initial_epoch": "A fit goes on where the last stopped, for epochs= more",
    "callbacks": "Give listeners=, as from hr.listeners",
    "verbose": "Give progress=True or progress=False",
    "return_dict": "The result has each score under its name",
}


def knowing_keras(function: Callable[P, T]) -> Callable[P, T]:
    """For a function of a graph and data, whose options Keras has under other names."""
    parameters = inspect.signature(function).parameters
    most = sum(x.kind is not x.KEYWORD_ONLY for x in parameters.values())

    @functools.wraps(function)
    def checked(*args: P.args, **options: P.kwargs) -> T:
        name = f"hr.{function.__name__}"
        for option in (x for x in options if x in _ADVICE and x not in parameters):
            raise GraphError(f"{name} has no option {option}=, as Keras has. {_ADVICE[option]}.")
        if len(args) > most:
            raise GraphError(f"{name} takes its options by name. {_PAIR}.")
        return function(*args, **options)

    return checked
