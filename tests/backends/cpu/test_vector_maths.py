"""The vector functions on float32, against SciPy and NumPy in float64."""

import numpy as np
import pytest
import scipy.special

import headrace as hr
from comparing import computed

FUNCTIONS = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": scipy.special.expit,
    "erf": scipy.special.erf,
}
MOST_UNITS_IN_THE_LAST_PLACE = 4


@pytest.mark.parametrize("isa", ["avx512", "avx2", "sse2"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_errors_stay_within_a_few_units_over_all_floats(name, isa, monkeypatch):
    monkeypatch.setenv("HEADRACE_ISA", isa)
    spread = np.arange(0, 2**32, 9973, dtype=np.uint64).astype(np.uint32).view(np.float32)
    special = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 88.72, 88.73, -103.9], "f")
    x = np.concatenate([spread, np.linspace(-12, 12, 200_001, dtype="f"), special])
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(np.float64))
        rounded = exact.astype("f")
    actual = computed("native", getattr(hr, name), x)

    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    allowed = MOST_UNITS_IN_THE_LAST_PLACE * np.spacing(np.abs(rounded[finite]))
    if name == "sigmoid":  # it gives 0 below the normal numbers
        allowed = np.maximum(allowed, np.finfo("f").tiny)
    assert np.max(np.abs(actual[finite] - exact[finite]) / allowed) <= 1
