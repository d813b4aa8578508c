"""The chart of a radial map: which ray belongs to each cell.

A chart is Lambert's projection of `raydent.geometry.radial_map`, in a space that is stretched along
each axis. The cells are then evenly distributed over an ellipsoid rather than a sphere. The values
of a radial map are always real distances in mm, along real unit rays.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import ndimage

from raydent.geometry import radial_map, raycast
from raydent.geometry.radial_map import FINE_GRID_SIZE, GRID_SIZE, PROJECTION_HALF_WIDTH
from raydent.geometry.surface import BoolArray, FloatArray, IndexArray, Surface

type AxisScales = tuple[float, float, float]


@dataclass(frozen=True)
class Chart:
    """A grid of `size` x `size` rays from the origin.

    `scales` is proportional to the ellipsoid's semi-axes along x, y and z. Grids of all sizes cover
    the same square: cell u of the coarse grid is at index 2u + 0.5 of the fine one.
    """

    scales: AxisScales = (1.0, 1.0, 1.0)
    size: int = GRID_SIZE

    def __post_init__(self) -> None:
        if len(self.scales) != 3 or not all(0 < scale < np.inf for scale in self.scales):
            raise ValueError(f"chart scales {self.scales} are not three positive numbers")

    def __reduce__(self) -> tuple[type[Chart], tuple[AxisScales, int]]:
        return Chart, (self.scales, self.size)  # Omits the cached properties.

    def resize_grid(self, size: int) -> Chart:
        """Return this chart with `size` x `size` cells, such as the size of a given radial map."""
        return _get_shared_chart(self.scales, size)

    @property
    def fine(self) -> Chart:
        """This chart on the grid of the fine radial maps."""
        return self.resize_grid(FINE_GRID_SIZE)

    @property
    def is_stretched(self) -> bool:
        """Whether the chart differs from the spherical one."""
        return self.scales != (1, 1, 1)

    @cached_property
    def grid_coordinates(self) -> FloatArray:
        """(size, size, 2): each cell's position. The coarse grid's first and last are -1 and 1."""
        extent = 1 + (1 - GRID_SIZE / self.size) / (GRID_SIZE - 1)
        axis = np.linspace(-extent, extent, self.size)
        return np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)

    @cached_property
    def disk_mask(self) -> BoolArray:
        """The cells whose rays are cast. The corners of a radial map are always NaN."""
        return (self.grid_coordinates**2).sum(axis=-1) <= 1

    @cached_property
    def _sphere_rays(self) -> FloatArray:
        return radial_map.compute_ray_directions(self.grid_coordinates)

    @cached_property
    def _ellipsoid_radii(self) -> FloatArray:
        """The quotient makes these exactly 1 for the spherical chart."""
        rays = self._sphere_rays
        return np.linalg.norm(rays * self.scales, axis=-1) / np.linalg.norm(rays, axis=-1)

    @cached_property
    def ray_directions(self) -> FloatArray:
        """(size, size, 3): the unit ray of each cell."""
        return self._sphere_rays * self.scales / self._ellipsoid_radii[..., None]

    @cached_property
    def solid_angles_sr(self) -> FloatArray:
        """(size, size): the solid angle of each cell."""
        cell_width = 2 * PROJECTION_HALF_WIDTH / (GRID_SIZE - 1) * (GRID_SIZE / self.size)
        return cell_width**2 * np.prod(self.scales) / self._ellipsoid_radii**3

    def compute_points(self, radii: FloatArray) -> FloatArray:
        """Return the point in each cell of `radii`, which is one radial map or a stack."""
        return self.ray_directions * radii[..., None]

    def project_points(self, points: FloatArray) -> FloatArray:
        """Return (3, N) for (N, 3) `points`: fractional rows and columns, and radii in mm."""
        projections = self._project_to_sphere(self._unstretch_points(points))
        if self.is_stretched:
            projections[2] = np.sqrt(np.einsum("ij,ij->i", points, points))
        return projections

    def _unstretch_points(self, points: FloatArray) -> FloatArray:
        return points / self.scales if self.is_stretched else points

    def _project_to_sphere(self, points: FloatArray) -> FloatArray:
        projections = radial_map.project_points(points)
        if self.size != GRID_SIZE:
            projections[:2] = (projections[:2] + 0.5) * (self.size / GRID_SIZE) - 0.5
        return projections

    def interpolate_at_points(self, image: FloatArray, points: FloatArray) -> FloatArray:
        """Sample `image` bilinearly in the direction of each of `points`; zero outside the grid."""
        return ndimage.map_coordinates(image, self.project_points(points)[:2], order=1)

    def compute_radial_offsets_mm(self, radii: FloatArray, points: FloatArray) -> FloatArray:
        """Return each point's radius minus that of `radii` in its direction; NaN if undefined."""
        projections = self.project_points(points)
        surface_radii = ndimage.map_coordinates(radii, projections[:2], order=1, cval=np.nan)
        return projections[2] - surface_radii

    def compute_radial_map(self, mesh: Surface) -> FloatArray:
        """Return the radius of each ray's outermost intersection with `mesh`, or NaN for a miss.

        Raises `ScanError` if the faces overlap so much that the vertex order must be corrupt.
        """
        vertices = self._unstretch_points(mesh.vertices)
        radii = raycast.find_outermost_intersections(
            vertices, mesh.faces, self._project_to_sphere(vertices), self._sphere_rays
        )
        return np.where(self.disk_mask & (radii > 0), radii * self._ellipsoid_radii, np.nan)

    def triangulate_cloud(self, points: FloatArray) -> IndexArray:
        """Return (M, 3) faces over the outermost layer of `points`, as seen from the origin."""
        projections = radial_map.project_points(self._unstretch_points(points))
        return radial_map.triangulate_projections(points, projections)

    def compute_normals(self, radii: FloatArray) -> FloatArray:
        """Return the outward unit normal in each cell of `radii`, which must have no NaNs."""
        return radial_map.compute_grid_normals(self.compute_points(radii))

    def compute_ray_cosines(self, radii: FloatArray) -> FloatArray:
        """Return the cosine between each ray and the normal of `radii`, clipped to [0.3, 1]."""
        cosines = np.einsum("ijk,ijk->ij", self.compute_normals(radii), self.ray_directions)
        return cosines.clip(0.3, 1)

    def convert_to_mesh(self, radii: FloatArray, region: BoolArray) -> Surface:
        """Triangulate the cells of `radii` inside the mask `region`, with outward normals."""
        return radial_map.triangulate_grid(self.compute_points(radii), region)


_get_shared_chart = lru_cache(32)(Chart)  # So that each grid's rays are computed once.
SPHERICAL_CHART = Chart()
