"""Sliding-window kernels other than the plain GEMM: depthwise, pooling and Winograd."""
