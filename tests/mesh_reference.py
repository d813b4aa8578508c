"""Naive checks of a deformed mesh, independent of raydent's kernels."""

import numpy as np


def count_flipped_faces(before, after, faces):
    normals = [
        np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        for corners in (before[faces], after[faces])
    ]
    return int(((normals[0] * normals[1]).sum(axis=1) < 0).sum())


def compute_orientations(a, b, c, d):
    volumes = (np.cross(b - a, c - a) * (d - a)).sum(axis=1)
    return np.sign(volumes) * (np.abs(volumes) > 1e-12)


def list_intersecting_pairs(vertices, faces):
    """Return the set of face pairs in which an edge of one passes through the other."""
    corners = vertices[faces]
    low, high = corners.min(axis=1), corners.max(axis=1)
    order = np.argsort(low[:, 0])
    stops = np.searchsorted(low[order, 0], high[order, 0], side="right")
    blocks = []
    for rank, face in enumerate(order):
        others = order[rank + 1 : stops[rank]]
        others = others[((low[others] <= high[face]) & (high[others] >= low[face])).all(axis=1)]
        blocks.append(np.c_[np.full(len(others), face), others])
    pairs = np.concatenate(blocks)
    is_intersecting = np.zeros(len(pairs), bool)
    for edge_faces, other_faces in (pairs.T, pairs.T[::-1]):
        a, b, c = corners[other_faces].swapaxes(0, 1)
        for corner in range(3):
            p, q = corners[edge_faces, corner], corners[edge_faces, corner - 1]
            sides = compute_orientations(a, b, c, p) * compute_orientations(a, b, c, q)
            turns = sum(compute_orientations(p, q, *edge) for edge in ((a, b), (b, c), (c, a)))
            is_intersecting |= (sides < 0) & (np.abs(turns) == 3)
    return set(map(tuple, np.sort(pairs[is_intersecting], axis=1).tolist()))


def count_invalid_faces(before, after, faces):
    """Return the numbers of newly flipped faces and of newly intersecting pairs."""
    new_pairs = list_intersecting_pairs(after, faces) - list_intersecting_pairs(before, faces)
    return count_flipped_faces(before, after, faces), len(new_pairs)
