"""From the steps of a plan to the instructions and kernels of a program."""

# Importing a family registers its lowerings.
# ruff: noqa: F401
from headrace.backends.cpu.lowering import bodies
from headrace.backends.cpu.lowering.ops import (
    attention,
    conv_backward,
    convolutions,
    elementwise,
    fft,
    lists,
    matmul,
    movement,
    nbits,
    reductions,
    rowwise,
    scan_search,
    selection,
    sizes,
    sorting,
    state,
    trees,
)
