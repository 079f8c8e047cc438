"""Trains all weights of published transformers from their ONNX files, beside PyTorch.

Each engine gets a new process for each round, and headrace an empty code cache, so that the first
step includes compiling.
"""

import os
import statistics
import tempfile
import time

import numpy as np

import compare
import pytorch_exports
import shipped_models
from reporting import print_table
from shipped import peak_mib

LEARNING_RATE = 1e-6
LATER_STEPS = 5


def dinov2():
    images = np.random.default_rng(0).normal(size=(4, 3, 224, 224)).astype(np.float32)
    return pytorch_exports.exported(pytorch_exports.dinov2, "torchscript"), {"images": images}


# The original's name, and what gives its ONNX file and a batch.
MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", lambda: shipped_models.minilm(16, 64)),
    "dinov2": ("facebook/dinov2-small", dinov2),
}


def headrace(original, path, batch, threads):
    """Each engine imports itself, and gives a function that loads the model and gives its step."""
    import headrace as hr

    def start():
        graph, adam = hr.load(path), hr.optim.Adam(LEARNING_RATE)
        hr.edit.unfreeze(graph)
        loss = hr.mean(hr.square(next(iter(graph.outputs.values())) - 1))
        return lambda: hr.fit_batch(graph, batch, loss=loss, optimizer=adam, threads=threads)[
            "loss"
        ]

    return start


def torch(original, path, batch, threads):
    import torch
    from transformers import AutoModel

    torch.set_num_threads(threads)
    inputs = [torch.from_numpy(x) for x in batch.values()]

    def start():
        model = AutoModel.from_pretrained(original).eval()  # the ONNX file has no dropout either
        adam = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)

        def step():
            loss = (model(*inputs).last_hidden_state - 1).square().mean()
            loss.backward()
            adam.step()
            adam.zero_grad()
            return loss.item()

        return step

    return start


ENGINES = {engine.__name__: engine for engine in (headrace, torch)}


def prepared(name):
    original, make = MODELS[name]
    return original, *make()


def trained(engine, model, threads):
    """The seconds from loading to the first step's end, those of a later step, MiB, and losses."""
    with tempfile.TemporaryDirectory() as os.environ["HEADRACE_CACHE"]:
        start, times = ENGINES[engine](*model, threads), [time.perf_counter()]
        step, losses = start(), []
        for _ in range(1 + LATER_STEPS):
            losses.append(float(step()))
            times.append(time.perf_counter())
    first, *later = np.diff(times)
    return (first, statistics.median(later), peak_mib()), losses


def in_new_process(function, *arguments):
    with compare.new_process() as process:
        return process.submit(function, *arguments).result()


def main():
    args, rows = compare.parsed_options(__doc__, MODELS, ENGINES, rounds=3), []
    for name in args.models:
        model, rounds, curves = in_new_process(prepared, name), {x: [] for x in args.engines}, []
        for engine in args.engines * args.rounds:
            figures, losses = in_new_process(trained, engine, model, args.threads)
            rounds[engine].append(figures)
            curves.append(losses)
            np.testing.assert_allclose(losses, curves[0], rtol=1e-3, err_msg=f"{engine} on {name}")
        for engine, figures in rounds.items():
            first, later, peak = np.median(figures, axis=0)
            rows.append([name, engine, f"{later * 1e3:,.0f}", f"{first:.1f}", f"{peak:,.0f}"])
    header = ["model", "engine", "ms a step", "seconds to the end of the first", "MiB at the peak"]
    print_table(f"Fine-tuning with {args.threads} threads", header, rows)


if __name__ == "__main__":
    main()
