"""Triton kernels. One program handles one pair of clouds, or a block of its points."""
