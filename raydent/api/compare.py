"""`raydent compare`."""

from typing import Any

from raydent.api.arguments import PathArgument, parse_tooth, to_optional_path
from raydent.model.input_adapters import load_tooth_input
from raydent.report.comparison import ScanComparison, compare_inputs


def compare_scans(
    before: Any, after: Any, out: PathArgument | None = None, *, tooth: int | str | None = None
) -> ScanComparison:
    """Measure the change between two scans of one tooth, in any poses. No model is needed.

    Each is a path, a Trimesh, a trimesh PointCloud, or an (N, 3) array or tensor, in mm. `tooth`
    selects one tooth of a labelled jaw. With `out`, the command's files are written there. Raises
    `ScanError` if a scan is unusable, or if the two are different teeth.
    """
    output_directory, fdi_number = to_optional_path(out), parse_tooth(tooth)
    return compare_inputs(
        load_tooth_input(before, "before"),
        load_tooth_input(after, "after"),
        output_directory,
        fdi_number,
    )
