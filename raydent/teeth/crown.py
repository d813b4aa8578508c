"""An aligned tooth, cropped to the template's region: the input of the networks."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from raydent.geometry import radial_map, rigid_transform
from raydent.geometry.sampling import compute_face_areas, sample_surface_points
from raydent.geometry.surface import FloatArray, Surface
from raydent.teeth.holes import bridge_holes
from raydent.teeth.pose import Pose
from raydent.teeth.template import Template


@dataclass(frozen=True)
class Crown:
    """A cropped tooth in the template's frame, as radial maps and as points in mm."""

    radii: FloatArray  # The radial map, without NaNs.
    points: FloatArray  # (N, 3), independent and uniform by area.
    fine_radii: FloatArray  # The radial map on the fine grid, without NaNs.


def extract_crown(
    scan: Surface, pose: Pose, template: Template, count: int, seed: int = 0
) -> Crown:
    """Crop `scan`, aligned by `pose`, to the region of `template`, and sample `count` points.

    Missing parts of the region are extrapolated, because the gum line would otherwise leak the
    tooth's age.
    """
    radii = template.complete_radial_map(bridge_holes(pose.radii, template))
    aligned = rigid_transform.transform_surface(pose.transform, Surface(scan.vertices, pose.faces))
    fine_radii = template.chart.fine.compute_radial_map(aligned)
    # Wherever `radii` is extrapolated, the fine map interpolates it, so that the two agree.
    is_measured = (np.isfinite(pose.radii) & template.support_mask).repeat(2, 0).repeat(2, 1)
    fine_radii = np.where(
        is_measured & np.isfinite(fine_radii), fine_radii, radial_map.upsample_images(radii)
    )
    if count == 0:
        return Crown(radii, np.empty((0, 3)), fine_radii)
    rng = np.random.default_rng(seed)
    is_missing = np.isnan(pose.radii) & ndimage.binary_dilation(template.region_mask, iterations=2)
    patch = template.chart.convert_to_mesh(
        radii, ndimage.binary_dilation(is_missing, np.ones((3, 3)))
    )
    points_per_mm2 = 1.3 * count / template.area_mm2[template.region_mask].sum()

    def sample_region(mesh: Surface) -> tuple[FloatArray, FloatArray]:
        area_mm2 = compute_face_areas(mesh).sum()
        points = (
            sample_surface_points(mesh, rng.poisson(points_per_mm2 * area_mm2), rng)
            if area_mm2
            else mesh.vertices
        )
        points = points[
            template.chart.interpolate_at_points(template.region_mask.astype(float), points) > 0.5
        ]
        return points, template.chart.compute_radial_offsets_mm(pose.radii, points)

    points = np.empty((0, 3))
    while len(points) < count:
        (scan_points, scan_offsets_mm), (patch_points, patch_offsets_mm) = (
            sample_region(aligned),
            sample_region(patch),
        )
        points = np.r_[
            points, scan_points[scan_offsets_mm > -1], patch_points[np.isnan(patch_offsets_mm)]
        ]
    return Crown(radii, points[rng.permutation(len(points))[:count]], fine_radii)
