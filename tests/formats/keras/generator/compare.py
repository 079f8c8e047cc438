"""Compares headrace with the answers that record.py wrote, and counts the verdicts by version.

    python compare.py FOLDER                        all models, in all their formats
    python compare.py FOLDER --only keras-2.2.4/7   those whose VERSION/SEED fits a pattern
    python compare.py FOLDER --again                those that did not agree the last time

It needs only headrace. It exits with 1 if a result is wrong or headrace crashes.
"""

import argparse
import json
import re
import sys
import traceback
import warnings
from collections import Counter, defaultdict, namedtuple
from pathlib import Path

import numpy as np

import headrace as hr

# Of an answer's largest value, or of 1 if that is more. Float32 rounds to 6e-8 of it.
TOLERANCE = 1e-4
AGREES, AS_SAVED, REFUSED, WRONG, CRASHED = VERDICTS = (
    "agrees",
    "agrees as saved",
    "refused",
    "wrong",
    "crashed",
)
Finding = namedtuple("Finding", "verdict file reason")


def keys_for(names, keys):
    """The graph's key for each name. They go by order where the file does not keep the names."""
    return dict(zip(names, names if set(names) == set(keys) else keys))


def results_of(path, case, batches, backend):
    """Yields headrace's results under the names of Keras's answers, in the order they arise."""
    graph = hr.load(path)

    inputs, outputs = (
        keys_for(case["inputs"], graph.inputs),
        keys_for(case["outputs"], graph.outputs),
    )

    def predict(when):
        feeds = {graph.inputs[key]: batches[0][name] for name, key in inputs.items()}
        values = graph.run(feeds, [graph.outputs[key] for key in outputs.values()], backend=backend)
        return [(f"{when}/{name}", value) for name, value in zip(outputs, values)]

    yield from predict("before")
    if path.name.startswith("model."):  # the other formats do not hold what compile was given
        keys = {**inputs, **outputs}
        steps = [{keys.get(name, name): x for name, x in batch.items()} for batch in batches[1:]]
        losses = [hr.fit_batch(graph, step, backend=backend)["loss"] for step in steps]
        yield "losses", np.array(losses, np.float32)
        yield from predict("after")


def difference(results, answers):
    """Words for the first result that is not Keras's answer, or None."""
    for name, result in results:
        answer = answers[name]
        if (result.dtype, result.shape) != (answer.dtype, answer.shape):
            return f"{name} is {result.dtype}{result.shape}, not {answer.dtype}{answer.shape}"
        error = np.abs(result - answer).max()
        if not error <= TOLERANCE * max(1, np.abs(answer).max()):
            values = f": {result}, not {answer}" if name == "losses" else ""
            return f"{name} off by {error:.2g}{values}"
    return None


def compare_file(path, case, arrays, backend):
    columns = {name[8:]: x for name, x in arrays.items() if name.startswith("batches/")}
    batches = [dict(zip(columns, values)) for values in zip(*columns.values())]
    results, failure = [], None
    try:
        for result in results_of(path, case, batches, backend):
            results.append(result)
    except (hr.UnsupportedError, hr.FormatError) as error:
        failure = Finding(REFUSED, path.name, str(error).replace(str(path), path.name))
    except Exception as error:  # also an hr.Error that blames the data or the graph
        place = traceback.extract_tb(error.__traceback__)[-1]
        reason = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"
        failure = Finding(CRASHED, path.name, reason)
    reason = difference(results, arrays)
    if reason is None:
        return failure or Finding(AGREES, path.name, "")
    others = map(path.with_name, (f"reloaded-{path.suffix[1:]}.npz", "without-history.npz"))
    if any(x.exists() and difference(results, read_arrays(x)) is None for x in others):
        return failure or Finding(AS_SAVED, path.name, reason)
    return Finding(WRONG, path.name, reason)


def read_arrays(path):
    with np.load(path) as file:
        return dict(file)


def compare_model(folder, backend="numpy"):
    """A finding for each of the model's files."""
    case, arrays = (
        json.loads((folder / "case.json").read_text()),
        read_arrays(folder / "arrays.npz"),
    )
    return [compare_file(folder / name, case, arrays, backend) for name in case["files"]]


def verdict_of(findings):
    """A model counts as the worst of its files."""
    return max((finding.verdict for finding in findings), key=VERDICTS.index)


def print_counts(findings):
    counts = defaultdict(Counter)
    for name, found in findings.items():
        counts[name.split("/")[0]].update([verdict_of(found), "models", *["files"] * len(found)])
    columns = ("models", "files", *VERDICTS)
    print(f"| version | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for version, count in sorted(counts.items()):
        print(f"| {version} | {' | '.join(str(count[column]) for column in columns)} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default=".*", metavar="PATTERN")
    parser.add_argument("--again", action="store_true", help="and those not yet compared")
    parser.add_argument("--backend", default="numpy")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # a warning excuses no wrong result
    findings = {}
    for case in sorted(args.folder.glob("*/*/case.json")):
        name, kept = case.parent.relative_to(args.folder).as_posix(), case.with_name("found.json")
        if not re.fullmatch(args.only, name):
            continue
        found = [Finding(*x) for x in json.loads(kept.read_text())] if kept.exists() else None
        if not (args.again and found and verdict_of(found) == AGREES):
            found = compare_model(case.parent, args.backend)
            kept.write_text(json.dumps(found))
        findings[name] = found
        for verdict, file, reason in found:
            if verdict != AGREES:
                print(f"{name}/{file} {verdict}: {' '.join(reason.split())}", flush=True)
    print_counts(findings)
    sys.exit(not findings or any(verdict_of(x) in (WRONG, CRASHED) for x in findings.values()))


if __name__ == "__main__":
    main()
