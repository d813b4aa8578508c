"""Read, align and crop one scan of a manifest. These functions run in worker processes."""

from dataclasses import dataclass, replace

import numpy as np

from raydent.blas_threads import limit_blas_threads
from raydent.data.dataset import STORED_POINT_COUNT
from raydent.data.input_files import InputFile, read_input_scan
from raydent.data.manifest import ManifestEntry
from raydent.errors import ScanError, convert_to_scan_error
from raydent.geometry.surface import Surface
from raydent.teeth.crown import Crown, extract_crown
from raydent.teeth.jaw import extract_tooth_surface
from raydent.teeth.pose import Pose, find_pose
from raydent.teeth.template import Template


@dataclass(frozen=True)
class PreprocessedScan:
    """The registration and the cropped crown of one scan."""

    pose: Pose
    crown: Crown
    scan: Surface | None  # Only for test teeth: evaluation translates the complete scan.


def read_tooth(file: InputFile, entry: ManifestEntry) -> Surface:
    """Read the surface of `entry`, extracted from its jaw if it has one. Raises `ScanError`."""
    return extract_tooth_surface(read_input_scan(file), entry.tooth)


@limit_blas_threads()  # The thread count would change the rounding, and with it the fingerprint.
def preprocess_scan(
    template: Template,
    file: InputFile,
    entry: ManifestEntry,
    *,
    strict: bool = True,
    sample_points: bool = True,
) -> PreprocessedScan | str:
    """Align and crop the scan of `entry`, or return its rejection reason.

    `strict` is passed to `find_pose`. Without `sample_points`, the crown has no points and the pose
    keeps its radial map, for template fitting.
    """
    try:
        with convert_to_scan_error():
            scan = read_tooth(file, entry)
            pose = find_pose(scan, template, entry.tooth.side if entry.tooth else None, strict)
            crown = extract_crown(
                scan, pose, template, STORED_POINT_COUNT * sample_points, _derive_seed(scan)
            )
    except ScanError as error:
        return str(error)
    # Every tooth's pose stays in memory, so arrays needed only for the template are dropped.
    compact_pose = replace(pose, faces=np.empty((0, 3), np.int64))
    compact_pose = replace(compact_pose, radii=np.empty((0, 0))) if sample_points else compact_pose
    return PreprocessedScan(
        compact_pose, crown, scan if sample_points and entry.split == "test" else None
    )


def _derive_seed(scan: Surface) -> int:
    """Derive a seed from the vertices, so that similar meshes do not get correlated samples."""
    return int(np.abs(scan.vertices[:64]).sum() * 1e6) % 2**32
