"""Trains the demo's convnet, and writes it with a sample image and TensorFlow's answer for it.

    pip install tensorflow-cpu scikit-learn pillow
    python examples/digits/train.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, 1998; UCI Machine Learning Repository): 1,797 images of 8 x 8 pixels.
"""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from sklearn.datasets import load_digits
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

HERE = Path(__file__).parent
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TRAINING_ROWS = 1500


def trained_network(images, digits):
    layers = tf.keras.layers
    network = tf.keras.Sequential(
        [
            tf.keras.Input((8, 8, 1)),
            layers.Conv2D(16, 3, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dropout(0.3),
            layers.Dense(len(LABELS), activation="softmax"),
        ]
    )
    network.compile("adam", "sparse_categorical_crossentropy")
    network.fit(images, digits, batch_size=32, epochs=20, verbose=0)
    return network


def frozen(network):
    """The network as a function whose graph holds its weights as constants."""

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 1], tf.float32, "image")])
    def classify(image):
        return tf.identity(network(image, training=False), name="scores")

    return convert_variables_to_constants_v2(classify.get_concrete_function())


def main():
    tf.keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()

    data = load_digits()
    pixels = np.round(255 - data.images * 255 / 16).astype(np.uint8)  # dark ink on white paper
    images = pixels[..., None].astype(np.float32) / 255
    classify = frozen(trained_network(images[:TRAINING_ROWS], data.target[:TRAINING_ROWS]))

    (scores,) = classify(tf.constant(images[TRAINING_ROWS:]))
    right = scores.numpy().argmax(axis=1) == data.target[TRAINING_ROWS:]
    print(f"{right.sum()} of {right.size} held-out digits are right")

    graph = tf.compat.v1.graph_util.extract_sub_graph(classify.graph.as_graph_def(), ["scores"])
    (HERE / "digits.pb").write_bytes(graph.SerializeToString())
    (HERE / "labels.txt").write_text("\n".join(LABELS) + "\n")
    Image.fromarray(pixels[TRAINING_ROWS + 1]).save(HERE / "sample.png")
    answer = {"label": LABELS[data.target[TRAINING_ROWS + 1]], "scores": scores[1].numpy().tolist()}
    (HERE / "expected.json").write_text(json.dumps(answer, indent=2) + "\n")


if __name__ == "__main__":
    main()
