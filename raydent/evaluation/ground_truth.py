"""Score a translated scan against the ground-truth surface of the same tooth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from raydent.errors import RaydentError, ScanError
from raydent.evaluation.confidence_intervals import Scores
from raydent.geometry import rigid_transform
from raydent.geometry.distance import compute_surface_distances_mm
from raydent.geometry.mesh_io import read_scan
from raydent.geometry.surface import BoolArray, FloatArray, Surface
from raydent.model.model import AlignedScan
from raydent.teeth.displacement import measure_change
from raydent.teeth.template import Template

WEAR_THRESHOLD_MM = 0.05


@dataclass(frozen=True)
class GroundTruth:
    """The true surface of a scanned tooth in the target domain."""

    surface: Surface
    worn_mask: BoolArray  # Scan vertices whose true displacement exceeds WEAR_THRESHOLD_MM.
    identity_error_mm: float  # Their summed distance to `surface` before translation.

    @classmethod
    def from_surface(cls, scan: Surface, surface: Surface) -> Self:
        """`surface` is in the scan's frame. It need not share the scan's vertices."""
        distances_mm = displacements_mm = compute_surface_distances_mm(scan.vertices, surface)
        if len(surface.vertices) == len(scan.vertices) and np.array_equal(
            surface.faces, scan.faces
        ):
            displacements_mm = np.linalg.norm(surface.vertices - scan.vertices, axis=1)
        worn_mask = displacements_mm > WEAR_THRESHOLD_MM
        return cls(surface, worn_mask, float(distances_mm[worn_mask].sum()))

    @classmethod
    def from_file(cls, scan: Surface, path: Path) -> Self:
        """Read the true surface of `scan` from `path`. Raises `RaydentError` if that fails."""
        try:
            return cls.from_surface(scan, read_scan(path).surface)
        except ScanError as error:
            raise RaydentError(f"{path}: {error}") from None

    def score_vertices(self, vertices: FloatArray) -> Scores:
        """Score the scan's translated `vertices`.

        `error` covers changed vertices: 1 for the identity, 0 for the ground truth. `elsewhere_mm`
        is the error on unchanged vertices.
        """
        distances_mm = compute_surface_distances_mm(vertices, self.surface)
        return {
            "error": [(float(distances_mm[self.worn_mask].sum()), self.identity_error_mm)],
            "elsewhere_mm": [
                (float(distances_mm[~self.worn_mask].sum()), float((~self.worn_mask).sum()))
            ],
        }

    def measure_volume_change_mm3(self, tooth: AlignedScan, template: Template) -> float:
        """Return the true change in the region of `template`, where both surfaces are scanned."""
        before, after = (
            template.chart.fine.compute_radial_map(
                rigid_transform.transform_surface(tooth.pose.transform, surface)
            )
            for surface in (Surface(tooth.scan.vertices, tooth.pose.faces), self.surface)
        )
        return measure_change(before, after, template).volume_mm3
