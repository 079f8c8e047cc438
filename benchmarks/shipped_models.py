"""The files of `shipped.py`: published models, and what ONNX Runtime's own tools make of them."""

import runpy
from pathlib import Path

import numpy as np

import optimised_exports
import pytorch_exports

FOLDER = Path("build/benchmarks/shipped")
EXAMPLE = Path(__file__).parents[1] / "examples" / "text_generation" / "export.py"
FLOAT_TOLERANCE = 1e-3  # of the norm of the float model's answer
ROUNDING_MARGIN = 1.5  # times the error that ONNX Runtime makes on a rounded file


def minilm(rows, length):
    ids = np.random.default_rng(0).integers(1000, 30_000, (rows, length))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return optimised_exports.minilm()[0], feeds


def resnet50():
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    model.config.return_dict = False
    return model, {"images": torch.randn(1, 3, 224, 224)}, {"images": {0: "batch"}}, ["logits"]


def of_a_photograph(make):
    import skimage.data
    import skimage.transform

    pixels = skimage.transform.resize(skimage.data.chelsea(), (224, 224))
    images = np.float32((pixels - 0.45) / 0.225).transpose(2, 0, 1)[None].copy()
    return pytorch_exports.exported(make, "torchscript"), {"images": images}


def smollm(new, past):
    import onnxruntime

    if not (path := FOLDER / "smollm" / "model.onnx").exists():
        runpy.run_path(str(EXAMPLE))["main"](path.parent)
    session, rng = onnxruntime.InferenceSession(path), np.random.default_rng(0)
    names = [x.name for x in session.get_inputs()]

    def feeds_for(count, cache):
        mask = np.ones((1, count + cache[0].shape[2]), np.int64)
        return dict(zip(names, [rng.integers(1000, 30_000, (1, count)), mask, *cache], strict=True))

    cache = [np.zeros((1, x.shape[1], 0, x.shape[3]), "f") for x in session.get_inputs()[2:]]
    return path, feeds_for(new, session.run(None, feeds_for(past, cache))[1:] if past else cache)


def in_float16(source, target, _):
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))


def dynamic_int8(source, target, _):
    """Weights of 7 bits, on which the peers' kernels for AVX2 do not saturate."""
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, ["MatMul"], per_channel=True, reduce_range=True)


def static_int8(source, target, feeds):
    from onnxruntime import quantization

    class Once(quantization.CalibrationDataReader):
        rest = iter([feeds])

        def get_next(self):
            return next(self.rest, None)

    options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    quantization.quantize_static(source, target, Once(), reduce_range=True, **options)


def in_4_bits(source, target, _):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(source), block_size=32, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


# Each gives the float file and the feeds, and is followed by the tool that rounds the file.
MODELS = {
    "minilm_query": (lambda: minilm(1, 16), None),
    "minilm_batch": (lambda: minilm(8, 128), None),
    "dinov2": (lambda: of_a_photograph(pytorch_exports.dinov2), None),
    "smollm_prompt": (lambda: smollm(64, 0), None),
    "smollm_token": (lambda: smollm(1, 256), None),
    "minilm_float16": (lambda: minilm(2, 128), in_float16),
    "minilm_int8": (lambda: minilm(2, 128), dynamic_int8),
    "resnet50_int8": (lambda: of_a_photograph(resnet50), static_int8),
    "smollm_token_int4": (lambda: smollm(1, 256), in_4_bits),
}


class Workload:
    """A file, its feeds and the float model's first output. They are made on first use."""

    def __init__(self, name):
        if not (record := FOLDER / f"{name}.npz").exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            np.savez(record, **_built(name))
        with np.load(record) as arrays:
            self.feed = dict(arrays)
        self.path, self._allowed = (self.feed.pop(key).item() for key in ("path", "allowed"))
        self._answer = self.feed.pop("answer")

    def require_right(self, results):
        if not (error := _error(results[0], self._answer)) <= self._allowed:
            raise ValueError(f"its answer is off by {error:.2g}, and not {self._allowed:.2g}")


def _built(name):
    import onnxruntime

    make, rounding = MODELS[name]
    (path, feeds), allowed = make(), FLOAT_TOLERANCE
    answer = onnxruntime.InferenceSession(path).run(None, feeds)[0]
    if rounding:
        rounding(path, path := FOLDER / f"{name}.onnx", feeds)
        rounded = onnxruntime.InferenceSession(path).run(None, feeds)[0]
        allowed = max(allowed, ROUNDING_MARGIN * _error(rounded, answer))
    return {"path": str(path), "allowed": allowed, "answer": answer, **feeds}


def _error(result, answer):
    return np.linalg.norm(result - answer) / np.linalg.norm(answer)
