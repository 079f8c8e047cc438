"""Stands in for a fit, and looks at what a save has left on disk."""

import numpy as np

import headrace as hr


def tune(g, share=0.3):
    """Moves every weight and moving statistic, and gives their new values by name."""
    hr.edit.unfreeze(g)
    rng = np.random.default_rng(0)
    floats = {name: x for name, x in g.variables.items() if x.dtype.kind == "f"}
    for x in floats.values():
        moved = x.value * (1 + share * rng.uniform(-1, 1, x.shape)) + rng.uniform(0.01, 0.02)
        g.set_value(x, moved.astype(x.dtype))
    assert floats
    return {name: x.value for name, x in floats.items()}


def assert_holds(path, values, **options):
    g = hr.load(path, **options)
    for name, value in values.items():
        np.testing.assert_array_equal(g[name].value, value, err_msg=name, strict=True)


def files_in(folder):
    """Their contents by their paths, hidden ones too. A folder has None."""
    paths = sorted(folder.rglob("*"))
    return {
        x.relative_to(folder).as_posix(): x.read_bytes() if x.is_file() else None for x in paths
    }
