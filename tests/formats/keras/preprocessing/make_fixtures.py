"""Records how Keras 3 and tf_keras answer for their preprocessing and rarer layers.

    python make_fixtures.py [FOLDER]     writes models.tar.xz, classes.json and layers.json

The first list has the classes in the models, and the second all layers of both libraries. A FOLDER
keeps the models unpacked.

It needs TensorFlow, Keras 3 and tf_keras. Each model has many layers side by side, one output each.
"""

import functools
import inspect
import itertools
import json
import re
import sys
import tarfile
import tempfile
import warnings
import zipfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

HERE = Path(__file__).parent
MODES = ("int", "one_hot", "multi_hot", "count", "tf_idf")
TEXTS = ["The cat, the HAT!", "", "Émile's  café\tis [open]", "a b a b a b a b cat", "dog"]
CORPUS = ["the cat the hat", "a b a cat", "Émile's café is open", "The dog!", "the a"]
WORDS = [["a", "b", "zz"], ["", "é", "a"], ["q", "c", "c"], ["[UNK]", "long one", "w"]]
NUMBERS = [[12, 36, 7], [0, -5, 12], [1138, 42, 42], [-1, 9, 1001]]
RNG = np.random.default_rng(0)


class Side:
    """Layers side by side. One that a version lacks, or cannot call, is left out."""

    def __init__(self, library):
        self.library, self.feeds, self.inputs, self.outputs = library, {}, [], {}

    def input(self, values, dtype):
        name, array = (
            f"x{len(self.inputs)}",
            np.array(values, object if dtype == "string" else dtype),
        )
        self.feeds[name] = array
        self.inputs.append(self.library.Input(array.shape[1:], dtype=dtype, name=name))
        return self.inputs[-1]

    def add(self, kind, x, *args, adapt=None, then=None, **options):
        label = f"{kind}{args} {options} of {getattr(x, 'shape', 'several')}" + " adapted" * bool(
            adapt
        )
        found = classes(self.library).get(kind)
        if found is None or options.keys() - {"dtype", "data_format", "name", *parameters(found)}:
            return
        try:
            layer = found(*args, **options)
            if adapt:
                layer.adapt(tf.constant(adapt))
            self.outputs[label] = then(layer, x) if then else layer(x)
        except (ValueError, TypeError) as error:
            print("left out:", self.library.__name__, label, str(error)[:80].replace("\n", " "))


def parameters(kind):
    return inspect.signature(kind.__init__).parameters


@functools.cache
def classes(library):
    """The layers of a library, by the names that its files give them."""
    package = library.__name__ + ".src.applications."
    modules = [library.layers, getattr(library.layers, "experimental", library.layers)]
    found = [x for module in modules for x in vars(module).values()]
    for name in [name for name in sys.modules if name.startswith(package)]:
        found += [
            x for x in vars(sys.modules[name]).values() if getattr(x, "__module__", "") == name
        ]
    found.append(library.utils.FeatureSpace)
    return {
        x.__name__: x for x in found if inspect.isclass(x) and issubclass(x, library.layers.Layer)
    }


def lookups(side, adapted=False):
    for kind, dtype, values, tokens, mask in [
        ("StringLookup", "string", WORDS, ["a", "b", "c", "é"], ""),
        ("IntegerLookup", "int64", NUMBERS, [12, 36, 1138, 42], 0),
    ]:
        rows, column = side.input(values, dtype), side.input([row[:1] for row in values], dtype)
        given = {"adapt": [*tokens, *tokens[1:], tokens[2]]} if adapted else {"vocabulary": tokens}
        for mode in MODES:
            own = given | {"output_mode": mode}
            if mode == "tf_idf" and not adapted:
                own["idf_weights"] = [0.25, 0.75, 0.6, 0.4]
            x = column if mode == "one_hot" else rows
            side.add(kind, x, **own, num_oov_indices=3, mask_token=mask)
            if not adapted:
                side.add(kind, x, **own)
                side.add(kind, x, **own, max_tokens=9, pad_to_max_tokens=True)
        side.add(
            kind,
            side.input([[1, 0, 5], [2, 3, 4], [9, -1, 6], [0, 0, 7]], "int64"),
            **given,
            invert=True,
            mask_token=mask,
            num_oov_indices=2,
        )
        if not adapted:
            side.add(kind, rows, **given, output_mode="one_hot")
            side.add(kind, rows, vocabulary=["[UNK]" if mask == "" else -1, *tokens])
            side.add(kind, side.input([[x] for x in tokens], dtype), **given, num_oov_indices=0)
            side.add(kind, rows, **given, num_oov_indices=4, oov_method="farmhash")
            salted = {"salt": 7} | ({} if mask == "" else {"oov_method": "farmhash"})
            side.add(kind, rows, **given, num_oov_indices=4, **salted)


def adapted_lookups(side):
    lookups(side, adapted=True)


def texts(side):
    flat, column = side.input(TEXTS, "string"), side.input([[x] for x in TEXTS], "string")
    tokens = ["the", "cat", "a", "b", "a b", "the cat", "The", "é", "HAT", "hat!", "dog", "a b a"]

    def add(x, **options):
        side.add("TextVectorization", x, vocabulary=tokens, **options)

    standardizations = (None, "lower", "strip_punctuation", "lower_and_strip_punctuation")
    for standardize, split in itertools.product(
        standardizations, ("whitespace", "character", None)
    ):
        add(column, standardize=standardize, split=split)
    for ngrams, length in itertools.product((None, 2, (3, 1)), (None, 3, 30)):
        add(flat, ngrams=ngrams, output_sequence_length=length)
    for mode in ("multi_hot", "count"):
        add(column, output_mode=mode, ngrams=2)
        add(flat, output_mode=mode, max_tokens=20, pad_to_max_tokens=True)
    add(column, output_mode="tf_idf", idf_weights=np.linspace(0.5, 2, len(tokens)).tolist())
    pieces = side.input([*WORDS, ["a", "b", "a"]], "string")
    for options in [{"output_sequence_length": 2}, {"output_sequence_length": 5}, {"ngrams": 2}]:
        add(pieces, split=None, **options)
    add(pieces, split=None, output_mode="count")


def adapted_texts(side):
    x, layers = side.input([[x] for x in TEXTS], "string"), side.library.layers

    def classified(layer, x):
        return layers.LSTM(2)(layers.Embedding(20, 3, mask_zero=True)(layer(x)))

    side.add("TextVectorization", x, adapt=CORPUS, output_sequence_length=6, then=classified)
    side.add("TextVectorization", x, adapt=CORPUS, split="character")
    side.add("TextVectorization", x, adapt=CORPUS, output_mode="multi_hot", max_tokens=5)
    side.add("TextVectorization", x, adapt=CORPUS, output_mode="tf_idf", ngrams=2)


def ragged_texts(side):
    x = side.input([[x] for x in TEXTS], "string")
    layers, options = side.library.layers, {"vocabulary": ["the", "cat", "a"], "ragged": True}
    side.add("TextVectorization", x, **options)
    if side.library is tf_keras:  # Keras 3's recurrent layers take no ragged rows
        for last in (layers.LSTM(2), layers.Bidirectional(layers.GRU(2))):
            side.add(
                "TextVectorization",
                x,
                **options,
                name=f"before_{last.name}",
                then=lambda layer, x, last=last: last(layers.Embedding(5, 3)(layer(x))),
            )


def encodings(side):
    words, numbers = side.input(WORDS, "string"), side.input(NUMBERS, "int64")
    word, number = (
        side.input([x[:1] for x in WORDS], "string"),
        side.input([[3], [0], [1], [3]], "int32"),
    )
    ids = side.input([[0, 1, 1], [3, 3, 3], [2, 0, 1], [0, 0, 2]], "int32")
    floats = side.input([[-1.5, 0.0, 0.1], [1.0, 3.4, 0.5], [0.3, 0.3, 9], [2, 1, -0.0]], "float32")
    one = side.input([[0.1], [2.0], [-3.0], [1.0]], "float32")
    for mode in MODES[:4]:
        single = mode == "one_hot"
        side.add("Hashing", word if single else words, 5, output_mode=mode, mask_value="")
        side.add("Hashing", number if single else numbers, 7, output_mode=mode, salt=[133, 137])
        side.add("Discretization", one if single else floats, [0.0, 0.1, 1.0], output_mode=mode)
    side.add("Hashing", words, 1000, salt=5, dtype="int32")
    side.add("Hashing", numbers, 1000, mask_value=0)
    side.add("Discretization", numbers, [0.0, 12.0, 41.5])
    for mode in MODES[:2]:
        side.add("HashedCrossing", [word, number], 11, output_mode=mode)
    side.add("HashedCrossing", [number, number, word], 100_000)
    for mode, x in itertools.product(MODES[1:4], (ids, number)):
        side.add("CategoryEncoding", x, 4, output_mode=mode)
    side.add("CategoryEncoding", side.input([[1.0], [2.0], [0.0], [3.0]], "float32"), 4)
    side.add(
        "CategoryEncoding",
        ids,
        5,
        output_mode="count",
        then=lambda layer, x: layer(x, count_weights=floats),
    )


def adapted_bins(side):
    x = side.input(RNG.normal(size=(20, 5)), "float32")
    for bins, count in [(4, 500), (7, 30), (10, 6)]:
        side.add("Discretization", x, num_bins=bins, adapt=RNG.normal(size=count).tolist())


def images(side):
    x = side.input(RNG.uniform(20, 200, (4, 9, 11, 3)), "float32")
    unit = side.input(RNG.uniform(0.1, 0.8, (4, 8, 8, 1)), "float32")
    for kind, found in classes(side.library).items():
        needed = [n for n, x in parameters(found).items() if x.default is x.empty][1:]
        if kind == "Equalization":  # Keras takes it for a cycle as a model's own layer
            side.add("Pipeline", x, [found()])
        elif "image_preprocessing" in found.__module__ and set(needed) <= {"factor", "kwargs"}:
            side.add(kind, x, *[4 if "Poster" in kind else 0.3] * ("factor" in needed))
    side.add("MaxNumBoundingBoxes", x, 3)
    side.add("AutoContrast", unit, value_range=(0, 1))
    clahe = "ContrastLimitedAdaptiveHistogramEqualization"
    side.add(clahe, unit, value_range=(0, 1), clip_limit=20.0, tile_grid_size=(2, 2))
    side.add(clahe, x, tile_grid_size=(2, 3))
    side.add(clahe, x, tile_grid_size=(1, 2), data_format="channels_first")


def others(side):
    layers = side.library.layers
    signal = side.input(RNG.normal(size=(2, 100)), "float32")
    steps = side.input(RNG.normal(size=(2, 40, 2)), "float32")
    volume = side.input(RNG.normal(size=(2, 7, 5, 6, 2)), "float32")
    image = side.input(RNG.normal(size=(2, 7, 10, 3)), "float32")
    ids = side.input([[1, 4, 0], [2, 0, 0]], "int32")
    mel = {"fft_length": 32, "sequence_stride": 8, "num_mel_bins": 5}
    side.add("MelSpectrogram", signal, **mel, top_db=12.0, ref_power=2.0)
    side.add("MelSpectrogram", signal, **mel, sequence_length=21, window="hamming", mag_exp=1.0)
    side.add("MelSpectrogram", signal, **mel, window=None, power_to_db=False, max_freq=5000)
    for mode in ("log", "magnitude", "psd", "real", "imag", "angle", "stft"):
        side.add("STFTSpectrogram", steps, mode, 12, 5, expand_dims=mode in ("psd", "real"))
    for expand in (False, True):
        side.add(
            "STFTSpectrogram",
            side.input(RNG.normal(size=(2, 2, 30)), "float32"),
            "stft",
            8,
            padding="same",
            data_format="channels_first",
            expand_dims=expand,
        )
    for kind in ("AdaptiveAveragePooling", "AdaptiveMaxPooling"):
        for x, size in [(steps, 7), (steps, 8), (image, (3, 4)), (image, 1), (volume, (4, 2, 3))]:
            side.add(f"{kind}{len(x.shape) - 2}D", x, size)
        side.add(f"{kind}2D", image, (4, 2), data_format="channels_first")
    for options in [{}, {"tie_weights": False, "logit_soft_cap": 0.01, "mask_zero": True}]:
        side.add(
            "ReversibleEmbedding",
            ids,
            5,
            3,
            **options,
            then=lambda layer, x: layer(layer(x), reverse=True),
        )
    side.add(
        "ReversibleEmbedding",
        ids,
        5,
        3,
        mask_zero=True,
        then=lambda layer, x: layers.GlobalAveragePooling1D()(layer(x)),
    )
    side.add("TernaryDense", steps, 3, activation="tanh", bias_initializer="ones")
    side.add("TernaryDense", signal, 3, threshold=0.1, use_bias=False)
    side.add("RandomFourierFeatures", signal, 4, scale=3.0)
    side.add("LayerScale", image, 0.3, 3)
    side.add("StochasticDepth", image, 0.3)
    side.add("CustomScaleLayer", [image, layers.ReLU()(image)], 0.17)


def pipelines(side):
    layers, x = side.library.layers, side.input(RNG.uniform(0, 255, (2, 4, 4, 3)), "float32")
    inner = [layers.Rescaling(0.01), layers.RandomFlip(), layers.Dense(2), layers.Dense(3)]
    side.add("Pipeline", x, inner)
    if "Pipeline" in classes(side.library):
        lookup = layers.StringLookup()
        lookup.adapt(["a", "b", "b"])
        side.add("Pipeline", side.input(WORDS[:2], "string"), [lookup, layers.Embedding(3, 2)])


def feature_space(side, output_mode="concat"):
    space = side.library.utils.FeatureSpace
    columns = {
        "age": ([[31.0], [5.0], [77.0], [40.0]], "float32", "float_normalized"),
        "size": ([[0.5], [1.5], [-2.0], [9.0]], "float32", space.float_discretized(3)),
        "plain": ([[0.5], [1.5], [-2.0], [9.0]], "float32", "float"),
        "half": ([[1.0], [2.0], [3.0], [4.0]], "float32", space.float_rescaled(0.5, 1.0)),
        "city": ([["a"], ["b"], ["b"], ["zz"]], "string", "string_categorical"),
        "area": ([["x"], ["x"], ["y"], ["w"]], "string", "string_categorical"),
        "code": ([[3], [4], [3], [8]], "int32", "integer_categorical"),
        "job": ([["u"], ["v"], ["w"], ["u"]], "string", space.string_hashed(5)),
        "zip": ([[100], [200], [7], [9]], "int32", "integer_hashed"),
    }
    layer = space(
        {k: x[2] for k, x in columns.items()},
        crosses=[("city", "code"), ("size", "job")],
        crossing_dim=6,
        hashing_dim=4,
        output_mode=output_mode,
    )
    data = {k: tf.constant(values[:3], dtype) for k, (values, dtype, _) in columns.items()}
    layer.adapt(tf.data.Dataset.from_tensor_slices(data).batch(3))
    side.feeds = {
        k: np.array(x, object if t == "string" else t) for k, (x, t, _) in columns.items()
    }
    side.outputs["FeatureSpace"], side.saved = layer(tensors(side.feeds)), layer


def encoded_features(side):
    """A model that is built on the parts of a FeatureSpace."""
    feature_space(side)
    side.saved = side.library.Model(side.saved.get_inputs(), side.saved.get_encoded_features())


def feature_dict(side):
    feature_space(side, "dict")
    side.outputs = side.outputs["FeatureSpace"]


def feature_columns(side):
    if side.library is keras:
        return
    make = tf.feature_column
    features = {
        "words": side.input(WORDS, "string"),
        "word": side.input([x[:1] for x in WORDS], "string"),
        "ids": side.input([[0, 1], [3, -1], [9, 2], [-1, -1]], "int64"),
        "pair": side.input([[0.5, 2.0], [-1, 0], [1, 7], [0.1, 0.2]], "float32"),
    }
    bins = make.bucketized_column(make.numeric_column("pair", (2,)), [0.0, 1.0])
    listed = make.categorical_column_with_vocabulary_list("words", ["a", "c", "é"])
    categories = [
        bins,
        listed,
        make.categorical_column_with_vocabulary_list("ids", [3, 0], num_oov_buckets=3),
        make.categorical_column_with_vocabulary_list("word", ["a", "q"], default_value=1),
        make.categorical_column_with_hash_bucket("words", 5),
        make.categorical_column_with_identity("ids", 4, default_value=2),
        make.crossed_column(["word", bins, listed], 13),
        make.crossed_column([make.crossed_column(["word", "ids"], 3), "words"], 7, hash_key=5),
    ]
    for number, column in enumerate(categories):
        options = {"combiner": ("mean", "sum", "sqrtn")[number % 3], "max_norm": number % 2 or None}
        columns = [make.indicator_column(column), make.embedding_column(column, 2, **options)]
        side.outputs[str(column.name) + str(number)] = side.library.layers.DenseFeatures(columns)(
            features
        )
    tables = [make.embedding_column(x, 2, trainable=x is not bins) for x in categories[:3]]
    mixed = [*tables, make.numeric_column("pair", (2,)), bins]
    side.outputs["mixed"] = side.library.layers.DenseFeatures(mixed)(features)


def tensors(feeds):
    return {name: tf.constant(x) for name, x in feeds.items()}


def plain(x):
    if isinstance(x, tf.RaggedTensor):
        x = x.to_tensor()
    x = np.asarray(x)
    values = np.char.decode(x.astype("S"), "utf-8") if x.dtype == object else x
    return {"dtype": x.dtype.name, "values": values.tolist()}


def record(folder, library, build):
    library.utils.set_random_seed(0)
    build(side := Side(library))
    if not side.outputs:
        return
    answers, model = list(side.outputs.values()), getattr(side, "saved", None)
    if model is None:
        model = library.Model(side.inputs, answers)
        answers = tf.nest.flatten(model(list(tensors(side.feeds).values()), training=False))
    stem = f"{library.__name__}-{build.__name__}"
    case = {
        "feeds": {k: {"dtype": x.dtype.name, "values": x.tolist()} for k, x in side.feeds.items()},
        "answers": dict(zip(side.outputs, map(plain, answers), strict=True)),
    }
    (folder / f"{stem}.json").write_text(json.dumps(case))
    for suffix in (".keras", ".h5")[: 1 if hasattr(side, "saved") else 2]:
        try:
            model.save(str(folder / (stem + suffix)))
        except (NotImplementedError, TypeError, ValueError) as error:
            (folder / (stem + suffix)).unlink(missing_ok=True)
            print("not saved:", stem + suffix, str(error)[:80])


def main(folder):
    builders = [lookups, adapted_lookups, texts, adapted_texts, ragged_texts, encodings]
    builders += [adapted_bins, images, others, pipelines]
    builders += [feature_space, feature_dict, encoded_features, feature_columns]
    for build, library in itertools.product(builders, (keras, tf_keras)):
        record(folder, library, build)
    with tarfile.open(HERE / "models.tar.xz", "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name)
    configs = "".join(
        zipfile.ZipFile(path).read("config.json").decode() for path in folder.glob("*.keras")
    )
    occurring = sorted(set(re.findall(r'"class_name": "(?:\w+>)?(\w+)"', configs)))
    (HERE / "classes.json").write_text(json.dumps(occurring, indent=0) + "\n")
    listed = {f"{x.__name__} {x.__version__}": sorted(classes(x)) for x in (keras, tf_keras)}
    (HERE / "layers.json").write_text(json.dumps(listed, indent=0) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary))
