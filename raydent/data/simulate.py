"""Write a simulated cohort: scans in random poses, a manifest, and the ground truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from raydent.csv_export import format_csv
from raydent.errors import RaydentError
from raydent.geometry import rigid_transform
from raydent.geometry.mesh_io import serialize_ply
from raydent.geometry.surface import FloatArray, Surface
from raydent.parallel import parallel_map
from raydent.progress import track_progress
from raydent.storage import publish_directory
from raydent.teeth.simulator import Restoration, SimulatedMolar, create_simulated_tooth
from raydent.teeth.simulator.alterations import ALTERATIONS, AlterationName

SIMULATION_MARKER_FILE = "SIMULATED.txt"
GROUND_TRUTH_AGES = {"young": 20, "old": 70}
_YOUNG_AGE_RANGE, _OLD_AGE_RANGE = (14, 25), (63, 89)
# The unaltered group of each change that is unrelated to age. The altered group is the change.
_UNALTERED_GROUPS = {"attachment": "clean", "chip": "intact"}


@dataclass(frozen=True)
class _SimulationSettings:
    seed: int
    all_ages: bool
    truth_ages: dict[str, float]  # By directory name.
    fillings: float
    crowns: float


def simulate_cohort(
    output_directory: Path,
    tooth_count: int = 1000,
    seed: int = 0,
    *,
    all_ages: bool = False,
    truth_ages: Sequence[float] = (),
    filling_fraction: float = 0,
    crown_fraction: float = 0,
    change: str | None = None,
    tooth: int = 16,
) -> None:
    """Write `tooth_count` teeth: half young and half old, or with `all_ages` uniformly 14 to 89.

    `truth/` has teeth under 45 at age 70 and the rest at age 20, and `truth-N/` has every tooth at
    each of `truth_ages`. `filling_fraction` and `crown_fraction` are fractions of the old teeth;
    raises `RaydentError` if their sum exceeds 1.

    With `change`, a key of `ALTERATIONS`, all teeth are young and every second one is altered.
    `truth/` then has each tooth in the other state, and the options of even wear are errors.

    `tooth` is the FDI number: 16, or an incisor or canine, which has only even wear.
    """
    create_simulated_tooth(tooth, seed)  # Validates `tooth` before any file is written.
    if tooth != 16 and (filling_fraction or crown_fraction or change):
        raise RaydentError(
            f"--fillings, --crowns and --change need --tooth=16, not --tooth={tooth}"
        )
    alteration = None
    if change is not None:
        wear_options = {
            "--all-ages": all_ages,
            "--truth-ages": len(truth_ages),
            "--fillings": filling_fraction,
            "--crowns": crown_fraction,
        }
        alteration = _validate_change(
            change, [name for name, value in wear_options.items() if value]
        )
    if filling_fraction + crown_fraction > 1:
        raise RaydentError(
            f"--fillings={filling_fraction:g} and --crowns={crown_fraction:g} sum to more than 1"
        )
    settings = _SimulationSettings(
        seed,
        all_ages,
        {f"truth-{age:g}": age for age in truth_ages},
        filling_fraction,
        crown_fraction,
    )
    patterns = [
        "manifest.csv",
        f"scans/{SIMULATION_MARKER_FILE}",
        f"scans/sim{seed}-*.ply",
        f"truth*/sim{seed}-*.ply",
    ]
    # Options at their defaults are omitted, so that an earlier release's cohort is the same job.
    job = (tooth_count, settings, *(value for value in (change, tooth) if value not in (None, 16)))
    with publish_directory(
        output_directory, "simulate", patterns, job=repr(job)
    ) as staging_directory:
        for name in ("scans", "truth", *settings.truth_ages):
            (staging_directory / name).mkdir()
        (staging_directory / "scans" / SIMULATION_MARKER_FILE).write_text(
            "These teeth are simulated by raydent.\n"
        )
        write_tooth = (
            partial(_write_altered_tooth, staging_directory, seed, alteration)
            if alteration
            else partial(_write_tooth, staging_directory, settings, tooth)
        )
        row_iterator = parallel_map(write_tooth, range(tooth_count))
        rows = list(track_progress(row_iterator, "Simulating", tooth_count))
        (staging_directory / "manifest.csv").write_bytes(format_csv(rows).encode())


def _validate_change(change: str, wear_options: Sequence[str]) -> AlterationName:
    """Raise `RaydentError` if `change` is unknown, or if any of `wear_options` was given."""
    if change not in ALTERATIONS:
        raise RaydentError(f"--change={change} is not one of {', '.join(ALTERATIONS)}")
    if wear_options:
        raise RaydentError(
            f"--change={change} cannot be combined with {', '.join(wear_options)}: "
            "it alters young teeth instead of simulating wear with age"
        )
    return change


def _write_surfaces(
    directory: Path,
    seed: int,
    tooth: int,
    index: int,
    transform: FloatArray,
    surfaces: Mapping[str, Surface],
) -> dict[str, object]:
    """Write `surfaces`, keyed by subdirectory, and return the manifest's first two cells."""
    patient = f"sim{seed}-{index:05d}"
    name = f"{patient}_{tooth}.ply"
    for subdirectory, surface in surfaces.items():
        (directory / subdirectory / name).write_bytes(
            serialize_ply(rigid_transform.transform_surface(transform, surface))
        )
    return {"file": name, "patient": patient}


def _write_altered_tooth(
    directory: Path, seed: int, change: AlterationName, index: int
) -> dict[str, object]:
    rng = np.random.default_rng((seed, index, 2))
    molar = SimulatedMolar((seed, index, 1))
    unaltered = molar.generate_scan(int(rng.integers(*_YOUNG_AGE_RANGE, endpoint=True)))
    tips = molar.find_cusp_tips(unaltered.vertices)
    states = unaltered, Surface(ALTERATIONS[change](unaltered.vertices, tips, rng), unaltered.faces)
    state_index = index % 2
    surfaces = {"scans": states[state_index], "truth": states[1 - state_index]}
    transform = rigid_transform.sample_random_transform(rng)
    domain = (
        {"group": (_UNALTERED_GROUPS[change], change)[state_index]}
        if change in _UNALTERED_GROUPS
        else {"age": GROUND_TRUTH_AGES[("young", "old")[state_index]]}
    )
    return {
        **_write_surfaces(directory, seed, 16, index, transform, surfaces),
        **domain,
        "tooth": 16,
    }


def _write_tooth(
    directory: Path, settings: _SimulationSettings, tooth: int, index: int
) -> dict[str, object]:
    rng = np.random.default_rng((settings.seed, index, 0))
    age_range = (
        (_YOUNG_AGE_RANGE[0], _OLD_AGE_RANGE[1])
        if settings.all_ages
        else _OLD_AGE_RANGE
        if index % 2
        else _YOUNG_AGE_RANGE
    )
    age = int(rng.integers(*age_range, endpoint=True))
    transform = rigid_transform.sample_random_transform(rng)
    restoration = _sample_restoration(rng, settings, age)
    ages = {
        "scans": age,
        "truth": GROUND_TRUTH_AGES["old" if age < 45 else "young"],
        **settings.truth_ages,
    }
    seed = (settings.seed, index, 1)
    crown = (
        SimulatedMolar(seed, restoration) if restoration else create_simulated_tooth(tooth, seed)
    )
    surfaces = crown.generate_series([*ages.values()], gum_age=age)
    surfaces_by_directory = dict(zip(ages, surfaces, strict=True))
    row = _write_surfaces(directory, settings.seed, tooth, index, transform, surfaces_by_directory)
    row |= {"age": age, "tooth": tooth}
    if settings.fillings or settings.crowns:
        row["restoration"] = restoration.kind if restoration else ""
    return row


def _sample_restoration(
    rng: np.random.Generator, settings: _SimulationSettings, age: int
) -> Restoration | None:
    """Sample a restoration. One placed after `age` is omitted, also from the ground truth."""
    uniform_sample, placement_age = (
        rng.random(),
        rng.uniform(_YOUNG_AGE_RANGE[1], _OLD_AGE_RANGE[0]),
    )
    if uniform_sample >= settings.fillings + settings.crowns or placement_age > age:
        return None
    shape_seed = int(rng.integers(2**32))
    return Restoration(
        "filling" if uniform_sample < settings.fillings else "crown", placement_age, shape_seed
    )
