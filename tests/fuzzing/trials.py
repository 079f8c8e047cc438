"""One damaged model, from its recipe to its outcome.

A recipe is a few words of four bytes. The first picks a seed, and each other seeds one change.
"""

import functools
import math
import random
import shutil
import warnings

import numpy as np

import headrace as hr
from fuzzing.damage import damaged
from fuzzing.seeds import SEEDS
from headrace.data.source import Form

WORD = 4
_MOST_ELEMENTS = 100_000  # of a feed


@functools.cache
def seeds_of(format):
    return list(SEEDS[format]())


def write_model(format, recipe, folder):
    """Puts the files in the folder, in place of what it held. Gives them, and the path to load."""
    first, *changes = (recipe[i : i + WORD] for i in range(0, len(recipe), WORD))
    files = seeds_of(format)[int.from_bytes(first) % len(seeds_of(format))]
    path = folder / next(iter(files))
    for change in changes:
        files = damaged(files, random.Random(change))
    shutil.rmtree(folder, ignore_errors=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return files, path


def outcome(path, backend="numpy"):
    """How far the model gets. Any exception that comes out of here is a fault."""
    reached = "refused"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # such as that functions must be supplied
        try:
            if path.suffix in (".tfrecord", ".csv", ".jsonl"):
                table = hr.data.table(path)
                list(table.batches(dict.fromkeys(table.columns, Form()), 2))
                return "ran"
            graph = hr.load(path)
            reached = "loaded"
            str(graph.summary()).encode()
            if (feeds := _feeds(graph)) is not None:
                graph.run(feeds, backend=backend, timeout=0.2, threads=1)
                return "ran"
        except hr.Error as error:
            str(error).encode()
    return reached


def _feeds(graph):
    feeds = {}
    for x in graph.inputs.values():
        shape = [3 if size is None else size for size in ((2, 3) if x.shape is None else x.shape)]
        if min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) > _MOST_ELEMENTS:
            return None
        feeds[x] = np.full(shape, b"1" if x.dtype == object else 1, x.dtype)
    return feeds
