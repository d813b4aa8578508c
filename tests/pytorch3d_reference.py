"""The real pytorch3d, which `.ci/pytorch3d` installs with a separate, older Python.

`run_reference` runs this same file under that Python, so it must stay valid for Python 3.9.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PYTHON_EXECUTABLE = Path(__file__).resolve().parents[1] / ".cache/pytorch3d/bin/python"


def require_pytorch3d():
    """Skip the test without pytorch3d, except in CI, where a skip would hide a broken install."""
    import pytest

    if not PYTHON_EXECUTABLE.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("run .ci/pytorch3d first")


def import_structures():
    """`pytorch3d.structures`, in this interpreter."""
    require_pytorch3d()
    import pytorch3d.structures

    return pytorch3d.structures


def run_reference(function_name, **arrays):
    """Call `function_name` on `arrays` under pytorch3d's Python. Return its arrays."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "arrays.npz"
        np.savez(path, **arrays)
        subprocess.run(
            [PYTHON_EXECUTABLE, "-I", __file__, function_name, path], check=True, timeout=300
        )
        with np.load(path) as results:
            return dict(results)


def compute_chamfer(a, b, a_lengths, b_lengths):
    from pytorch3d.loss import chamfer_distance

    values, _ = chamfer_distance(a.requires_grad_(), b, a_lengths, b_lengths, batch_reduction=None)
    values.sum().backward()
    return {"values": values.detach(), "gradient": a.grad}


def time_chamfer(a, b):
    from pytorch3d.loss import chamfer_distance

    chamfer_distance(a[:1], b[:1])
    start = time.process_time()
    for k in range(len(a)):
        chamfer_distance(a[k : k + 1], b[k : k + 1])
    return {"seconds": (time.process_time() - start) / len(a)}


def compute_neighborhoods(points, centres, radius, count):
    from pytorch3d.ops import ball_query, sample_farthest_points

    center_points, farthest = sample_farthest_points(points, K=int(centres))
    balls = ball_query(center_points, points, K=int(count), radius=float(radius)).idx
    return {"farthest": farthest, "balls": balls}


if __name__ == "__main__":
    import torch

    torch.set_num_threads(1)
    with np.load(sys.argv[2]) as archive:
        inputs = {name: torch.from_numpy(array) for name, array in archive.items()}
    np.savez(sys.argv[2], **globals()[sys.argv[1]](**inputs))
