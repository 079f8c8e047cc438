"""scikit-learn's scores for the tasks of train.py, on the same columns and held-out rows.

python examples/tables/beside_sklearn.py taxi chicago_taxi.csv
"""

import sys

import numpy as np
import pandas as pd
from sklearn import compose, ensemble, impute, linear_model, metrics, neural_network, pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import headrace as hr
from train import BIRD_SIZES, TRIP_CODES, TRIP_PLACES, TRIP_SIZES

MODELS = [
    linear_model.LogisticRegression(max_iter=1000),
    neural_network.MLPClassifier([32], max_iter=1000, random_state=0),
    ensemble.HistGradientBoostingClassifier(random_state=0),
]


def main(task, path):
    table = pd.read_csv(path)
    if task == "penguins":
        numbers, codes, labels = BIRD_SIZES, ["island", "sex"], table["species"]
    else:
        numbers, codes = TRIP_SIZES + TRIP_PLACES, TRIP_CODES
        labels = table["tips"] > table["fare"] * 0.2
        table[TRIP_SIZES] = np.log1p(table[TRIP_SIZES])
    # A split follows from the rows' numbers alone.
    parts = hr.data.split({"row": table.index}, 0.2, seed=0)
    training, held_out = (part.whole("row") for part in parts)
    encoder = OneHotEncoder(
        min_frequency=5, handle_unknown="infrequent_if_exist", sparse_output=False
    )
    scaler = pipeline.make_pipeline(StandardScaler(), impute.SimpleImputer())
    features = compose.make_column_transformer((scaler, numbers), (encoder, codes))
    for model in MODELS:
        fitted = pipeline.make_pipeline(features, model).fit(table.loc[training], labels[training])
        rows, truth = table.loc[held_out], labels[held_out]
        scores = fitted.predict_proba(rows)
        area = metrics.roc_auc_score(
            truth, scores if task == "penguins" else scores[:, 1], multi_class="ovr"
        )
        print(f"{type(model).__name__}: accuracy {fitted.score(rows, truth):.4f}, area {area:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
