"""Puts published models through ONNX Runtime's optimisers, and holds headrace's results to its."""

import argparse
import sys

import numpy as np

import pytorch_exports
from pytorch_exports import FOLDER, largest_error, report


def minilm():
    """Each model comes with its scenario, and its kind, heads and width for the optimiser."""
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), embed, ("bert", 12, 384)


def distilgpt2():
    path = pytorch_exports.exported(pytorch_exports.distilgpt2, "torchscript")
    return path, pytorch_exports.generate, ("gpt2", 12, 768)


def embed(run):
    """Batches of two sizes, padded on the right."""
    random = np.random.default_rng(0)
    for lengths in [[9], [37, 5, 20]]:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        ids = random.integers(1000, 30_000, mask.shape) * mask
        yield run({"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2})


def extended(source, target, _):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def transformers(source, target, description):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), *description).save_model_to_file(str(target))


def main():
    models = {make.__name__: make for make in (minilm, distilgpt2)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(models), default=list(models))
    FOLDER.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in parser.parse_args().models:
        source, scenario, description = models[name]()
        for optimise in (extended, transformers):
            optimise(source, target := FOLDER / f"{name}-{optimise.__name__}.onnx", description)
            results[name, optimise.__name__] = largest_error(target, scenario)
    return report(results, "optimiser")


if __name__ == "__main__":
    sys.exit(main())
