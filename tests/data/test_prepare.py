import shutil

import numpy as np
import pytest
import trimesh

from raydent.cli.prepare import run_prepare
from raydent.csv_export import format_csv
from raydent.data.age_bands import AgeBands
from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset
from raydent.errors import RaydentError
from raydent.geometry import rigid_transform
from raydent.geometry.mesh_io import serialize_ply
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import Surface
from raydent.storage import ensure_local_copy
from raydent.teeth.simulator import SimulatedMolar
from tests.s3_server import s3, s3_endpoint  # noqa: F401

TOOTH = SimulatedMolar(99).generate_scan(20, ring_count=24)


def write_scan(path, surface, seed=None):
    if seed is not None:
        surface = rigid_transform.transform_surface(
            rigid_transform.sample_random_transform(np.random.default_rng(seed)), surface
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xyz":
        np.savetxt(path, surface.vertices, fmt="%.4f")
    elif path.suffix == ".ply":
        path.write_bytes(serialize_ply(surface))
    else:
        trimesh.Trimesh(surface.vertices, surface.faces, process=False).export(path)


def write_cohort(directory, ages=(20, 70) * 4, name="{}.ply", split="train"):
    rows = []
    for seed, age in enumerate(ages):
        write_scan(
            directory / name.format(seed),
            SimulatedMolar(seed).generate_scan(age, ring_count=16),
            seed,
        )
        rows.append({"file": name.format(seed), "patient": f"p{seed}", "age": age, "split": split})
    return rows


def close_surface(surface):
    edges = trimesh.Trimesh(surface.vertices, surface.faces, process=False).edges
    boundary_edges = edges[trimesh.grouping.group_rows(np.sort(edges), require_count=1)]
    base = np.c_[boundary_edges[:, ::-1], np.full(len(boundary_edges), len(surface.vertices))]
    return Surface(np.r_[surface.vertices, [[0, 0, -1.5]]], np.r_[surface.faces, base])


def add_scans(directory, scans, **cells):
    for seed, (name, surface) in enumerate(scans.items()):
        write_scan(directory / name, surface, 100 + seed)
    return [{"file": name, "patient": name, "age": 20, **cells} for name in scans]


@pytest.fixture(scope="module")
def base_cohort(prepare_rows, tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    rows = write_cohort(directory)
    return directory, rows, prepare_rows(directory, rows)[0]


@pytest.fixture
def base_rows(base_cohort, tmp_path):
    """Return the base cohort's manifest rows, and copy its files to `tmp_path`."""
    shutil.copytree(base_cohort[0], tmp_path, dirs_exist_ok=True)
    return base_cohort[1]


def test_held_out_tooth_variants_give_same_crown_and_do_not_affect_template(
    prepare_rows, base_cohort, base_rows, tmp_path
):
    variants = {
        **{
            f"{n}.{suffix}": SimulatedMolar(99).generate_scan(20, 25 + n)
            for n, suffix in enumerate(["stl", "obj", "off"])
        },
        "cloud.xyz": Surface.from_arrays(
            sample_surface_points(TOOTH, 6000, np.random.default_rng(0))
        ),
        "closed.ply": close_surface(TOOTH),
        "left.ply": rigid_transform.transform_surface(rigid_transform.X_REFLECTION, TOOTH),
        "inside_out.ply": Surface(TOOTH.vertices, TOOTH.faces[:, ::-1]),
    }
    rows = add_scans(tmp_path, variants, patient="one", split="test")
    rows += add_scans(tmp_path, {"val.ply": SimulatedMolar(98).generate_scan(20, 16)}, split="val")
    dataset, table = prepare_rows(tmp_path, base_rows + rows)
    assert not any(row["left_out"] for row in table)
    test_rows, is_occlusal = dataset.get_rows("test"), dataset.template.axis_distance_mm < 4
    assert [dataset.teeth[row].file for row in test_rows if dataset.teeth[row].side == "left"] == [
        "left.ply"
    ]
    for row in test_rows:
        assert np.abs(dataset.radii[row] - dataset.radii[test_rows[0]])[is_occlusal].mean() < 0.03
    assert dataset.load_test_scan(test_rows[3]).is_cloud
    for name, array in base_cohort[2].template.to_arrays().items():
        assert np.array_equal(dataset.template.to_arrays()[name], array)


def test_prepare_reports_every_invalid_scan_and_keeps_the_rest(cli, base_rows, tmp_path):
    sphere = trimesh.creation.icosphere(3, radius=5.5)
    rows = add_scans(
        tmp_path,
        {
            "metres.obj": Surface(TOOTH.vertices / 1000, TOOTH.faces),
            "inches.obj": Surface(TOOTH.vertices / 25.4, TOOTH.faces),
            "nan.ply": Surface(np.r_[TOOTH.vertices, [[np.nan] * 3]], TOOTH.faces),
            "ball.stl": Surface(sphere.vertices, sphere.faces),
            "lower.ply": TOOTH,
        },
    )
    rows[-1]["tooth"], base_rows = 46, [row | {"tooth": 16} for row in base_rows]
    (tmp_path / "cut.ply").write_bytes(serialize_ply(TOOTH)[:5000])
    (tmp_path / "empty.stl").touch()
    unreadable_files = ("cut.ply", "empty.stl", "gone.ply")
    rows += [{"file": name, "patient": name, "age": 20} for name in unreadable_files]
    causes = ["metres", "inches", "NaN", "not one tooth", "different type", "truncated", "empty"]
    (tmp_path / "all.csv").write_text(format_csv(base_rows + rows))
    result = cli("prepare", tmp_path, "--manifest", tmp_path / "all.csv", "--out", tmp_path / "new")
    assert result.returncode == 0
    lines = result.stderr.splitlines()
    for row, cause in zip(rows, [*causes, "missing"], strict=True):
        (line,) = (line for line in lines if line.startswith(f"Rejected {row['file']}: "))
        assert cause in line.partition(": ")[2]
    assert "young has too few patients to learn from: 4" in result.stderr
    assert len(Dataset(tmp_path / "new").teeth) == len(base_rows)
    assert (tmp_path / "new/contact_sheet.png").read_bytes().startswith(b"\x89PNG")


def test_duplicates_share_a_split_and_repeat_visits_are_kept(prepare_rows, base_rows, tmp_path):
    first = SimulatedMolar(0).generate_scan(20, ring_count=16)
    order = np.random.default_rng(0).permutation(len(first.vertices))
    shuffled = Surface(first.vertices[order], order.argsort()[first.faces])
    rows = add_scans(
        tmp_path, {"copy.stl": shuffled, "copy.xyz": shuffled}, patient="a", split="test"
    )
    rows += add_scans(
        tmp_path, {"its_other.ply": SimulatedMolar(50).generate_scan(20, 16)}, patient="a"
    )
    rows += add_scans(
        tmp_path,
        {"remeshed.ply": SimulatedMolar(2).generate_scan(20, 21)},
        patient="b",
        split="test",
    )
    visits = SimulatedMolar(51).generate_series([20, 21], 20, ring_count=16)
    same_patient_scans = {
        "v1.ply": visits[0],
        "v2.ply": visits[1],
        "l.ply": rigid_transform.transform_surface(rigid_transform.X_REFLECTION, visits[0]),
    }
    rows += add_scans(tmp_path, same_patient_scans, patient="c", split="test")
    rows += add_scans(
        tmp_path, {"aged_twice.obj": SimulatedMolar(1).generate_scan(70, 16)}, split="train"
    )
    dataset, table = prepare_rows(tmp_path, rows + base_rows)
    assert {row["file"]: row["left_out"] for row in table if row["left_out"]} == {
        "copy.stl": "is the same scan as 0.ply",
        "copy.xyz": "is the same scan as copy.stl",
        "aged_twice.obj": "is the same scan as 1.ply, in another domain",
        "1.ply": "is the same scan as aged_twice.obj, in another domain",
    }
    assert [dataset.teeth[row].file for row in dataset.get_rows("test")] == list(same_patient_scans)
    assert len(dataset.get_rows("train")) == len(dataset.teeth) - len(same_patient_scans)
    assert len(list((dataset.path / "test_scans").iterdir())) == len(same_patient_scans)


def test_fdi16_layout_counts_each_tooth_once(prepare_rows, tmp_path):
    """The dataset's teeth share a frame with +y occlusal, which --aligned must preserve."""
    frame, rows = rigid_transform.from_twist(np.array([-np.pi / 2, 0, 0, 30, -5, 8])), []
    for seed in range(9):
        stem, age = f"{'test' if seed == 8 else 'train'}/{seed}_fdi16", (20, 70)[seed % 2]
        mesh = rigid_transform.transform_surface(
            frame, SimulatedMolar(seed).generate_scan(age, ring_count=16)
        )
        write_scan(tmp_path / f"{stem}_mesh.ply", mesh)
        cloud = sample_surface_points(mesh, 2048, np.random.default_rng(seed))
        write_scan(tmp_path / f"{stem}_point_cloud.ply", Surface.from_arrays(cloud))
        rows += [
            {"file": f"{stem}_{representation}.ply", "age": age}
            for representation in ("point_cloud", "mesh")
        ]
    dataset, _ = prepare_rows(tmp_path, rows, aligned=True)
    assert [(t.patient, t.split, t.file[-8:]) for t in dataset.teeth] == [
        (str(seed), "test" if seed == 8 else "train", "mesh.ply") for seed in range(9)
    ]
    (shared_frame,) = dataset.template.frames
    assert np.allclose((shared_frame @ frame)[:3, :3], np.eye(3), atol=0.15)
    aligned_vertices = rigid_transform.transform_points(
        shared_frame, dataset.load_test_scan(8).vertices
    )
    assert dataset.points[8, :, 2].max() == pytest.approx(aligned_vertices[:, 2].max(), abs=0.03)


def test_adding_scans_preserves_existing_splits(prepare_rows, tmp_path):
    rows = write_cohort(tmp_path, (20, 70) * 8, split=None)
    subset_teeth, all_teeth = (
        prepare_rows(tmp_path, selected_rows)[0].teeth for selected_rows in (rows[:13], rows[::-1])
    )
    assert len({tooth.split for tooth in subset_teeth}) > 1
    assert {(t.file, t.split) for t in subset_teeth} < {(t.file, t.split) for t in all_teeth}


def test_domains_are_ordered_by_age(prepare_rows, tmp_path):
    rows = write_cohort(tmp_path, (30, 45, 60) * 3 + (37,))
    with pytest.raises(RaydentError, match=r"has none; --bands younger:-41,older:41- would"):
        prepare_rows(tmp_path, rows, bands=AgeBands.from_string("young:-26,old:62-"))
    assert not (tmp_path / "dataset").exists()
    dataset, _ = prepare_rows(tmp_path, rows)
    assert (dataset.cohort.domains, dataset.cohort.by_age) == (["young", "old"], True)
    assert dataset.cohort.age_limits == [(None, 41), (41, None)]
    dataset, _ = prepare_rows(tmp_path, rows, bands=AgeBands.from_string("a:55-, z:-35, m:40-50"))
    assert (dataset.cohort.domains, dataset.cohort.by_age) == (["z", "m", "a"], True)
    assert [tooth.domain for tooth in dataset.teeth[-2:]] == ["a", None]


def test_age_bands_resolve_boundaries_and_reject_invalid_text():
    bands = AgeBands.from_string("a:-20,b:20-30,c:30-40,d:40-")
    assert [bands.find_domain(age) for age in (19.9, 20, 30, 40, 40.1)] == list("abccd")
    for text in ("a:-20", "a:-20,A:30-", "a:-30,b:20-", "a:30-20,b:40-", "a:-,b:4-", "20,30", ""):
        with pytest.raises(RaydentError, match="--bands"):
            AgeBands.from_string(text)


def test_foreign_file_in_the_output_directory_is_kept(prepare_rows, base_rows, tmp_path):
    (tmp_path / "dataset/notes.txt").write_text("foreign")
    dataset, _ = prepare_rows(tmp_path, base_rows)
    assert (dataset.path / "notes.txt").read_text() == "foreign"


def test_valid_simulated_teeth_are_all_accepted(dataset):
    assert len(dataset.teeth) == 100
    assert dataset.cohort.simulated
    assert {tooth.side for tooth in dataset.teeth} == {"right"}


def test_prepare_writes_dataset_to_s3(base_cohort, s3):  # noqa: F811
    directory, _, local_dataset = base_cohort
    run_prepare(directory, directory / "manifest.csv", s3)
    copy = ensure_local_copy(s3)
    assert Dataset(copy).cohort == local_dataset.cohort
    assert (copy / "contact_sheet.png").is_file()


def test_wrong_scan_directory_raises_one_error_with_suggestion(simulated, tmp_path, capsys):
    with pytest.raises(RaydentError, match=r"contains none of the files .* did you mean .*scans"):
        prepare_dataset(simulated, simulated / "manifest.csv", tmp_path / "out")
    assert "Rejected" not in capsys.readouterr().err


def test_finished_dataset_is_kept_until_an_input_or_a_file_changes(base_rows, tmp_path, capsys):
    (tmp_path / "cut.ply").write_bytes(b"ply\n")
    rows = [*base_rows, base_rows[0] | {"file": "cut.ply"}]
    (tmp_path / "ages.csv").write_text(format_csv(rows))

    def prepare_again():
        results = prepare_dataset(tmp_path, tmp_path / "ages.csv", tmp_path / "again")
        return [result.entry for result in results], "already prepared" in capsys.readouterr().err

    entries, is_skipped = prepare_again()
    assert not is_skipped and prepare_again() == (entries, True)
    header, row = (tmp_path / "again/rejected.csv").read_text().splitlines()
    assert header == "file,tooth,rejection_reason" and row.startswith("cut.ply,,")
    (tmp_path / "cut.ply").write_bytes(b"solid\n")
    assert not prepare_again()[1]
    (tmp_path / "again/radii.f32").unlink()
    assert not prepare_again()[1] and (tmp_path / "again/radii.f32").exists()
