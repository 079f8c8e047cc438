"""Threads, forks, new shapes, a shared cache and random graphs, with every answer checked."""

import argparse
import gc
import mmap
import sys
import tempfile
from pathlib import Path

from reporting import print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from stress import guard_pages, scenarios

RANDOM_GRAPHS = """
import sys
from stress import guard_pages
guard_pages.install(sys.argv[1])
from compiler.test_random_graphs import test_both_back_ends_agree_or_both_refuse
from ops.control.test_random_nests import test_random_nests
from ops.test_random_graphs import test_random_graphs
for seed in range(*map(int, sys.argv[2:])):
    print(seed, end="\\r", file=sys.stderr)
    test_both_back_ends_agree_or_both_refuse(seed)
    test_random_graphs("native", seed)
    test_random_nests("native", seed)
"""


def resident():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return f"{pages * mmap.PAGESIZE / 2**20:.1f}"


def threads(count=100_000):
    g = scenarios.model()
    scenarios.in_threads(g, count // 10)
    early = resident()
    scenarios.in_threads(g, count - count // 10)
    return f"{count:,} runs in eight threads", early, resident()


def shapes(count=5_000):
    """The largest come first, so that what grows afterwards is a leak."""
    g, numbers = scenarios.model(), range(count)[::-1]
    scenarios.with_new_shapes(g, numbers[: count // 10])
    early = resident()
    scenarios.with_new_shapes(g, numbers[count // 10 :])
    return f"{count:,} different shapes", early, resident()


def forks(count=50):
    scenarios.in_forked_children(count // 10, 200)
    early = resident()
    scenarios.in_forked_children(count - count // 10, 200)
    return f"{count:,} children, forked among running threads", early, resident()


def cache(count=10):
    for _ in range(count):
        with tempfile.TemporaryDirectory() as folder:
            scenarios.fill_one_cache(folder)
    return f"{count:,} empty caches, each filled by two processes at once", "-", "-"


def graphs(count=100):
    for turn, side in enumerate(guard_pages.SIDES):
        seeds = 1000 + turn, 1000 + count, 2  # beyond those of the tests
        scenarios.output_of(scenarios.python(RANDOM_GRAPHS, side, *seeds))
    return f"{3 * count:,} random graphs, between guard pages", "-", "-"


def main():
    uses = {use.__name__: use for use in (threads, shapes, forks, cache, graphs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uses", nargs="*", metavar="USE[=COUNT]", help=", ".join(uses))
    chosen = (text.split("=") for text in parser.parse_args().uses or uses)
    rows = [uses[name](*map(int, count)) for name, *count in chosen]
    print_table("All answers were right", ["use", "MiB after a tenth", "MiB at the end"], rows)


if __name__ == "__main__":
    main()
