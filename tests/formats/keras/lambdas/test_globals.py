"""Globals, which a file does not hold and `custom=` gives."""

import base64
import marshal

import numpy as np
import pytest

import headrace as hr
from formats.keras.lambdas.lambda_files import lambda_layer, load

X = np.float32([[1, 2, 3]])


def result(folder, source, **custom):
    code = base64.b64encode(marshal.dumps(eval(source).__code__)).decode()
    g = load(folder, [3], lambda_layer([code, None, None]), custom=custom)
    return g.run({"x": X}, "f", backend="numpy")


def test_the_error_asks_for_the_value_and_the_value_mends_it(tmp_path):
    source = "lambda x: K.exp(x[:, :latent_dim]) - mean"
    with pytest.raises(hr.UnsupportedError, match=r"custom=\{'latent_dim': value\}; or give"):
        result(tmp_path, source)
    with pytest.raises(hr.UnsupportedError, match=r"custom=\{'mean': value\}"):
        result(tmp_path, source, latent_dim=2)
    y = result(tmp_path, source, latent_dim=2, mean=np.array([0.5, 1]))
    np.testing.assert_allclose(y, np.exp(X[:, :2]) - [0.5, 1], rtol=1e-6)


def test_a_value_hides_a_usual_global_but_no_parameter_or_layer(tmp_path):
    assert result(tmp_path, "lambda x: x * K + f", K=2, x=5, f=1).tolist() == [[3, 5, 7]]


@pytest.mark.parametrize("source", ["lambda x: helper(x)", "lambda x: x * helper.rate"])
def test_no_value_is_asked_for_where_none_would_do(tmp_path, source):
    with pytest.raises(hr.UnsupportedError, match=r"`helper`; give it as custom=\{'f': function"):
        result(tmp_path, source)


def test_an_object_is_no_value(tmp_path):
    with pytest.raises(hr.GraphError, match="custom must be"):
        result(tmp_path, "lambda x: x", config=object())
