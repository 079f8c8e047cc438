"""Fuzzes the readers with atheris: each damaged model is loaded, summarised and run.

libFuzzer mutates recipes (see tests/fuzzing/trials.py), and builds on those that reach new code.
A worker logs each trial before it starts, so that a crash or a hang costs only that worker.
"""

import argparse
import hashlib
import os
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from reporting import print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))

MEMORY_BYTES = 2 << 30
HANG_SECONDS = 10  # of CPU time, with the readers instrumented
MOST_CHANGES = 4
RETIRED = 75  # the status of a worker that has used up half its room, as it grows under atheris
SOUND = ("refused", "loaded", "ran")
READERS = {
    **dict.fromkeys(["graphdef", "graphdef-text"], "formats.tensorflow"),
    **dict.fromkeys(["keras-h5", "keras-archive", "tfjs-layers"], "formats.(keras|tfjs)"),
    "saved-model": "formats.tensorflow.(saved|initialising|variables)",
    "tfjs-graph": "formats.tfjs",
    "archive": "formats.(archives|locating)",
    **dict.fromkeys(["tfrecord", "csv", "json-lines"], "data.tables"),
}


def work(format, log, options):
    import atheris

    folder, journal = log.with_suffix(".model"), log.open("a", buffering=1)
    with atheris.instrument_imports(include=["headrace"], exclude=_uninstrumented(format)):
        from fuzzing import trials

        trials.outcome(trials.write_model(format, bytes(trials.WORD), folder)[1])  # late imports
    if options.backend == "native":
        from stress import guard_pages

        guard_pages.install("after")
    done = {line.split()[0] for line in log.read_text().splitlines()}
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    most_bytes = (_mapped_bytes() + MEMORY_BYTES) // 2

    def mutated(recipe, _, seed):
        rng = random.Random(seed)
        if rng.random() < 0.5 or not 2 * trials.WORD <= len(recipe) <= MOST_CHANGES * trials.WORD:
            return rng.randbytes(2 * trials.WORD)
        return recipe[: rng.choice([-trials.WORD, None])] + rng.randbytes(trials.WORD)

    def trial(recipe):
        if len(done) >= options.files:
            os._exit(0)
        if _mapped_bytes() > most_bytes:
            os._exit(RETIRED)
        if len(recipe) < 2 * trials.WORD:
            return
        files, path = trials.write_model(format, recipe, folder)
        digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:16]
        if digest in done or files in trials.seeds_of(format):
            return
        done.add(digest)
        print(digest, recipe.hex(), end=" ", file=journal, flush=True)
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)  # its signal ends the process
        try:
            print(trials.outcome(path, options.backend), file=journal)
        except Exception as error:
            print(_fault(error), file=journal)
        signal.setitimer(signal.ITIMER_PROF, 0)

    flags = [f"-seed={options.seed + len(done)}", "-rss_limit_mb=0", f"-artifact_prefix={log}."]
    atheris.Setup(
        [sys.argv[0], str(log.with_suffix(".corpus")), *flags], trial, custom_mutator=mutated
    )
    atheris.Fuzz()


def _mapped_bytes():
    return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()


def _uninstrumented(format):
    """Every module but this format's reader, since instrumented code is slow."""
    source = Path(__file__).parents[1] / "src"
    names = (".".join(x.relative_to(source).with_suffix("").parts) for x in source.rglob("*.py"))
    return [x for x in names if not re.search(READERS.get(format, f"formats.{format}"), x)]


def _fault(error):
    own = [x for x in traceback.extract_tb(error.__traceback__) if "headrace" in x.filename]
    place = f"{Path(own[-1].filename).name}:{own[-1].lineno}" if own else "the caller"
    return f"{type(error).__name__} at {place} # {str(error)[:120]!a}"


def fuzz(format, folder):
    """The outcome of each recipe."""
    (log := folder / f"{format}.log").touch()
    (corpus := log.with_suffix(".corpus")).mkdir(exist_ok=True)
    lines = [line.split() for line in log.read_text().splitlines()]
    log.write_text("".join(f"{' '.join(line)}\n" for line in lines if line[-1] in SOUND))
    for _, recipe, *_ in (line for line in lines if line[-1] not in SOUND):
        (corpus / recipe).write_bytes(bytes.fromhex(recipe))  # an earlier fault is tried again
    command = [sys.executable, __file__, *sys.argv[1:], "--worker", str(log)]
    # Each thread of BLAS would reserve memory under the cap.
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    while (worker := subprocess.run(command, env=env, capture_output=True)).returncode:
        if worker.returncode == RETIRED:
            continue
        if log.read_text()[-1:] != " ":
            tails = (x[-3000:].decode(errors="replace") for x in (worker.stdout, worker.stderr))
            sys.exit("\n".join(["The fuzzer itself failed:", *tails]))
        with log.open("a") as journal:
            print("hang" if worker.returncode == -signal.SIGPROF else "crash", file=journal)
    return dict(line.split(maxsplit=2)[1:] for line in log.read_text().splitlines())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help="by default, all")
    parser.add_argument("--files", type=int, default=10_000, help="distinct ones for each format")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backend", default="numpy", help="native runs between guard pages")
    parser.add_argument("--folder", type=Path, help="for the logs; a run goes on from those there")
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options.worker.stem, options.worker, options)

    from fuzzing.trials import SEEDS, write_model

    folder = options.folder or Path(tempfile.mkdtemp(prefix="headrace-fuzz-"))
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for format in options.formats or SEEDS:
        outcomes = fuzz(format, folder)
        faults = {x.partition("#")[0]: recipe for recipe, x in outcomes.items() if x not in SOUND}
        for recipe in faults.values():
            _, path = write_model(format, bytes.fromhex(recipe), folder / f"{format}-{recipe}")
            print(f"{path}: {outcomes[recipe]}", flush=True)
        counts = Counter(x if x in SOUND else "faults" for x in outcomes.values())
        rows.append([format, f"{len(outcomes):,}", *(f"{counts[x]:,}" for x in (*SOUND, "faults"))])
    print_table("Damaged models", ["format", "files", *SOUND, "faults"], rows)
    return any(row[-1] != "0" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
