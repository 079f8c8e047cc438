"""From the steps of a plan to the instructions and kernels of a program."""

# Importing a family registers its lowerings.
from headrace.backends.cpu.lowering import (
    attention,  # noqa: F401
    bodies,  # noqa: F401
    convolutions,  # noqa: F401
    elementwise,  # noqa: F401
    lists,  # noqa: F401
    movement,  # noqa: F401
    products,  # noqa: F401
    quantised,  # noqa: F401
    reductions,  # noqa: F401
    scanning,  # noqa: F401
    selecting,  # noqa: F401
    sizes,  # noqa: F401
    tables,  # noqa: F401
    variables,  # noqa: F401
    window_gradients,  # noqa: F401
)
