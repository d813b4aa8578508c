"""Distances between point clouds, and scores for sets of them. Needs only numpy and numba."""

from raydent.metrics.branch_and_bound import Nearest
from raydent.metrics.distances import chamfer, emd
from raydent.metrics.set_metrics import Neighbours, generative, nearest, nearest_within, neighbours

__all__ = [
    "Nearest",
    "Neighbours",
    "chamfer",
    "emd",
    "generative",
    "nearest",
    "nearest_within",
    "neighbours",
]
