"""A cell that fails a fit is named, and so is our spelling of an option of Keras's."""

import numpy as np
import pandas as pd
import pytest

import headrace as hr
from headrace import prep

OPTIONS = {"optimizer": hr.optim.SGD(0.01), "batch_size": 4, "progress": False, "backend": "numpy"}


def regression():
    g = hr.Graph(seed=0)
    x, label = g.placeholder("x", "float32", [None, 2]), g.placeholder("label", "float32", [None])
    hr.loss.squared_error(label, hr.layers.dense(hr.layers.dropout(x, 1e-9), 1)[:, 0])
    return g, {"x": np.ones((40, 2)), "label": np.ones(40)}


@pytest.mark.parametrize(("column", "value"), [("x", np.nan), ("x", -np.inf), ("label", np.inf)])
def test_a_shuffled_fit_names_the_row_of_the_data(column, value):
    g, data = regression()
    data[column][37] = value
    with pytest.raises(hr.RunError, match=f"column '{column}' has {value} in row 37 of the data"):
        hr.fit(g, data, **OPTIONS)
    with pytest.raises(hr.RunError, match=r"batch 0 .* in row 37 of this batch"):
        hr.fit(g, iter([data]), **OPTIONS)


def test_a_cell_of_a_matrix_is_named_by_its_index_or_by_the_column_of_its_frame():
    g, data = regression()
    data["x"][37, 1] = np.nan
    with pytest.raises(hr.RunError, match=r"'x' has nan in row 37 of the data, at index \[1\]"):
        hr.fit(g, data, **OPTIONS)
    with pytest.raises(hr.RunError, match=r"'mass' has nan in row 37 of the data\."):
        hr.fit(g, (pd.DataFrame(data["x"], columns=["age", "mass"]), data["label"]), **OPTIONS)


def test_a_feature_is_traced_to_its_column_past_cells_that_are_filled(tmp_path):
    def features(row):
        numbers = [prep.fill_missing(row["a"], 0), hr.log(row["b"])]
        return {"x": hr.stack(numbers, axis=1).astype("float32")}

    (path := tmp_path / "a.csv").write_text("a,b\n1.5,1.5\n,1\n,0\n1,1\n")
    g = prep.analyze(features, path)
    loss = hr.mean(hr.layers.dense(g.outputs["x"], 1))
    with pytest.raises(hr.RunError, match="from the column 'b', is -inf in row 2 of the data"):
        hr.fit(g, path, loss=loss, **OPTIONS)


def test_finite_data_is_not_blamed():
    g, data = regression()
    with pytest.raises(hr.RunError, match="lower the learning rate"):
        hr.fit(g, data, **OPTIONS | {"optimizer": hr.optim.SGD(1e30)})


def test_the_options_of_keras_are_answered_with_ours():
    g, data = regression()
    with pytest.raises(hr.GraphError, match=r"no option validation_data=.* Give validation="):
        hr.fit(g, data, validation_data=data)
    with pytest.raises(hr.GraphError, match=r"the pair \(x, y\)"):
        hr.fit(g, data["x"], data["label"])
    for function in (hr.evaluate, hr.predict):
        with pytest.raises(hr.GraphError, match="progress="):
            function(g, data, verbose=0)
