from .analysis import analyze as analyze, phases as phases
from .applying import apply as apply
from .functions.buckets import (
    apply_buckets as apply_buckets,
    apply_buckets_with_interpolation as apply_buckets_with_interpolation,
    bucketize as bucketize,
    bucketize_per_key as bucketize_per_key,
    histogram as histogram,
    quantiles as quantiles,
)
from .functions.calendar import calendar as calendar
from .functions.categories import cross as cross, multi_hot as multi_hot, one_hot as one_hot
from .functions.filling import fill_missing as fill_missing, is_missing as is_missing
from .functions.inverse import invert as invert
from .functions.scalers import (
    scale_by_min_max as scale_by_min_max,
    scale_by_min_max_per_key as scale_by_min_max_per_key,
    scale_to_0_1 as scale_to_0_1,
    scale_to_0_1_per_key as scale_to_0_1_per_key,
    scale_to_gaussian as scale_to_gaussian,
    scale_to_z_score as scale_to_z_score,
    scale_to_z_score_per_key as scale_to_z_score_per_key,
)
from .functions.statistics import (
    count_per_key as count_per_key,
    covariance as covariance,
    max as max,
    mean as mean,
    min as min,
    pca as pca,
    size as size,
    sum as sum,
    var as var,
)
from .functions.text import (
    bag_of_words as bag_of_words,
    ngrams as ngrams,
    tfidf as tfidf,
    word_count as word_count,
)
from .functions.vocabularies import (
    Vocabulary as Vocabulary,
    apply_vocabulary as apply_vocabulary,
    compute_and_apply_vocabulary as compute_and_apply_vocabulary,
    hash_strings as hash_strings,
    vocabularies as vocabularies,
    vocabulary as vocabulary,
)
from .summaries.analyzer import Analyzer as Analyzer
from .tracing.phases import Phase as Phase
