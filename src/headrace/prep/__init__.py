"""`hr.prep`: preprocessing that sees the whole data set, and travels with the model."""

from headrace.prep.analysis import analyze, phases
from headrace.prep.applying import apply
from headrace.prep.functions.buckets import (
    apply_buckets,
    apply_buckets_with_interpolation,
    bucketize,
    bucketize_per_key,
    histogram,
    quantiles,
)
from headrace.prep.functions.filling import fill_missing, is_missing
from headrace.prep.functions.inverse import invert
from headrace.prep.functions.scalers import (
    scale_by_min_max,
    scale_by_min_max_per_key,
    scale_to_0_1,
    scale_to_0_1_per_key,
    scale_to_gaussian,
    scale_to_z_score,
    scale_to_z_score_per_key,
)
from headrace.prep.functions.statistics import (
    count_per_key,
    covariance,
    max,
    mean,
    min,
    pca,
    size,
    sum,
    var,
)
from headrace.prep.functions.text import bag_of_words, ngrams, tfidf, word_count
from headrace.prep.functions.vocabularies import (
    Vocabulary,
    apply_vocabulary,
    compute_and_apply_vocabulary,
    hash_strings,
    vocabularies,
    vocabulary,
)
from headrace.prep.summaries.analyzer import Analyzer
from headrace.prep.tracing.phases import Phase

__all__ = [
    "Analyzer",
    "Phase",
    "Vocabulary",
    "analyze",
    "apply",
    "apply_buckets",
    "apply_buckets_with_interpolation",
    "apply_vocabulary",
    "bag_of_words",
    "bucketize",
    "bucketize_per_key",
    "compute_and_apply_vocabulary",
    "count_per_key",
    "covariance",
    "fill_missing",
    "hash_strings",
    "histogram",
    "invert",
    "is_missing",
    "max",
    "mean",
    "min",
    "ngrams",
    "pca",
    "phases",
    "quantiles",
    "scale_by_min_max",
    "scale_by_min_max_per_key",
    "scale_to_0_1",
    "scale_to_0_1_per_key",
    "scale_to_gaussian",
    "scale_to_z_score",
    "scale_to_z_score_per_key",
    "size",
    "sum",
    "tfidf",
    "var",
    "vocabularies",
    "vocabulary",
    "word_count",
]
