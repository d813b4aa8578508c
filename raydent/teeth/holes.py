"""Find and bridge the holes of a scan, in its radial map."""

import numpy as np
from scipy import ndimage

from raydent.geometry.surface import BoolArray, FloatArray
from raydent.teeth.template import Template

_MAX_OPENING_CELLS = 6  # A gap that opens to the gum line by less than this is still a hole.
_TENSION = 0.1  # Per square cell. It damps the slope of the rim within about three cells.


def find_holes(radii: FloatArray) -> BoolArray:
    """Return the mask of the NaNs in the coarse map `radii` that the scanned surface encloses."""
    is_scanned = np.isfinite(radii)
    is_near = ndimage.maximum_filter(is_scanned, _MAX_OPENING_CELLS + 1)
    is_core = find_enclosed_cells(is_near)
    is_open_hole = ndimage.maximum_filter(is_core, _MAX_OPENING_CELLS + 3) & ~is_scanned
    return is_open_hole | find_enclosed_cells(is_scanned | is_open_hole)


def find_enclosed_cells(mask: BoolArray) -> BoolArray:
    """Return `binary_fill_holes(mask) & ~mask`. That function is several times slower."""
    labels = ndimage.label(np.pad(~mask, 1, constant_values=True))[0]
    return labels[1:-1, 1:-1] > 1


def bridge_holes(radii: FloatArray, template: Template) -> FloatArray:
    """Fill the holes of the coarse map `radii`. Its other NaNs remain.

    The difference from `template` is interpolated by a spline in tension, so a missing cusp gets
    the template's shape, and joins the rim without a crease.
    """
    is_hole = find_holes(radii) & template.support_mask
    if not is_hole.any():
        return radii
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import LaplacianNd, spsolve

    laplacian = csr_array(
        LaplacianNd(radii.shape, boundary_conditions="neumann", dtype=float).tosparse()
    )
    hole_rows = laplacian[is_hole.ravel()]
    equations = hole_rows @ laplacian - _TENSION * hole_rows
    known_mm = np.where(is_hole, 0, template.complete_radial_map(radii) - template.radii)
    bridged = radii.copy()
    bridged[is_hole] = template.radii[is_hole] + spsolve(
        equations[:, is_hole.ravel()], -equations @ known_mm.ravel()
    )
    return bridged
