"""Numba kernels. Each releases the GIL and handles one pair of clouds on one core.

Numba's cache notices only changes to a kernel's own file. After editing anything that a kernel
imports, `auction_constants.py` included, delete this directory's `__pycache__`.
"""
