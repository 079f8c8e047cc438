"""From the steps of a plan to the instructions and kernels of a program."""

# Importing a family registers its lowerings.
from headrace.backends.native.lowering import (  # noqa: F401
    attention,
    bodies,
    convolutions,
    elementwise,
    lists,
    movement,
    products,
    quantised,
    reductions,
    scanning,
    selecting,
    sizes,
    tables,
    variables,
    window_gradients,
)
