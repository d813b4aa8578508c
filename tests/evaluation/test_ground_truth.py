import pytest
import trimesh

from raydent.evaluation.ground_truth import GroundTruth
from raydent.teeth.simulator import SimulatedMolar


def test_true_volume_change_equals_difference_of_mesh_volumes(model):
    young, old = SimulatedMolar(3).generate_series([20, 70], gum_age=20)
    # The meshes are open, but share their boundary, so the difference of volumes is exact.
    before_mm3, after_mm3 = (
        trimesh.Trimesh(s.vertices, s.faces, process=False).volume for s in (young, old)
    )
    change_mm3 = GroundTruth.from_surface(young, old).measure_volume_change_mm3(
        model.align_scan(young), model.template
    )
    assert change_mm3 == pytest.approx(after_mm3 - before_mm3, rel=0.03)
