import numpy as np

import headrace as hr


def test_minus_one_beside_a_zero_comes_from_the_other_sizes(backend):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 4])
    y = hr.reshape(x, [hr.shape(x)[0], 2, -1])
    assert g.run({x: np.zeros((0, 4))}, y, backend=backend).shape == (0, 2, 2)
    assert hr.reshape(g.constant(np.zeros((0, 4))), [0, 2, -1]).shape == (0, 2, 2)


def test_a_known_condition_follows_only_the_size_that_it_chooses():
    g = hr.Graph()
    sizes = hr.where(g.constant([True, False]), [2, 3], g.placeholder("n", "int32", [2]))
    assert hr.full(sizes, 0.0).shape == (2, None)
