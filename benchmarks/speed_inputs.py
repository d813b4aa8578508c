"""The teeth, jaws and cohorts that speed.py is timed on."""

import json
from pathlib import Path

import numpy as np
import torch
import trimesh
from measurement import ScalingTable, measure_command

from raydent.data.dataset import Dataset
from raydent.geometry import rigid_transform
from raydent.geometry.distance import compute_surface_distances_mm
from raydent.geometry.surface import IndexArray, Surface
from raydent.networks.autoencoder import Autoencoder
from raydent.networks.batches import load_crown_batch
from raydent.teeth.simulator import SimulatedMolar


def generate_tooth_mesh(vertex_count: int, age: float = 20, seed: int = 4242) -> trimesh.Trimesh:
    """A simulated molar of about `vertex_count` vertices, in a random pose."""
    scan = SimulatedMolar(seed).generate_scan(
        age, ring_count=round((vertex_count / 3) ** 0.5 - 0.5)
    )
    scan = rigid_transform.transform_surface(
        rigid_transform.sample_random_transform(np.random.default_rng((seed, int(age)))), scan
    )
    return trimesh.Trimesh(scan.vertices, scan.faces, process=False)


def convert_to_surface(mesh: trimesh.Trimesh) -> Surface:
    return Surface.from_arrays(mesh.vertices, mesh.faces)


def write_jaw(path: Path, vertex_count: int) -> None:
    """Teeth 16 and 26 in the Teeth3DS layout. The other 12 crowns are unlabeled."""
    pieces = [
        generate_tooth_mesh(vertex_count // 14, seed=k).apply_translation([40 * k, 0, 0])
        for k in range(14)
    ]
    pieces[1].vertices *= [-1, 1, 1]
    labels = np.repeat([16, 26, *[0] * 12], [len(piece.vertices) for piece in pieces]).tolist()
    trimesh.util.concatenate(pieces).export(path)
    content = {"id_patient": "", "jaw": "upper", "labels": labels, "instances": labels}
    path.with_suffix(".json").write_text(json.dumps(content))


def ensure_cohort(
    work_directory: Path, tooth_count: int, table: ScalingTable | None = None
) -> Path:
    """Return a directory with `teeth/`, `dataset/` and `model/`; create and time missing ones."""
    cohort_directory, table = work_directory / str(tooth_count), table or ScalingTable()
    scan_directory, dataset_directory, model_directory = (
        cohort_directory / "teeth/scans",
        cohort_directory / "dataset",
        cohort_directory / "model",
    )
    for name, *arguments in [
        ("simulate", "--teeth", tooth_count, "--seed", 42, "--out", scan_directory.parent),
        (
            "prepare",
            scan_directory,
            "--manifest",
            scan_directory.with_name("manifest.csv"),
            "--out",
            dataset_directory,
        ),
        ("train", dataset_directory, "--preset", "quick", "--out", model_directory),
    ]:
        if not arguments[-1].exists():
            table.add_row(f"raydent {name}, teeth", tooth_count, measure_command(name, *arguments))
    return cohort_directory


@torch.no_grad()
def compute_reconstruction_error_mm(
    network: Autoencoder, dataset: Dataset, rows: IndexArray, device: str
) -> float:
    """The mean distance from the decoded points of these teeth to their surfaces."""
    crowns = load_crown_batch(dataset, rows, 2048, device)
    latents = network.encode_crowns(crowns)
    decoded = network.decode_points(crowns, latents, latents).cpu().numpy()
    meshes = (
        dataset.template.chart.convert_to_mesh(radii, dataset.template.support_mask)
        for radii in dataset.radii[rows]
    )
    return float(
        np.mean([compute_surface_distances_mm(*pair) for pair in zip(decoded, meshes, strict=True)])
    )
