"""Puts blocks together into whole models: nested, shared, branched and partly frozen."""

from collections import namedtuple

import numpy as np
from blocks import BLOCKS
from draw import BATCH, SHAPES, STEPS, WIDTH

# A batch looks no row up twice, since Keras's back ends differ on what that does to an optimiser.
VOCABULARY = 2 * BATCH * STEPS + 1
DEEPEST = 2

Input = namedtuple("Input", "name kind is_ids")
Output = namedtuple("Output", "name shape activation")
Part = namedtuple("Part", "kinds steps layers names scope")
Built = namedtuple("Built", "model inputs outputs has_dicts")


class Architect:
    def __init__(self, draw):
        self.draw, self.keras = draw, draw.keras
        self.nesting = draw.one_of(0, 0.3, 0.5)
        self.sharing = draw.one_of(0, 0, 0.5)
        self.made, self.layers, self.nested = [], [], []

    def build(self):
        draw = self.draw
        built = self._sequential() if draw.feature("Sequential", 0.25) else self._functional()
        self._freeze()
        _randomise(draw, built.model)
        return built

    def _is_layer(self, step):
        return isinstance(step, self.keras.layers.Layer)

    def _part(self, source, target, depth):
        """The steps of a block, a nested model or a branch, which may have been used before."""
        draw = self.draw
        earlier = [part for part in self.made if part.kinds == (source, target)]
        # A model cannot hold two layers of one name.
        earlier = [p for p in earlier if p.scope is draw.names or not p.names & draw.names]
        if earlier and draw.feature("shared", self.sharing):
            part = draw.one_of(*earlier)
            kinds = {type(layer).__name__ for layer in part.layers}
            if draw.is_multi_backend and "BatchNormalization" in kinds:
                raise ValueError("the session's order decides how two calls move the statistics")
            if part.scope is not draw.names:
                draw.features.add("shared across models")
            draw.names.update(part.names)
            return part.steps
        before, start = set(draw.names), len(self.layers)
        if depth < DEEPEST and draw.feature("nested", self.nesting / (1 + depth)):
            steps = [self._nested(source, target, depth + 1)]
        else:
            fitting = [b for b in BLOCKS if (b.source, b.target) == (source, target)]
            fitting = [b for b in fitting if draw.has(b.needs)]
            steps = draw.random.choices(fitting, [b.weight for b in fitting])[0].build(draw)
            self.layers += filter(self._is_layer, steps)
        layers, names = self.layers[start:], draw.names - before
        self.made.append(Part((source, target), steps, layers, names, draw.names))
        return steps

    def _chain(self, source, target, depth, shortest=0):
        steps = []
        for _ in range(self.draw.one_of(shortest, 1, 1, 2)):
            steps += self._part(source, source, depth)
        return steps if source == target else steps + self._part(source, target, depth)

    def _nested(self, source, target, depth):
        draw = self.draw
        name, outer = draw.name(), draw.names
        draw.names = set()
        steps = self._chain(source, target, depth, shortest=2)
        model = self._stack(steps, SHAPES[source], name, sequential=draw.chance(0.5))
        draw.names = outer
        self.nested.append((model, [step for step in steps if self._is_layer(step)]))
        return model

    def _stack(self, steps, shape, name, sequential, input_name=None, dtype="float32"):
        """A model of these steps. It is a Sequential if that is wanted and they allow it."""
        if sequential and all(map(self._is_layer, steps)) and len(set(steps)) == len(steps):
            if self.draw.is_multi_backend and self.draw.chance(0.7):
                # What input_shape= sets. These versions leave an InputLayer out of the file.
                steps[0].batch_input_shape, steps[0].dtype = (None, *shape), "float32"
                return self.keras.Sequential(steps, name=name)
            first = self.keras.layers.InputLayer(shape, dtype=dtype, name=input_name)
            return self.keras.Sequential([first, *steps], name=name)
        x = self.keras.Input(shape, dtype=dtype, name=input_name)
        return self.keras.Model(x, _through(steps, x), name=name)

    def _entry(self, name):
        """An input, its shape and dtype, and the steps that make its kind of tensor."""
        draw = self.draw
        kind = draw.one_of("vector", "vector", "vector", "sequence", "masked", "masked", "image")
        if kind in ("sequence", "masked") and draw.chance(0.4):
            options = dict(draw.rules("embeddings"), mask_zero=kind == "masked")
            steps = [draw.layer("Embedding", VOCABULARY, WIDTH, **options)]
            self.layers += steps
            return Input(name, kind, True), (STEPS,), "int32", steps
        steps = [draw.layer("Masking")] if kind == "masked" else []
        return Input(name, kind, False), SHAPES[kind], "float32", steps

    def _head(self, name, kind):
        draw = self.draw
        activation = draw.one_of("linear", "linear", "softmax", "sigmoid")
        units = WIDTH if activation == "softmax" else draw.one_of(1, WIDTH, WIDTH)
        rules = draw.rules("kernel", "bias")
        if draw.feature("last activation apart", 0.25):
            steps = [draw.layer("Dense", units, **rules)]
            steps.append(draw.layer("Activation", activation, name=name))
        else:
            steps = [draw.layer("Dense", units, activation=activation, name=name, **rules)]
        if kind != "vector":
            draw.features.add(f"{kind} output")
        return Output(name, (BATCH, *SHAPES[kind][:-1], units), activation), steps

    def _sequential(self):
        entry, shape, dtype, steps = self._entry("x")
        kind = self.draw.one_of("vector", "vector", entry.kind)
        steps += self._chain(entry.kind, kind, 0, shortest=2)
        output, head = self._head("y", kind)
        model = self._stack(steps + head, shape, "whole", True, entry.name, dtype)
        return Built(model, [entry], [output], False)

    def _functional(self):
        draw = self.draw
        inputs, tensors, vectors, ends = [], [], [], []
        # The names are out of order, which shows whoever sorts them.
        for name in ["x", "w"][: 1 + draw.feature("several inputs", 0.3)]:
            entry, shape, dtype, steps = self._entry(name)
            inputs.append(entry)
            tensors.append(self.keras.Input(shape, dtype=dtype, name=name))
            x = self._branch(_through(steps, tensors[-1]), entry.kind)
            ends.append((x, entry.kind))
            if entry.kind != "vector":
                x = _through(self._part(entry.kind, "vector", 0), x)
            vectors.append(x)
        joined = vectors[0] if len(vectors) == 1 else self._merge(vectors)
        ends = [
            (_through(self._chain("vector", "vector", 0), joined), "vector"),
            draw.one_of(*ends),
        ]
        outputs, results = [], []
        for name, (x, kind) in zip(["y", "v"][: 1 + draw.feature("several outputs", 0.4)], ends):
            output, head = self._head(name, kind)
            outputs.append(output)
            results.append(_through(head, x))
        has_dicts = not draw.is_multi_backend and draw.feature("dicts", 0.15)
        model = self.keras.Model(
            packed(inputs, tensors, has_dicts), packed(outputs, results, has_dicts), name="whole"
        )
        # Only tf.keras writes such a term into its files.
        if draw.is_tf_keras and draw.feature("add_loss", 0.15):
            model.add_loss(0.3 * self.keras.backend.mean(self.keras.backend.square(joined)))
        return Built(model, inputs, outputs, has_dicts)

    def _branch(self, x, kind):
        y = _through(self._chain(kind, kind, 0, shortest=1), x)
        return self._merge([x, y]) if self.draw.feature("residual", 0.25) else y

    def _merge(self, tensors):
        draw = self.draw
        kind = draw.one_of("Add", "Add", "Multiply", "Average", "Concatenate")
        merged = draw.layer(kind)(tensors)
        return draw.layer("Dense", WIDTH)(merged) if kind == "Concatenate" else merged

    def _freeze(self):
        draw = self.draw
        if draw.chance(0.55):
            return
        for layer in self.layers:
            if layer.weights and draw.feature("frozen layer", 0.25):
                layer.trainable = False
                draw.features.add(f"frozen {type(layer).__name__}")
        for model, layers in self.nested:
            if draw.feature("frozen base", 0.5):
                model.trainable = False
                if layers and draw.feature("unfrozen layer in a frozen base", 0.6):
                    model.trainable = draw.chance(0.5)
                    for layer in layers:
                        layer.trainable = layer is layers[-1]


def _through(steps, x):
    for step in steps:
        x = step(x)
    return x


def _randomise(draw, model):
    """Gives each weight values of its own, where Keras starts many at 0 or 1."""
    pairs = []
    for weight in model.weights:
        shape = [int(size) for size in weight.shape]
        positive = "variance" in weight.name or "gamma" in weight.name
        spread = 1 / np.sqrt(max(WIDTH, np.prod(shape[:-1]))) if "kernel" in weight.name else 0.5
        value = draw.uniform(0.5, 1.5, *shape) if positive else draw.normal(*shape) * spread
        pairs.append((weight, np.asarray(value, np.float32)))
    if draw.is_multi_backend:
        draw.keras.backend.batch_set_value(pairs)
    else:
        for weight, value in pairs:
            weight.assign(value)


def packed(ports, values, as_dict):
    """The values of a model's inputs or outputs, in the structure that the model has."""
    if as_dict:
        return {port.name: value for port, value in zip(ports, values)}
    return list(values) if len(values) > 1 else values[0]


def draw_inputs(draw, inputs):
    """One batch. A masked row has holes anywhere, and at least one real step."""
    arrays, ids = {}, iter(1 + draw.arrays.permutation(VOCABULARY - 1))
    for name, kind, is_ids in inputs:
        real = np.ones((BATCH, STEPS), bool)
        if kind == "masked":
            real = draw.uniform(0, 1, BATCH, STEPS) < 0.55
            real[np.arange(BATCH), draw.arrays.randint(STEPS, size=BATCH)] = True
        if is_ids:
            drawn = np.reshape([next(ids) for _ in range(real.size)], real.shape)
            arrays[name] = (drawn * real).astype(np.int32)
        else:
            values = draw.normal(BATCH, *SHAPES[kind])
            arrays[name] = values * real[..., None] if kind == "masked" else values
    return arrays
