"""The TensorFlow ops that are read, and the better known of those that are not."""

from headrace.formats.dataflow import frames
from headrace.formats.tensorflow.ops import CONVERTERS

# The importer's own ops have names that no file can hold. An Exit is gone before it is converted.
READ = {name: CONVERTERS[name] for name in CONVERTERS if name.isidentifier()}
READ |= dict.fromkeys(frames.EXITS, READ["Enter"])

LACKING = {
    "they read or write files, or call Python": (
        *("EagerPyFunc", "MatchingFiles", "PyFunc", "PyFuncStateless", "ReadFile", "WriteFile"),
    ),
    "they run only on a GPU": ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"),
    "they draw random regions, for training": (
        *("FractionalAvgPool", "FractionalMaxPool", "SampleDistortedBoundingBoxV2"),
    ),
    "they are not written yet": (
        *("CTCLoss", "EncodeWav", "MatrixLogarithm", "MatrixSquareRoot"),
        *("QuantizeV2", "QuantizedConv2D", "RandomPoissonV2"),
        *("EditDistance", "UnicodeScript"),
    ),
    "they are the steps of an optimiser or of tf.data": (
        *("IteratorGetNext", "MapDataset", "ResourceApplyAdam", "ResourceApplyGradientDescent"),
    ),
    "they belong to TensorFlow Text": (
        *("CaseFoldUTF8", "RegexSplitWithOffsets", "SentencepieceOp"),
        "WordpieceTokenizeWithOffsets",
    ),
    "they hold a program for another engine": ("SimpleMLInferenceOpWithHandle", "XlaCallModule"),
}
