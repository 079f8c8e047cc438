"""Seeded random programs of loops, branches, scans and lists, against plain Python.

A program is written once, against a dialect: `Plain` runs it at once, and `Built` adds it to a
graph. Its values are integer vectors of any length, so results are compared exactly.
"""

import random

import numpy as np
import pytest

import headrace as hr


class Plain:
    xp = np

    @staticmethod
    def switch(index, branches):
        return branches[index]()

    @staticmethod
    def cond(predicate, then, otherwise):
        return then() if predicate else otherwise()

    @staticmethod
    def while_loop(test, body, state):
        while test(*state):
            state = body(*state)
        return state

    @staticmethod
    def scan(step, state, xs):
        ys = []
        for x in xs:
            state, y = step(state, x)
            ys.append(y)
        return state, np.array(ys, np.int64)

    @staticmethod
    def listed(first):
        return [first]

    @staticmethod
    def append(items, x):
        return [*items, x]

    @staticmethod
    def read(items, index):
        return items[index]

    @staticmethod
    def write(items, index, x):
        return [*items[:index], x, *items[index + 1 :]]

    concat = staticmethod(np.concat)


class Built:
    xp = hr
    switch, cond, while_loop, scan = map(staticmethod, [hr.switch, hr.cond, hr.while_loop, hr.scan])
    append, read, write, concat = map(
        staticmethod, [hr.lists.append, hr.lists.read, hr.lists.write, hr.lists.concat]
    )

    @staticmethod
    def listed(first):
        return hr.lists.append(first.graph.tensor_list("int64"), first)


def vector(d, seed, depth, seen):
    """A vector computed from those in `seen`. The seed alone decides the program."""
    rng = random.Random(seed)
    a, b = rng.choice(seen[-2:]), rng.choice(seen)
    number = d.xp.sum(b) + rng.randrange(5)
    seeds = [rng.random() for _ in range(3)]

    def part(index, *more):
        return vector(d, seeds[index], depth - 1, [*seen, *more])

    def leaf():
        return rng.choice(
            [
                lambda: (a * 3 + number) % 11,
                lambda: d.xp.concat([a, b + 1])[:6],
                lambda: d.xp.concat([a[::-1], number[None]]),
                lambda: a[number % 2 :],
                lambda: a,
            ]
        )()

    def sequence():
        return part(1, part(0))

    def branch():
        return d.cond(number % 2 > 0, lambda: part(0), lambda: part(1))

    def many_way_branch():
        return d.switch(number % 3, [lambda: part(0), lambda: part(1), lambda: b])

    def loop():
        def body(i, x, y):
            return i - 1, part(0, y, x + i), x

        _, x, y = d.while_loop(lambda i, *_: i > 0, body, (number % 4, a, b))
        return d.xp.concat([x, y])

    def scan():
        def step(state, x):
            following = part(0, state + x)
            return following, d.xp.sum(following) % 7

        return d.xp.concat(d.scan(step, b, a[:3]))

    def loop_over_a_list():
        def body(i, items):
            newest = part(0, d.read(items, i))
            return i + 1, d.write(d.append(items, newest), i // 2, d.read(items, 0) + i)

        start = d.listed(a)
        _, items = d.while_loop(lambda i, _: i < number % 4, body, (number * 0, start))
        return d.xp.concat([d.concat(items)[-8:], d.read(start, 0)])

    forms = [sequence, branch, many_way_branch, loop, scan, loop_over_a_list]
    return rng.choice(forms)() if depth else leaf()


@pytest.mark.parametrize("seed", range(40))
def test_random_nests(backend, seed):
    g, rng = hr.Graph(), np.random.default_rng(seed)
    inputs = [g.placeholder("fixed", "int64", [3]), g.placeholder("open", "int64", [None])]
    f = g.function(inputs, vector(Built, seed, 3, inputs), backend=backend)
    for length in (2, 0, 5, 1):
        feeds = [rng.integers(0, 9, 3), rng.integers(0, 9, length)]
        assert f(*feeds).tolist() == vector(Plain, seed, 3, feeds).tolist()
