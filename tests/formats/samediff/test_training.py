"""A file's training set-up, against the formulas of Deeplearning4j in plain NumPy."""

import math

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import resaved
from formats.samediff.writing import File

START = np.array([1.0, -2.0, 0.5])
ROWS = np.random.default_rng(0).normal(size=(1, 3))
ADAM = {"learningRate": 0.1, "beta1": 0.8, "beta2": 0.9, "epsilon": 0.01}


def of(kind, **fields):
    return {"@class": f"org.nd4j.linalg.{kind}", **fields}


def fixed(value):
    return of("FixedSchedule", value=value)


def bowl(updater, **config):
    """Its loss has the elements (w - x) ** 2 / 2, whose sum has the gradient w - x."""
    file, wide = File(), {"dtype": "float64"}
    given = file.variable("w", START), file.placeholder("x", [-1, 3], **wide)
    file.op("squaredsubtract", "squares", *given, **wide)
    file.losses = [file.op("mul_scalar", "loss", "squares", scalar=0.5, **wide)]
    file.training = {"updater": updater, "dataSetFeatureMapping": ["x"], **config}
    return file


def fitted(g, epochs=3, steps=1, backend="numpy", **options):
    data = {"features": ROWS.repeat(steps, 0)}
    hr.fit(g, data, epochs=epochs, batch_size=1, progress=False, backend=backend, **options)
    return g["w"].value


def averaged(old, new, decay):
    return decay * old + (1 - decay) * new


def nesterovs(g, s, t):
    old, s["V"] = s["V"], 0.8 * s["V"] - 0.1 * g
    return 0.8 * old - 1.8 * s["V"]


def moments(g, s, t):
    s["M"], s["V"] = averaged(s["M"], g, 0.8), averaged(s["V"], g * g, 0.9)
    return 0.1 * math.sqrt(1 - 0.9**t) / (1 - 0.8**t)


def adam(g, s, t):
    return moments(g, s, t) * s["M"] / (np.sqrt(s["V"]) + 0.01)


def amsgrad(g, s, t):
    rate = moments(g, s, t)
    s["V_HAT"] = np.maximum(s["V_HAT"], s["V"])
    return rate * s["M"] / (np.sqrt(s["V_HAT"]) + 0.01)


def nadam(g, s, t):
    moments(g, s, t)
    return 0.1 * averaged(s["M"], g, 0.8) / (1 - 0.8**t) / (np.sqrt(s["V"]) + 0.01)


def adamax(g, s, t):
    s["M"], s["V"] = averaged(s["M"], g, 0.8), np.maximum(0.9 * s["V"], abs(g))
    return 0.1 / (1 - 0.8**t) * s["M"] / s["V"]


def adabelief(g, s, t):
    s["M"] = averaged(s["M"], g, 0.8)
    s["S"] = averaged(s["S"], (g - s["M"]) ** 2, 0.9) + 0.01
    return 0.1 * math.sqrt(1 - 0.9**t) / (1 - 0.8**t) * s["M"] / (np.sqrt(s["S"]) + 0.01)


def rmsprop(g, s, t):
    s["G"] = averaged(s["G"], g * g, 0.9)
    return 0.1 * g / (np.sqrt(s["G"]) + 0.01)


def adagrad(g, s, t):
    s["grad"] = s["grad"] + g * g
    return 0.1 * g / (np.sqrt(s["grad"]) + 0.01)


def adadelta(g, s, t):
    s["msg"] = averaged(s["msg"], g * g, 0.9)
    step = g * np.sqrt(s["msdx"] + 0.01) / np.sqrt(s["msg"] + 0.01)
    s["msdx"] = averaged(s["msdx"], step * step, 0.9)
    return step


# The fields, the formula, and the state at the start.
UPDATERS = {
    "Sgd": ({"learningRate": 0.1}, lambda g, s, t: 0.1 * g, {}),
    "Nesterovs": ({"learningRate": 0.1, "momentum": 0.8}, nesterovs, {"V": 0}),
    "Adam": (ADAM, adam, {"M": 0, "V": 0}),
    "AMSGrad": (ADAM, amsgrad, {"M": 0, "V": 0, "V_HAT": 0}),
    "Nadam": (ADAM, nadam, {"M": 0, "V": 0}),
    "AdaMax": (ADAM, adamax, {"M": 0, "V": 0}),
    "AdaBelief": (ADAM, adabelief, {"M": 0, "S": 0}),
    "RmsProp": ({"learningRate": 0.1, "rmsDecay": 0.9, "epsilon": 0.01}, rmsprop, {"G": 0.01}),
    "AdaGrad": ({"learningRate": 0.1, "epsilon": 0.01}, adagrad, {"grad": 1e-6}),
    "AdaDelta": ({"rho": 0.9, "epsilon": 0.01}, adadelta, {"msg": 0, "msdx": 0}),
}


@pytest.mark.parametrize(("done", "stored"), [(0, False), (7, False), (7, True)])
@pytest.mark.parametrize("kind", UPDATERS)
def test_an_updater_goes_on_from_its_state(load, tmp_path, kind, done, stored):
    fields, formula, state = UPDATERS[kind]
    file, rng = bowl(of(kind, **fields), iterationCount=done), np.random.default_rng(1)
    if stored:
        file.state["w"] = state = {key: rng.random(3) for key in state}
    load(file).save(tmp_path / "saved.hr")
    w, state = START, dict(state)
    for t in range(done + 1, done + 4):
        w = w - formula(w - ROWS[0], state, t)
    for g in (load(file), hr.load(tmp_path / "saved.hr")):
        np.testing.assert_allclose(fitted(g), w, rtol=1e-12)


CYCLE = {"initialLearningRate": 0.1, "maxLearningRate": 0.3, "cycleLength": 6}
SCHEDULES = {
    "Fixed": ({"value": 0.2}, lambda i: 0.2),
    "Exponential": ({"initialValue": 0.2, "gamma": 0.9}, lambda i: 0.2 * 0.9**i),
    "Step": ({"initialValue": 0.2, "decayRate": 0.5, "step": 2.0}, lambda i: 0.2 * 0.5 ** (i // 2)),
    "Inverse": (
        {"initialValue": 0.2, "gamma": 0.3, "power": 2},
        lambda i: 0.2 / (1 + 0.3 * i) ** 2,
    ),
    "Poly": (
        {"initialValue": 0.1, "power": 2, "maxIter": 5},
        lambda i: 0.1 * (1 + i / 5) ** 2 * (i < 5),
    ),
    "Sigmoid": (
        {"initialValue": 0.2, "gamma": -0.5, "stepSize": 3},
        lambda i: 0.2 / (1 + math.exp(0.5 * (i - 3))),
    ),
    "Map": (
        {"values": {"10": 0.3, "0": 0.1, "3": 0.2}},
        lambda i: 0.1 + 0.1 * (i > 2) + 0.1 * (i > 9),
    ),
    "Cycle": (
        CYCLE | {"annealingLength": 2, "annealingDecay": 0.5},
        lambda i: [0.1, 0.2, 0.3, 0.2, 0.1, 0.05][i % 6],
    ),
    "CosineWarmup": (
        {"maxLR": 0.3, "minLR": 0.1, "warmupSteps": 4, "totalSteps": 9},
        lambda i: 0.3 * i / 4 if i < 4 else 0.2 + 0.1 * math.cos(math.pi * min(i - 4, 5) / 5),
    ),
}


def scheduled(kind, unit):
    schedule = of(f"{kind}Schedule", scheduleType=unit, **SCHEDULES[kind][0])
    updater = of("Sgd", learningRate="NaN", learningRateSchedule=schedule)
    return bowl(updater, iterationCount=2, epochCount=1)


def after(rates):
    return ROWS[0] + (START - ROWS[0]) * math.prod(1 - rate for rate in rates)


@pytest.mark.parametrize("kind", SCHEDULES)
def test_a_schedule_goes_on_from_the_count_of_iterations(load, kind):
    w = fitted(load(scheduled(kind, "ITERATION")), epochs=5, steps=2)
    np.testing.assert_allclose(w, after(map(SCHEDULES[kind][1], range(2, 12))), rtol=1e-12)


def test_a_schedule_may_count_epochs(load, backend):
    g = load(scheduled("Exponential", "EPOCH"))
    for epochs in (2, 1):
        w = fitted(g, epochs, steps=2, backend=backend)
    np.testing.assert_allclose(w, after(0.2 * 0.9**i for i in (1, 1, 2, 2, 3, 3)), rtol=1e-12)


@pytest.mark.parametrize("scaled", [True, False])
def test_l1_and_l2_enter_the_updater_and_decay_follows_it(load, scaled):
    penalties = [of("L1Regularization", l1=fixed(0.2)), of("L2Regularization", l2=fixed(0.3))]
    decay = of("WeightDecay", coeff=fixed(0.05), applyLR=scaled)
    w, state = START, {"M": 0, "V": 0}
    for t in (1, 2, 3):
        gradient = w - ROWS[0] + 0.2 * np.sign(w) + 0.3 * w
        w = w - adam(gradient, state, t) - w * 0.05 * (0.1 if scaled else 1)
    g = load(bowl(of("Adam", **ADAM), regularization=[*penalties, decay]))
    np.testing.assert_allclose(fitted(g), w, rtol=1e-12)


def test_settings_that_change_nothing_are_passed_over(load):
    idle = {"gradientAccumulationSteps": 1, "lossScaleConfig": None, "lossVariables": ["loss"]}
    g = load(bowl(of("Sgd", learningRate=0.1), trainEvaluations={}, **idle))
    np.testing.assert_allclose(fitted(g), after([0.1] * 3), rtol=1e-12)


def test_a_loss_may_be_raised(load):
    g = load(bowl(of("Sgd", learningRate=0.1), minimize=False))
    np.testing.assert_allclose(fitted(g), after([-0.1] * 3), rtol=1e-12)


@pytest.mark.parametrize(
    ("file", "named"),
    [
        (bowl(of("NoOp")), "the updater NoOp"),
        (bowl(of("Sgd", learningRateSchedule=of("RampSchedule"))), "the schedule RampSchedule"),
        (bowl(of("Adam", **ADAM), regularization=[of("Own")]), "the regularisation Own"),
        (bowl(of("Adam", **ADAM), gradientAccumulationSteps=4), "gradientAccumulationSteps = 4"),
        (bowl(of("Adam", learningRate="fast")), "damaged"),
        (bowl(of("Adam", **ADAM), iterationCount=-1), "damaged"),
    ],
)
def test_what_is_lacking_is_named_and_another_optimiser_serves(load, file, named):
    g = load(file)
    loss = g.run({"x": ROWS}, "loss", backend="numpy")
    np.testing.assert_allclose(loss, (START - ROWS) ** 2 / 2)
    with pytest.raises(hr.UnsupportedError, match=named):
        fitted(g)
    np.testing.assert_allclose(fitted(g, optimizer=hr.optim.SGD(0.1)), after([0.1] * 3))


def test_a_state_that_does_not_fit_fails_the_fit(load):
    file = bowl(of("Adam", **ADAM))
    file.state["w"] = {"M": np.ones(2), "V": np.ones(2)}
    g = load(file)
    with pytest.raises(hr.UnsupportedError, match="does not fit 'w'"):
        fitted(g)
    w = fitted(resaved(g, optimizer_state=False))
    np.testing.assert_array_equal(w, fitted(load(bowl(of("Adam", **ADAM)))))


def classifier():
    file, rng = File(), np.random.default_rng(0)
    x = file.placeholder("in", [8, 2])
    for name, shape in {"w0": (2, 16), "b0": (1, 16), "w1": (16, 2)}.items():
        file.variable(name, rng.normal(0, 0.5, shape).astype(np.float32))
    file.op("add", "sums", file.op("mmul", "product", x, "w0"), "b0")
    file.op("relu", "hidden", "sums", scalar=np.float32(0), legacy=True)
    file.op("softmax", "out", file.op("mmul", "logits", "hidden", "w1"), ints=[-1])
    given = "out", file.placeholder("mask", [8, 1]), file.placeholder("label", [8, 2])
    file.losses = [file.op("log_loss", "loss", *given, ints=[3], floats=[1e-7])]
    file.training = {
        "updater": of("Nesterovs", learningRate=0.1, momentum=0.9),
        "regularization": [of("WeightDecay", coeff=fixed(1e-3), applyLR=True)],
        "dataSetFeatureMapping": ["in"],
        "dataSetLabelMapping": ["label"],
        "dataSetLabelMaskMapping": ["mask"],
    }
    return file


def quadrants(count, seed):
    x = np.random.default_rng(seed).normal(size=(count, 2))
    labels = np.eye(2)[(x.prod(1) > 0).astype(int)]
    return {"features": x, "labels": labels, "labels_mask": np.ones((count, 1))}


def test_fine_tuning_with_the_stored_set_up_lowers_the_held_out_loss(load, backend):
    g, data, held_out = load(classifier()), quadrants(500, 0), quadrants(200, 1)
    data["labels"][:300] = data["labels"][:300, ::-1]  # wrong, so the mask must be heeded
    data["labels_mask"][:300] = 0
    before = hr.evaluate(g, held_out, backend=backend)["loss"]
    hr.fit(g, data, epochs=15, seed=0, progress=False, backend=backend)
    assert hr.evaluate(g, held_out, backend=backend)["loss"] < before / 3


@pytest.mark.parametrize("names", [("features", "labels", "labels_mask"), ("in", "label", "mask")])
def test_metrics_find_the_labels_and_their_mask(load, names):
    g, (x, labels, mask) = load(classifier()), quadrants(50, 0).values()
    mask[:30] = 0
    right = g.run({"in": x}, "out", backend="numpy").argmax(1) == labels.argmax(1)
    data = dict(zip(names, (x, labels, mask), strict=True))
    found = hr.evaluate(g, data, "accuracy", backend="numpy")["accuracy"]
    assert found == pytest.approx(right[30:].mean()) != right.mean()
