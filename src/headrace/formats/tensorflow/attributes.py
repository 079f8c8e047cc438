"""The attributes that need no converter to read them, and the words that some others may hold.

`tests/formats/tensorflow/test_attributes.py` holds these lists to TensorFlow's registry of ops.
"""

from __future__ import annotations

# They count a node's inputs, or repeat the dtypes that its inputs or its function already have.
_IMPLIED = """
    N Ncontext_dense Ncontext_sparse Ndense Nfeature_list_dense Nfeature_list_sparse Nsparse
    num_args num_host_args num_row_partition_tensors
    Index OUT_TYPE S SrcT T TArgs TI TInput T_threshold Ta Targmax Taxis Tb Tblock_shape Tcaptured
    Tcomplex Tcond Tcrops Tdim Tidx Tin Tindex Tindices Tk Tkey Tkeys Tlabels Tlen Tmultiples
    Tnumsegments Tout Toutput_types Tpaddings Tparams Tperm Treal Tseed Tsegmentids Tshape Tshift
    Tsplits Tval Tvalues U dense_types dtype element_dtype index_type output_type
    ragged_splits_types ragged_values_types shape_type sparse_types sparse_values_types
"""
# They say how or where to compute. Variables that share a name are joined before conversion.
_HINTS = """
    config config_proto container debug_name executor_type grad_a grad_b grad_x grad_y output_shapes
    parallel_iterations shared_name use_cudnn_on_gpu use_locking validate_indices
"""
WITHOUT_EFFECT = frozenset(_IMPLIED.split() + _HINTS.split())

# The words that converters tell apart, where they do not test for the others themselves.
WORDS = {
    "align": ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"),
    "bad_indices_policy": ("", "DEFAULT", "ERROR", "IGNORE"),
    "dct_method": ("", "INTEGER_ACCURATE", "INTEGER_FAST"),
    "errors": ("ignore", "replace", "strict"),
    "fill_mode": ("CONSTANT", "NEAREST", "REFLECT", "WRAP"),
    "interpolation": ("BILINEAR", "NEAREST"),
    "method": ("bilinear", "nearest"),
    "round_mode": ("HALF_TO_EVEN", "HALF_UP"),
}
