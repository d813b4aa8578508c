"""`raydent simulate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from raydent.api.arguments import PathArgument, require_integers, to_local_path
from raydent.data.manifest import parse_age
from raydent.data.simulate import simulate_cohort
from raydent.errors import RaydentError
from raydent.process_state import restore_process_state
from raydent.teeth.fdi import FdiNumber


@dataclass(frozen=True)
class SimulatedCohort:
    """The files of a simulated cohort."""

    directory: Path

    @property
    def scans(self) -> Path:
        """The directory of scans, for `prepare_dataset`."""
        return self.directory / "scans"

    @property
    def manifest(self) -> Path:
        """The manifest, for `prepare_dataset`."""
        return self.directory / "manifest.csv"

    @property
    def truth(self) -> Path:
        """The directory of ground truth, for `evaluate_model`."""
        return self.directory / "truth"


@restore_process_state()
def simulate_teeth(
    out: PathArgument,
    *,
    teeth: int = 1000,
    seed: int = 0,
    all_ages: bool = False,
    truth_ages: Sequence[float | str] = (),
    fillings: float = 0,
    crowns: float = 0,
    change: str | None = None,
    tooth: int | str = 16,
) -> SimulatedCohort:
    """Write `teeth` scans of known wear to `out`, with a manifest and their ground truth.

    `fillings` and `crowns` are fractions of the old teeth. Raises `RaydentError` for an invalid
    option.
    """
    require_integers(1, teeth=teeth)
    require_integers(0, seed=seed)
    for name, fraction in {"fillings": fillings, "crowns": crowns}.items():
        if not 0 <= fraction <= 1:
            raise RaydentError(f"{name}={fraction} must be from 0 to 1")
    cohort = SimulatedCohort(to_local_path(out))
    simulate_cohort(
        cohort.directory,
        teeth,
        seed,
        all_ages=all_ages,
        truth_ages=[parse_age(str(age).strip()) for age in truth_ages],
        filling_fraction=fillings,
        crown_fraction=crowns,
        change=change,
        tooth=FdiNumber.from_text(tooth).number,
    )
    return cohort
