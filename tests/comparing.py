"""Holds what a graph computes against values that were worked out without it."""

import numpy as np

import headrace as hr

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "complex64": 1e-5}

# What a placeholder declares of its feed's shape.
DECLARATIONS = {
    "sizes": lambda shape: list(shape),
    "rank": lambda shape: [None] * len(shape),
    "nothing": lambda shape: None,
}


def floats(*shape, dtype="float32"):
    """The same standard normal values for the same shape."""
    return np.asarray(np.random.default_rng([1, *shape]).standard_normal(shape)).astype(dtype)


def integers(*shape, dtype="int32"):
    return np.asarray(np.random.default_rng([2, *shape]).integers(-9, 10, shape)).astype(dtype)


def assert_same(actual, expected):
    """The same dtype, shape and values; floats within the rounding of a few operations."""
    expected = np.asarray(expected)
    assert isinstance(actual, np.ndarray)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fcV":
        tolerance = TOLERANCES.get(expected.dtype.name, 1e-12)
        wide = np.promote_types(expected.dtype, np.float64)
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), tolerance, tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_builds(backend, build, expected, *feeds, needs_rank=False):
    """`build(*tensors)` gives `expected`, whether the inputs declare sizes, a rank or nothing.

    What is inferred of the results' shapes must be true, and complete where the sizes are declared.
    """
    wanted = expected if isinstance(expected, list | tuple) else [expected]
    for declared, shape_for in DECLARATIONS.items():
        if declared == "nothing" and needs_rank:
            continue
        g = hr.Graph()
        inputs = [g.placeholder(f"x{i}", x.dtype, shape_for(x.shape)) for i, x in enumerate(feeds)]
        built = build(*inputs)
        tensors = list(built) if isinstance(built, tuple) else [built]
        results = g.run(dict(zip(inputs, feeds, strict=True)), tensors, backend=backend)
        shapes = g.infer({tensor: x.shape for tensor, x in zip(inputs, feeds, strict=True)})
        for tensor, result, want in zip(tensors, results, wanted, strict=True):
            assert_same(result, want)
            assert tensor.dtype == result.dtype
            assert shapes[tensor] == result.shape
            assert_allows(tensor.shape, result.shape)
            assert declared != "sizes" or tensor.shape == result.shape


def assert_allows(inferred, true_shape):
    if inferred is not None:
        assert all(a in (None, b) for a, b in zip(inferred, true_shape, strict=True))


def computed(backend, build, *feeds):
    """The value of `build(*tensors)`, for inputs of unknown sizes."""
    g = hr.Graph()
    inputs = [g.placeholder(f"x{i}", x.dtype, [None] * x.ndim) for i, x in enumerate(feeds)]
    return g.run(dict(zip(inputs, feeds, strict=True)), build(*inputs), backend=backend)
