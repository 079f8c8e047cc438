"""Runs TensorFlow, TF.js, Keras, SameDiff, ONNX and TFLite models without those frameworks.

    import headrace as hr

    g = hr.load("model.onnx")
    print(g.summary())
    results = g.run({"image": pixels})

`load` returns a `Graph`, in which you can feed or fetch any tensor. `predict`, `evaluate` and `fit`
work on whole datasets, `grad` differentiates, and `compile` builds a standalone package. The array
functions, such as `sum` and `matmul`, add nodes to a graph.

The main namespaces are `edit` (changing a graph), `layers`, `nn`, `loss`, `optim`, `metrics`,
`data`, `prep` (preprocessing) and `debug`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
