"""The attention kernels: one for many queries, and one for a decoder's single query."""
