"""The ops, in each form of quantisation, against LiteRT."""

import numpy as np
import onnxruntime
import pytest

import headrace as hr
from formats.hr.saved import resaved
from formats.tflite.recorded import RUNS, answers, cases, check_run, feeds_of, loaded, model_bytes
from formats.tflite.writing import I32, File, Subgraph, calls
from headrace.formats.tflite.container import read_model
from headrace.formats.tflite.support import READ

# LiteRT rescales these in fixed point, so a number close to a tie may round the other way.
FIXED_POINT = ("int16", "int8 movement", "int8 windows")


@pytest.mark.parametrize("name", cases())
def test_a_model_gives_litert_s_answers_run_after_run(name):
    g = loaded(name)
    for run in range(RUNS):
        check_run(name, g, run, levels=name.startswith(FIXED_POINT))


def test_a_saved_model_keeps_its_variables_natively():
    g = resaved(loaded("float variables"))
    for run in range(RUNS):
        check_run("float variables", g, run, "native")


def test_every_op_is_in_a_recorded_model_or_tested_here():
    here = {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "STABLEHLO_COMPOSITE"}
    recorded = {x.op for name in cases() for x in read_model(model_bytes(name)).operators()}
    assert {op for op in READ if op != "Flex*"} - recorded == here
    assert "FlexTensorListReserve" in recorded


@pytest.mark.parametrize(
    ("op", "mean", "std"), [("RANDOM_UNIFORM", 0.5, 12**-0.5), ("RANDOM_STANDARD_NORMAL", 0, 1)]
)
def test_random_numbers_have_their_distribution(op, mean, std):
    main = (file := File()).main
    main.op(op, [main.constant("shape", I32([4000]))], "y", (114, {0: np.int64(1)}))
    y = file.load().run({}, "y", backend="numpy")
    np.testing.assert_allclose([y.mean(), y.std()], [mean, std], atol=0.1)


def test_multinomial_draws_the_likely_class():
    main = (file := File()).main
    inputs = [
        main.constant("logits", np.float32([[0, 99, 0]])),
        main.constant("n", I32([3])[0, ...]),
    ]
    main.op("MULTINOMIAL", inputs, main.tensor("y", type="int64"))
    assert file.load().run({}, "y", backend="numpy").tolist() == [[1, 1, 1]]


def test_a_composite_is_its_subgraph():
    assert calls(2, 3).load().run({"x0": [1, 2]}, "y0_2", backend="numpy").tolist() == [-1, -2]


def test_mediapipe_s_places_count_within_the_window():
    g = loaded("float mediapipe")
    (x,) = (feeds := feeds_of("float mediapipe", g)).values()
    windows = x.reshape(1, 2, 2, 3, 2, 3).transpose(0, 1, 3, 5, 2, 4).reshape(1, 2, 3, 3, 4)
    np.testing.assert_allclose(g.run(feeds, "t2", backend="numpy"), windows.argmax(-1) + 0.1)


@pytest.mark.parametrize("name", ["float variables", "int8 svdf", "int8 lstm"])
def test_states_are_reset_to_their_first_values(name):
    g = loaded(name)
    assert not all(map(np.array_equal, answers(name, 0), answers(name, 1)))
    check_run(name, g)
    g = resaved(hr.edit.extract(g, None, g.outputs.values()))
    hr.layers.reset_states(g)
    check_run(name, g)


@pytest.mark.parametrize("form", ["dynamic", "float16", "int8", "uint8", "int16"])
def test_a_dequantised_model_is_near_the_float_one_and_has_gradients(form):
    hr.edit.dequantize(g := loaded(f"{form} images"))
    (x,), (y,), (wanted,) = g.inputs.values(), g.outputs.values(), answers("float images")
    got, slope = g.run(feeds_of("float images", g), [y, hr.grad(y, x)], backend="numpy")
    np.testing.assert_allclose(got, wanted, atol=0.03 * np.abs(wanted).max())
    assert slope.all()


@pytest.mark.parametrize("dequantised", [False, True])
def test_a_variable_of_integers_delays_its_input_by_a_run(dequantised):
    main, start = (file := File()).main, Subgraph(file)
    scaling, name = ([2], "int8", 0.5, 0), (111, {1: "past"})
    handles = [s.op("VAR_HANDLE", [], s.tensor("v", type="resource"), name) for s in (main, start)]
    start.op("ASSIGN_VARIABLE", [handles[1], start.constant("first", np.int8([2, 4]), 0.5)], None)
    main.op("CALL_ONCE", [], None, (103, {0: start.index}))
    main.op("READ_VARIABLE", handles[:1], main.tensor("y", *scaling))
    main.op("ASSIGN_VARIABLE", [handles[0], main.input("x", *scaling)], None)
    g, unit = file.load(), 0.5 if dequantised else 1
    if dequantised:
        hr.edit.dequantize(g)
    results = [g.run({"x": np.int8(x) * unit}, "y", backend="numpy") for x in ([6, 8], [0, 0])]
    np.testing.assert_array_equal(results, np.array([[2, 4], [6, 8]]) * unit)


def test_onnx_runtime_gives_the_same_integers(tmp_path):
    (g := loaded("int8 images")).save(path := tmp_path / "model.onnx")
    results = onnxruntime.InferenceSession(path).run(None, feeds_of("int8 images", g))
    np.testing.assert_equal(results, answers("int8 images"))
