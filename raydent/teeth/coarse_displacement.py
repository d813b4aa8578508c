"""Add a smooth displacement of the coarse radial map to a scan, which keeps all of its detail."""

import numpy as np
from scipy import ndimage

from raydent.geometry import rigid_transform
from raydent.geometry.surface import FloatArray
from raydent.teeth.crown_layers import compute_depth_weights
from raydent.teeth.shape_priors import compute_pose_response
from raydent.teeth.template import Template


def compute_midpoint_transform(
    transform: FloatArray, displacement_mm: FloatArray, template: Template
) -> FloatArray:
    """Return the pose midway between `transform` and the pose after applying `displacement_mm`.

    The inverse translation has the same midpoint, so it moves each vertex along the same ray.
    """
    pose_twist = (
        compute_pose_response(template)[1]
        @ (displacement_mm * template.ray_cosines)[template.region_mask]
    )
    return rigid_transform.from_twist(-pose_twist / 2) @ transform


def displace_vertices(
    vertices: FloatArray,
    transform: FloatArray,
    radii: FloatArray,
    displacement_mm: FloatArray,
    template: Template,
) -> tuple[FloatArray, FloatArray]:
    """Move `vertices` radially by the map `displacement_mm`. Also return the normal distances.

    `transform` aligns the vertices to `template`, and `radii` is their radial map without NaNs.
    """
    transform = compute_midpoint_transform(transform, displacement_mm, template)
    aligned = rigid_transform.transform_points(transform, vertices)
    projections = template.chart.project_points(aligned)

    def interpolate_image(image: FloatArray) -> FloatArray:
        return ndimage.map_coordinates(image, projections[:2], order=1)

    # A quadratic spline, because linear interpolation leaves visible creases on a fine mesh.
    radial_mm = ndimage.map_coordinates(displacement_mm, projections[:2], order=2)
    radial_mm *= interpolate_image(np.abs(displacement_mm)) > 0
    radial_mm *= compute_depth_weights(interpolate_image(radii) - projections[2])
    offsets = aligned * (radial_mm / np.maximum(projections[2], 1e-9))[:, None]
    return vertices + offsets @ transform[:3, :3], radial_mm * interpolate_image(
        template.chart.compute_ray_cosines(radii)
    )
