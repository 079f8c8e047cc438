"""SNGP beside a plain softmax head, on sentence embeddings of the standard library's docstrings.

python examples/uncertainty/embeddings.py
"""

import ast
import sysconfig
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import headrace as hr

ENCODER = "Xenova/all-MiniLM-L6-v2"
KNOWN = ["asyncio", "email", "importlib", "logging", "tkinter", "unittest"]
UNFAMILIAR = ["_pydecimal.py", "statistics.py", "turtle.py"]
EACH, TOKENS = 120, 32


def docstrings(name):
    """Some of those of a module or a package, in a random order."""
    root, found = Path(sysconfig.get_path("stdlib"), name), set()
    for file in root.glob("*.py") if root.is_dir() else [root]:
        nodes = ast.walk(ast.parse(file.read_bytes()))
        found |= {ast.get_docstring(x) for x in nodes if isinstance(x, ast.FunctionDef)}
    texts = sorted(text for text in found if text and len(text.split()) >= 8)
    return np.random.default_rng(0).permutation(texts)[:EACH].tolist()


def embedded(texts):
    """The mean of each text's first tokens, of width 384."""
    tokenizer, ids = (
        Tokenizer.from_pretrained(ENCODER).compile(),
        np.zeros((len(texts), TOKENS), int),
    )
    for row, tokens in zip(ids, tokenizer.encode_batch(texts), strict=True):
        row[: len(tokens.ids)] = tokens.ids[:TOKENS]
    g = hr.load(hf_hub_download(ENCODER, "onnx/model.onnx"))
    mask = g["attention_mask"].astype("float32")[:, :, None]
    sentence = hr.sum(g["last_hidden_state"] * mask, 1) / hr.sum(mask, 1)
    data = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    return hr.predict(g, data, sentence)


def plain(data):
    g = hr.Graph(seed=0)
    logits = hr.layers.dense(g.placeholder("x", "float32", [None, 384]), len(KNOWN))
    hr.loss.sparse_softmax_cross_entropy(g.placeholder("label", "int32", [None]), logits)
    hr.fit(g, data, optimizer=hr.optim.Adam(1e-2), epochs=30, seed=0, progress=False)
    probabilities = hr.nn.softmax(logits)
    return g, probabilities, 1 - hr.max(probabilities, -1)


def uncertain(data):
    g = hr.Graph(seed=0)
    head = hr.sngp.head(g.placeholder("x", "float32", [None, 384]), len(KNOWN))
    hr.sngp.solve(g, data)
    return g, head.probabilities, head.variance


def main():
    texts = [docstrings(name) for name in KNOWN + UNFAMILIAR]
    x = embedded([text for own in texts for text in own])
    label = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    new = label >= len(KNOWN)
    seen = ~new & (np.arange(len(x)) % 3 > 0)
    test = {"x": x[~seen], "label": label[~seen], "new": new[~seen], "known": ~new[~seen]}
    print(f"{seen.sum()} to train on, {test['known'].sum()} held out, {new.sum()} unfamiliar")
    print("head     accuracy  calibration error  AUROC")
    for name, trained in (("softmax", plain), ("SNGP", uncertain)):
        g, probabilities, doubt = trained({"x": x[seen], "label": label[seen]})
        metrics = [
            hr.metrics.Accuracy("label", probabilities, mask="known"),
            hr.metrics.Calibration("label", probabilities, mask="known"),
            hr.metrics.ROC("new", doubt),
        ]
        accuracy, error, auroc = hr.evaluate(g, test, metrics).scalars().values()
        print(f"{name:8} {accuracy:8.3f}  {error:17.3f}  {auroc:5.3f}")


if __name__ == "__main__":
    main()
