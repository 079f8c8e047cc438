"""From a raw CSV file to one saved file that scores raw rows.

python examples/tables/train.py penguins penguins.csv penguins.hr
python examples/tables/train.py taxi chicago_taxi.csv taxi.hr
"""

import sys

import headrace as hr
from headrace import prep

BIRD_SIZES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
TRIP_SIZES = ["fare", "trip_miles", "trip_seconds"]
TRIP_PLACES = ["pickup_latitude", "pickup_longitude", "dropoff_latitude", "dropoff_longitude"]
TRIP_CODES = [
    "company",
    "dropoff_community_area",
    "payment_type",
    "pickup_community_area",
    "trip_start_day",
    "trip_start_hour",
]


def standardised(x):
    """A missing value becomes the mean."""
    return prep.fill_missing(prep.scale_to_z_score(x, output_dtype="float32"), 0)


def ids(row, columns):
    """Rare, unseen and missing values share the id after the vocabulary's last."""
    return {
        name: prep.compute_and_apply_vocabulary(
            row[name], frequency_threshold=5, num_oov_buckets=1, vocab_filename=name
        )
        for name in columns
    }


def penguins(row):
    """Which species is it?"""
    return {
        "numbers": hr.stack([standardised(row[name]) for name in BIRD_SIZES], axis=1),
        **ids(row, ["island", "sex"]),
        "label": prep.compute_and_apply_vocabulary(row["species"]),
    }


def taxi(row):
    """Is the tip more than a fifth of the fare?"""
    sizes = [hr.log1p(row[name].astype("float64")) for name in TRIP_SIZES]
    numbers = [*sizes, *(row[name] for name in TRIP_PLACES)]
    generous = hr.where(row["tips"] > row["fare"] * 0.2, "generous", "modest")
    return {
        "numbers": hr.stack([standardised(x) for x in numbers], axis=1),
        **ids(row, TRIP_CODES),
        "label": prep.compute_and_apply_vocabulary(generous, vocab_filename="tip"),
    }


# Each task's function, the vocabulary of its classes, and its epochs.
TASKS = {"penguins": (penguins, "species", 30), "taxi": (taxi, "tip", 4)}


def trained(training, function, classes, epochs, *, progress):
    """The fitted graph grows into the model, so one graph holds both."""
    g = prep.analyze(function, training, progress=progress)
    features, vocabularies = dict(g.outputs), prep.vocabularies(g)
    numbers, label = features.pop("numbers"), features.pop("label")
    embedded = [hr.layers.embedding(x, vocabularies[n].size + 1, 4) for n, x in features.items()]
    hidden = hr.layers.dense(hr.concat([numbers, *embedded], axis=1), 32, activation="relu")
    logits = hr.layers.dense(hidden, vocabularies[classes].size)
    g.outputs = {
        "class": prep.invert(label, hr.argmax(logits, axis=1)),
        "probabilities": hr.nn.softmax(logits),
    }
    loss = hr.loss.sparse_softmax_cross_entropy(label, logits)
    hr.fit(
        g,
        training,
        loss=loss,
        optimizer=hr.optim.Adam(3e-3),
        epochs=epochs,
        seed=0,
        progress=progress,
    )
    return g, label


def main(task, path, saved, progress=True):
    training, held_out = hr.data.split(path, 0.2, seed=0)
    g, label = trained(training, *TASKS[task], progress=progress)
    metrics = [hr.metrics.Accuracy(label, "probabilities"), hr.metrics.ROC(label, "probabilities")]
    print(scores := hr.evaluate(g, held_out, metrics))
    g.save(saved, optimizer_state=False)
    return g, scores


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    main(*sys.argv[1:])
