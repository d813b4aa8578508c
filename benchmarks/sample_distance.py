"""Distance from generated and from unseen teeth to the nearest training tooth.

python benchmarks/sample_distance.py MODEL DATASET [UNSEEN_SCANS_DIR]

DATASET is the model's own. The unseen teeth are its test teeth, or the PLY files in the directory.
"""

import sys
from pathlib import Path

import numpy as np

import raydent
from raydent.data.dataset import open_dataset
from raydent.geometry.mesh_io import read_scan
from raydent.geometry.surface import Surface

SAMPLES_PER_DOMAIN = 100


def main(model_location: str, dataset_location: str, scans_directory: str | None = None) -> None:
    model, dataset = raydent.load(model_location), open_dataset(dataset_location)
    template = model.template
    sample_maps = [
        template.chart.compute_radial_map(Surface(mesh.vertices, mesh.faces))
        for seed, domain in enumerate(model.domains)
        for mesh in model.sample_teeth(domain, SAMPLES_PER_DOMAIN, seed=seed)
    ]
    unseen_maps = dataset.radii[dataset.get_rows("test")]
    if scans_directory:
        paths = sorted(Path(scans_directory).glob("*.ply"))
        unseen_maps = [model.align_scan(read_scan(path).surface).crown.radii for path in paths]
    region = template.region_mask
    training_radii = dataset.radii[dataset.get_rows("train")][:, region]
    for name, maps in {"generated": sample_maps, "unseen": unseen_maps}.items():
        offsets_mm = ((m[region] - training_radii) * template.ray_cosines[region] for m in maps)
        nearest_mm = [np.nanmean(offsets**2, axis=1).min() ** 0.5 for offsets in offsets_mm]
        print(
            f"{len(maps)} {name} teeth to {len(training_radii)} training teeth: "
            f"minimum {min(nearest_mm):.3f} mm, median {np.median(nearest_mm):.3f} mm"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
