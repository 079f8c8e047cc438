"""A layer that headrace lacks is blamed alone, and the error's advice works."""

import io

import numpy as np
import pytest
from click.testing import CliRunner

import headrace as hr
from headrace.cli.main import main
from keras_files import layer, sequential, write_h5, write_tfjs

RNG = np.random.default_rng(0)


def drawn(**shapes):
    return {name: RNG.uniform(0.2, 1, shape).astype(np.float32) for name, shape in shapes.items()}


def norm(width, **config):
    weights = drawn(gamma=width, beta=width, moving_mean=width, moving_variance=width)
    return layer("BatchNormalization", "norm", **config), weights


def dense(width):
    return layer("Dense", "dense", units=2), drawn(kernel=(width, 2), bias=2)


def plain(kind, **config):
    return layer(kind, kind.lower(), **config), {}


CONV = layer("Conv2D", "conv", filters=2, kernel_size=[2, 2]), drawn(kernel=(2, 2, 2, 2), bias=2)
GRU = layer("GRU", "gru", units=2), drawn(kernel=(2, 6), recurrent_kernel=(2, 6), bias=6)
LAYER_NORM = layer("LayerNormalization", "each", axis=-1), drawn(gamma=2, beta=2)
GROUP_NORM = layer("GroupNormalization", "groups", groups=2), drawn(gamma=2, beta=2)
CHAINS = {
    "convolutions": ([4, 4, 2], [norm(2), plain("ReLU"), CONV, plain("Flatten"), dense(18)]),
    "pooling": ([4, 4, 2], [GROUP_NORM, plain("GlobalAveragePooling2D"), dense(2)]),
    "no rank": (
        [3, 2],
        [norm(2), LAYER_NORM, plain("Dropout", rate=0.5), plain("Flatten"), dense(6)],
    ),
    "channels first": ([2, 3, 3], [norm(2, axis=[1]), plain("Softmax")]),
    "reshape": ([6], [plain("Reshape", target_shape=[-1, 2]), GRU]),
    "recurrent": ([3, 2], [plain("Masking"), GRU, dense(2)]),
    "slopes": ([3, 2], [(layer("PReLU", "slopes", shared_axes=[1]), drawn(alpha=(1, 2)))]),
    "permute": ([2, 3], [plain("Permute", dims=[2, 1]), dense(2)]),
}


def written(folder, shape, steps, writer="h5"):
    config = sequential(shape, layer("Mine", "mine"), *(record for record, _ in steps))
    weights = {record["config"]["name"]: own for record, own in steps}
    if writer == "tfjs":
        return write_tfjs(folder, config, weights)
    return write_h5(folder / "model.h5", config, weights)


@pytest.mark.parametrize("writer", ["h5", "tfjs"])
@pytest.mark.parametrize("chain", CHAINS)
def test_it_is_blamed_alone_and_each_remedy_works(tmp_path, chain, writer):
    shape, steps = CHAINS[chain]
    path, x = written(tmp_path, shape, steps, writer), RNG.normal(size=[2, *shape]).astype("f")
    whole = hr.load(path, custom={"Mine": lambda x: x * 2})
    (expected,) = whole.run({"x": x}, backend="numpy").values()

    g = hr.load(path)
    assert g.summary().to_dict()["unsupported"] == {"Mine": 1}
    assert g.variables.keys() == whole.variables.keys()
    with pytest.raises(hr.UnsupportedError, match=r"cannot run: Mine at 'mine[^;]*;[^;]*$"):
        g.run({"x": x})
    g.save(file := io.BytesIO())
    (fed,) = hr.load(io.BytesIO(file.getvalue())).run({"mine": x * 2}, backend="numpy").values()
    np.testing.assert_allclose(fed, expected, 1e-5, 1e-6)

    g = hr.load(path, custom={"Mine": hr.numpy_function(lambda x: x * 2)})
    np.testing.assert_allclose(*g.run({"x": x}, backend="numpy").values(), expected, 1e-5, 1e-6)


def test_a_norm_without_a_rank_trains_as_one_with_it(tmp_path):
    path, x = written(tmp_path, [2, 2, 2], [norm(2)]), RNG.normal(size=(2, 2, 2, 2)).astype("f")
    variances = []
    for g, fed in [(hr.load(path, custom={"Mine": lambda x: x}), "x"), (hr.load(path), "mine")]:
        loss = hr.mean(g["norm"] ** 2)
        hr.fit_batch(g, {g[fed]: x}, loss=loss, optimizer=hr.optim.SGD(0.1), backend="numpy")
        variances.append(g["norm/moving_variance"].value)
    np.testing.assert_allclose(*variances, 1e-6)


def test_a_layer_that_needs_the_lost_shape_names_the_cause(tmp_path):
    g = hr.load(written(tmp_path, [3], [(layer("RMSNormalization", "rms"), drawn(scale=3))]))
    assert g.summary().to_dict()["unsupported"] == {"Mine": 1}
    with pytest.raises(hr.UnsupportedError, match=r"cannot run: Mine at 'mine[^;]*;[^;]*$"):
        g.run({"x": np.ones((1, 3))})
    with pytest.raises(hr.UnsupportedError, match="unknown behind Mine; give that layer"):
        g.run({"mine": np.ones((1, 3))})


def test_many_of_one_class_make_one_short_error(tmp_path):
    steps = [(layer("Mine", f"mine_{i}"), {}) for i in range(40)]
    with pytest.raises(hr.UnsupportedError, match="and 39 more") as caught:
        hr.load(written(tmp_path, [3], steps)).run({"x": np.ones((1, 3))})
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize("chain", ["convolutions", "no rank"])
@pytest.mark.parametrize("command", ["finetune", "convert"])
def test_the_commands_name_it(tmp_path, command, chain):
    shape, steps = CHAINS[chain]
    np.savez(tmp_path / "d.npz", x=np.ones([10, *shape], "f"), label=np.arange(10) % 2)
    rest = {
        "finetune": [tmp_path / "d.npz", "--no-balance", "-o", tmp_path / "o.hr"],
        "convert": [tmp_path / "o.onnx"],
    }
    arguments = [command, written(tmp_path, shape, steps), *rest[command]]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code and "Mine is not a built-in layer" in " ".join(result.output.split())


def test_a_subclassed_model_points_to_its_export(tmp_path):
    path = write_h5(tmp_path / "m.h5", {"class_name": "Net", "config": {}}, {})
    with pytest.raises(hr.FormatError, match=r"subclassed model, Net.*model\.export"):
        hr.load(path)


def test_finetune_passes_a_random_layer_and_warns_of_equal_examples(tmp_path):
    pooling, head = layer("GlobalAveragePooling2D", "pool"), dense(3)
    config = sequential([4, 4, 3], layer("RandomContrast", "c", factor=0.1), pooling, head[0])
    path = write_h5(tmp_path / "m.h5", config, {"dense": head[1]})
    x = np.ones([20, 4, 4, 3], "f")
    np.savez(tmp_path / "d.npz", x=x, label=(np.arange(20) % 4 == 0).astype(int))
    arguments = ["finetune", path, tmp_path / "d.npz", "--no-balance", "-o", tmp_path / "o.hr"]
    with pytest.warns(UserWarning, match="All examples are the same"):
        assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    shares = hr.load(tmp_path / "o.hr").run({"x": x[:1]}, "probabilities", backend="numpy")
    np.testing.assert_allclose(shares, [[0.75, 0.25]], atol=0.1)
