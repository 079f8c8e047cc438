"""Fine-tunes a published ONNX encoder as a text classifier, and exports the result to ONNX.

python examples/text_classifier/finetune.py [MODEL.onnx]
"""

import csv
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import headrace as hr

ENCODER = "Xenova/all-MiniLM-L6-v2"
TOPICS = ["account", "billing", "delivery"]


def examples():
    """The encoder's three inputs and the label, for each sentence."""
    with Path(__file__).with_name("sentences.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    tokenizer = Tokenizer.from_pretrained(ENCODER)
    tokenizer.padding = Padding()  # to the longest sentence
    encoded = tokenizer.compile().encode_batch([row["sentence"] for row in rows])
    return {
        "input_ids": np.array([tokens.ids for tokens in encoded]),
        "attention_mask": np.array([tokens.attention_mask for tokens in encoded]),
        "token_type_ids": np.array([tokens.type_ids for tokens in encoded]),
        "label": np.array([TOPICS.index(row["topic"]) for row in rows]),
    }


def classifier():
    """The encoder with all its weights trainable, and a head on the mean of the tokens."""
    g = hr.load(hf_hub_download(ENCODER, "onnx/model.onnx"))
    hr.edit.unfreeze(g)
    mask = g["attention_mask"].astype("float32")[:, :, None]
    sentence = hr.sum(g["last_hidden_state"] * mask, 1) / hr.sum(mask, 1)
    weights = g.variable("head/weights", np.zeros((sentence.shape[1], len(TOPICS)), "float32"))
    logits = sentence @ weights + g.variable("head/bias", np.zeros(len(TOPICS), "float32"))
    g.outputs = [hr.nn.softmax(logits, name="probabilities")]
    label = g.placeholder("label", "int64", [None])
    return g, hr.loss.sparse_softmax_cross_entropy(label, logits)


def main(path):
    data = examples()
    held_out = np.arange(len(data["label"])) % 4 == 3
    training = {name: column[~held_out] for name, column in data.items()}
    g, loss = classifier()
    options = {"loss": loss, "batch_size": 12, "seed": 0}
    # The head learns alone at first, so that it does not pull the encoder about while it is poor.
    hr.fit(g, training, optimizer=hr.optim.Adam(1e-2), variables="head", epochs=2, **options)
    hr.fit(g, training, optimizer=hr.optim.Adam(3e-5), epochs=3, **options)
    g.save(path)

    feeds = {name: data[name][held_out] for name in g.inputs}
    probabilities = hr.load(path).run(feeds, "probabilities")
    right = np.sum(probabilities.argmax(1) == data["label"][held_out])
    print(f"{path} labels {right} of {held_out.sum()} held-out sentences correctly.")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "classifier.onnx")
