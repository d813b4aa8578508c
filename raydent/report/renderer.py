"""Shaded images of registered teeth, without a GPU or a display."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import uniform_filter

from raydent.geometry.surface import FloatArray, Surface
from raydent.report.camera import ViewDirection, compute_camera_axes
from raydent.report.colormap import DEFAULT_LIMIT_MM, TOOTH_COLOR, apply_colormap
from raydent.report.rasterizer import rasterize_triangles
from raydent.report.shading import compute_splat_radii, compute_unsigned_normals

# The same for every image, so that sizes are comparable between panels.
FIELD_OF_VIEW_MM = 16.0
VIEW_CENTER_MM = np.array([0.0, 0.0, 2.0])

_SUPERSAMPLING = 2
_MAX_SPLATS = 40_000
_OCCLUSION_WINDOW_MM = 1.5
# In camera coordinates. The light is at a low angle, so that slopes and facets have contrast.
_LIGHT_DIRECTION = np.array([-0.48, 0.6, 0.64], np.float32)
_HALFWAY_VECTOR = np.array([-0.265, 0.331, 0.906], np.float32)


def render_surface(
    surface: Surface,
    values_mm: FloatArray | None = None,
    limit_mm: float = DEFAULT_LIMIT_MM,
    view: str | ViewDirection = "occlusal",
    size_px: int = 256,
) -> NDArray[np.uint8]:
    """Return a (size_px, size_px, 3) RGB image on white, colored by the per-vertex `values_mm`.

    `view` is "occlusal", "buccal", "oblique" or a direction. The image is `FIELD_OF_VIEW_MM` wide.
    Raises `ValueError` unless `values_mm` has one value per vertex.
    """
    vertex_count = len(surface.vertices)
    values: FloatArray = (
        np.zeros(vertex_count) if values_mm is None else np.array(values_mm, np.float64)
    )
    if values.shape != (vertex_count,):
        raise ValueError(
            f"expected one value for each of {vertex_count} vertices, not {values.shape}"
        )
    if surface.is_cloud:
        surface, normals, values = _create_splats(surface, values)
    else:
        normals = compute_unsigned_normals(surface)

    size = size_px * _SUPERSAMPLING
    axes = compute_camera_axes(view)
    pixels_per_mm = size / FIELD_OF_VIEW_MM
    points = (surface.vertices - VIEW_CENTER_MM) @ axes.T * pixels_per_mm + (size - 1) / 2
    depth_buffer, normal_buffer, value_buffer = rasterize_triangles(
        points, surface.faces, normals @ axes.T, values, size
    )
    foreground_mask = np.isfinite(depth_buffer)
    colors = (
        np.array(TOOTH_COLOR)
        if values_mm is None
        else apply_colormap(value_buffer[foreground_mask], limit_mm)
    )
    diffuse, specular = _compute_lighting(normal_buffer[:, foreground_mask])
    diffuse *= _compute_ambient_occlusion(depth_buffer * (FIELD_OF_VIEW_MM / size), foreground_mask)
    image = np.full((size, size, 3), 255, np.uint8)
    image[foreground_mask] = np.minimum(colors * diffuse[:, None] + specular[:, None], 255)
    return np.array(Image.fromarray(image[::-1]).reduce(_SUPERSAMPLING))


def _create_splats(cloud: Surface, values: FloatArray) -> tuple[Surface, FloatArray, FloatArray]:
    """Return a hexagon in each point's tangent plane, with its corners' normals and values."""
    indices = np.random.default_rng(0).permutation(len(values))[:_MAX_SPLATS]
    points = cloud.vertices[indices]
    normals = compute_unsigned_normals(Surface(points, cloud.faces))
    tangents = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
    tangents *= (compute_splat_radii(points) / np.linalg.norm(tangents, axis=1))[:, None]
    angles = np.arange(6)[:, None, None] * np.pi / 3
    corners = points + np.cos(angles) * tangents + np.sin(angles) * np.cross(normals, tangents)
    fan = np.array([[0, 1, 2], [0, 2, 3], [0, 3, 4], [0, 4, 5]])
    faces = fan * len(points) + np.arange(len(points))[:, None, None]
    hexagons = Surface(corners.reshape(-1, 3), faces.reshape(-1, 3))
    return hexagons, np.tile(normals, (6, 1)), np.tile(values[indices], 6)


def _compute_lighting(normals: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each pixel's diffuse factor, and its specular highlight from 0 to 255."""
    normals = normals / np.maximum(np.linalg.norm(normals, axis=0), 1e-9)
    diffuse = 0.24 + 0.56 * np.maximum(_LIGHT_DIRECTION @ normals, 0) + 0.28 * np.abs(normals[2])
    return diffuse, 28 * np.maximum(_HALFWAY_VECTOR @ normals, 0.5) ** 40


def _compute_ambient_occlusion(
    depth_buffer_mm: FloatArray, foreground_mask: NDArray[np.bool_]
) -> FloatArray:
    """Return a factor below 1 for pixels deeper than their neighborhood, as in fissures."""
    window = 2 * round(_OCCLUSION_WINDOW_MM / FIELD_OF_VIEW_MM * len(foreground_mask) / 2) + 1
    depth_sums = uniform_filter(np.where(foreground_mask, depth_buffer_mm, 0), window)[
        foreground_mask
    ]
    coverage = uniform_filter(foreground_mask.astype(np.float32), window)[foreground_mask]
    relative_depth_mm = depth_sums / coverage - depth_buffer_mm[foreground_mask]
    return 1 - np.clip(relative_depth_mm, 0, 0.3)
