import subprocess
import sys

# numba keeps each compiled or loaded signature for the life of a process, so this needs a new one.
SCRIPT = """
import numpy as np
from raydent.geometry import adjacency, distance, flips, intersections, spatial_hash, weld
from raydent.geometry.face_repair import SlidingConstraint, repair_faces
from raydent.geometry.mesh_io import parse_scan, serialize_ply
from raydent.serving.warmup import compile_mesh_kernels
from raydent.teeth.simulator import SimulatedMolar

def list_signatures():
    return {
        (name, str(signature))
        for module in (adjacency, distance, flips, intersections, spatial_hash, weld)
        for name, value in vars(module).items()
        for signature in getattr(value, "signatures", ())
    }

scan = parse_scan(serialize_ply(SimulatedMolar(1).generate_scan(20)), "scan.ply").surface
compile_mesh_kernels()
warm_signatures = list_signatures()
vertices = scan.vertices.copy()
vertices[::50] += np.random.default_rng(0).normal(0, 0.5, vertices[::50].shape)
sliding = SlidingConstraint(np.ones(len(vertices), bool), lambda points: points)
for constraint in (None, sliding):
    assert (repair_faces(scan, vertices, constraint) != vertices).any()
assert "correct_flipped_faces" in dict(warm_signatures)
assert list_signatures() == warm_signatures, list_signatures() - warm_signatures
"""


def test_face_repair_compiles_nothing_after_warmup():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
