"""The interval, samples and source check of the default model, without replaced statistics."""

from copy import copy

import numpy as np
import pytest
import trimesh

from raydent.errors import ScanError
from raydent.model.model import NO_CHANGE_NOTICE, Model
from raydent.model.serialization import create_model_metadata
from raydent.model.tooth_prediction import ToothPrediction
from raydent.storage import open_blob_store
from raydent.teeth.simulator import SimulatedMolar
from raydent.training.recipe import train_model
from raydent.training.stage_runner import StageRunner


def simulate_mesh(seed, age):
    scan = SimulatedMolar(seed).generate_scan(age, ring_count=24)
    return trimesh.Trimesh(scan.vertices, scan.faces, process=False)


@pytest.mark.parametrize(("age", "source", "to"), [(20, "young", "old"), (75, "old", "young")])
def test_interval_is_bounded_by_slow_and_fast_outcomes(model, age, source, to):
    tooth = model.align_scan(SimulatedMolar(900).generate_scan(age, ring_count=24))
    plan = model.plan_translation(to, source, (1, 2))
    prediction = ToothPrediction(model, plan, tooth, *model.predict_outcomes([tooth], plan))
    slow, typical, fast, *samples = (
        prediction.measure_outcome(prediction.apply_outcome(outcome))
        for outcome in ("slow", "typical", "fast", 1, 2)
    )
    volumes_mm3 = [row.volume_change_mm3 for row in (slow, typical, fast)]
    assert (np.diff(volumes_mm3) * (-1 if to == "old" else 1) > 0).all()
    interval_mm3 = [typical.volume_low_mm3, typical.volume_high_mm3]
    assert sorted(volumes_mm3[::2]) == pytest.approx(interval_mm3, rel=0.005)
    assert len({row.volume_change_mm3 for row in (typical, *samples)}) == 3


def test_worn_tooth_is_not_aged_again_without_source(model):
    worn_mesh = simulate_mesh(900, 90)
    with pytest.raises(ScanError, match="--from young"):
        model.translate(worn_mesh, "old")
    assert model.predict_change(worn_mesh, "old", source="young").source == "young"
    assert model.predict_change(simulate_mesh(900, 20), "old").volume_change_mm3 < 0


def test_model_of_random_groups_changes_nothing_and_says_so(dataset, tiny_settings, tmp_path):
    shuffled = copy(dataset)
    shuffled.teeth = [
        tooth.model_copy(update={"domain": dataset.cohort.domains[row // 2 % 2], "age": None})
        for row, tooth in enumerate(dataset.teeth)
    ]
    pipeline = train_model(StageRunner(open_blob_store(tmp_path)), shuffled, tiny_settings)
    model, mesh = (
        Model(create_model_metadata(shuffled, tiny_settings), pipeline),
        simulate_mesh(9, 20),
    )
    assert NO_CHANGE_NOTICE in model.notices
    assert np.array_equal(model.translate(mesh, "old").vertices, mesh.vertices)
