"""GEMM: matrix products and convolutions, their tiling, packing and microkernel."""
