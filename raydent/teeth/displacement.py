"""Displacements of a radial map: their measurement, and the detail that they remove."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from raydent.geometry.surface import FloatArray
from raydent.teeth.holes import find_enclosed_cells
from raydent.teeth.template import Template, apply_smoothstep

_DETAIL_REMOVAL_RANGE_MM = (0.1, 0.25)  # About the depth of the detail that a coarse map omits.


@dataclass(frozen=True)
class ChangeMetrics:
    """A measured change. Loss is negative. Heights are along the occlusal surface's normal."""

    volume_mm3: float
    biting_volume_mm3: float  # Excludes the walls, where scanners interpolate the contacts.
    mean_height_mm: float
    largest_height_mm: float  # Largest in magnitude, with its sign.
    lowest_height_mm: float
    highest_height_mm: float


def compute_detail_removal_weights(normal_displacement_mm: FloatArray) -> FloatArray:
    """Return the fraction of the old detail that goes with a `normal_displacement_mm` of any sign.

    It is 0 up to 0.1 mm, and 1 from 0.25 mm, where the decoded surface replaces the scan's.
    """
    low_mm, high_mm = _DETAIL_REMOVAL_RANGE_MM
    return apply_smoothstep((np.abs(normal_displacement_mm) - low_mm) / (high_mm - low_mm))


def repeat_cells(image: NDArray, size: int) -> NDArray:
    """Enlarge the coarse `image` to `size` x `size` by repeating its cells."""
    return image.repeat(size // len(image), 0).repeat(size // len(image), 1)


def compute_height_changes_mm(
    before: FloatArray, after: FloatArray, template: Template
) -> FloatArray:
    """Return the signed normal distance from the radial map `before` to `after`, in each cell.

    Both must be in one frame, and both coarse or both fine. The result is NaN where either is, and
    outside the template's region.
    """
    # Where the surfaces are not parallel, as at a flattened cusp, use the nearer tangent plane.
    ray_cosines = np.minimum(*(_compute_ray_cosines(radii, template) for radii in (before, after)))
    is_in_region = repeat_cells(template.region_mask, len(before))
    return np.where(is_in_region, (after - before) * ray_cosines, np.nan)


def _compute_ray_cosines(radii: FloatArray, template: Template) -> FloatArray:
    if len(radii) == template.chart.size:
        return template.chart.compute_ray_cosines(template.complete_radial_map(radii))
    ray_cosines = template.chart.fine.compute_ray_cosines(radii)
    return np.where(np.isnan(ray_cosines), template.fine_ray_cosines, ray_cosines)


def measure_change(before: FloatArray, after: FloatArray, template: Template) -> ChangeMetrics:
    """Measure the change from the coarse or fine map `before` to `after`, where neither is NaN."""
    size = len(before)
    heights = compute_height_changes_mm(before, after, template)
    is_valid = np.isfinite(heights)
    is_occlusal = is_valid & repeat_cells(template.occlusal_mask, size)
    # A scan's boundary includes fragments of the adjacent tooth, which would be false extrema.
    is_interior = ndimage.binary_erosion(
        is_valid | find_enclosed_cells(is_valid), iterations=2 * size // template.chart.size
    )
    interior_heights = heights[is_occlusal & is_interior]
    lowest, highest = float(interior_heights.min(initial=0)), float(interior_heights.max(initial=0))
    volumes = (after**3 - before**3) * template.chart.resize_grid(size).solid_angles_sr / 3
    areas_mm2 = repeat_cells(template.area_mm2, size)
    return ChangeMetrics(
        volume_mm3=float(volumes[is_valid].sum()),
        biting_volume_mm3=float(volumes[is_occlusal].sum()),
        mean_height_mm=float(np.average(heights[is_occlusal], weights=areas_mm2[is_occlusal])),
        largest_height_mm=max(lowest, highest, key=abs),
        lowest_height_mm=lowest,
        highest_height_mm=highest,
    )
