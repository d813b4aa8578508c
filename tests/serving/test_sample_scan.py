"""The sample must change like real teeth of its domain or age."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import raydent
from raydent.geometry.mesh_io import parse_scan
from raydent.serving.sample_scan import build_sample_file, get_default_source
from raydent.teeth.simulator import SimulatedMolar
from tests.serving.in_process import create_client

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def align_sample(model, source=None):
    return model.align_scan(parse_scan(build_sample_file(model, source), "sample.ply").surface)


@pytest.mark.parametrize("model_fixture", ["model_path", "age_model_path"])
@pytest.mark.parametrize("domains", [("young", "old"), ("old", "young")])
def test_sample_changes_like_held_out_teeth(request, dataset, model_fixture, domains):
    model = raydent.load(request.getfixturevalue(model_fixture))
    source, target = (
        f"{np.mean([dataset.teeth[row].age for row in dataset.get_rows('train', domain)]):.0f}"
        if model.age_range
        else domain
        for domain in domains
    )
    # De-aging follows each tooth's own wear, so the few test teeth would give a noisy mean.
    ages = [dataset.teeth[row].age for row in dataset.get_rows("train", domains[0])]
    teeth = [
        model.align_scan(SimulatedMolar(500 + index).generate_scan(age, ring_count=24))
        for index, age in enumerate(ages)
    ]
    direction = model.resolve_direction(target, source)
    sample, *held_out = model.translate_aligned_scans(
        [align_sample(model, source), *teeth], *direction
    )
    for field in ("volume_mm3", "largest_height_mm"):
        expected = np.mean([getattr(translation.change, field) for translation in held_out])
        assert getattr(sample.change, field) == pytest.approx(expected, rel=0.3), field


def test_sample_is_no_training_tooth(model, dataset):
    offsets_mm = (dataset.radii - align_sample(model).crown.radii)[:, model.template.region_mask]
    assert np.sqrt((offsets_mm**2).mean(axis=1)).min() > 0.06


@pytest.mark.parametrize(
    "archive", sorted(STORED_DIRECTORY.glob("format-1*.zip")), ids=lambda path: path.stem
)
def test_format_1_model_accepts_its_sample(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    model = raydent.load(tmp_path / "model")
    assert align_sample(model).pose.fit.misfit_mm < 0.3
    assert build_sample_file(model) == build_sample_file(model, get_default_source(model))


@pytest.mark.anyio
@pytest.mark.usefixtures("without_ray")
async def test_sample_route_takes_source(model_path, model):
    client = await create_client(model_path)
    contents = [(await client.get(f"/sample.ply{query}")).content for query in ("", "?from=old")]
    assert contents == [build_sample_file(model, "young"), build_sample_file(model, "old")]
    assert contents[0] != contents[1]
    response = await client.get("/sample.ply?from=elderly")
    assert response.status_code == 400 and "elderly" in response.json()["detail"]
