"""The paper's outlook, on simulated cohorts: remove an attachment, and restore a chipped cusp."""

from dataclasses import dataclass
from pathlib import Path

from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset
from raydent.data.simulate import simulate_cohort
from raydent.evaluation.evaluation_set import DomainPair
from raydent.storage.output import finish_interrupted_output

# Only this direction has one correct result: a sound tooth does not show where it will chip.
TASK_DIRECTIONS = {
    "attachment": DomainPair("attachment", "clean"),
    "chip": DomainPair("chip", "intact"),
}
TASK_TOOTH_COUNT = 1000


@dataclass(frozen=True)
class TaskCohort:
    """The prepared teeth of one task."""

    dataset: Dataset
    ground_truth_directory: Path


def prepare_task_cohort(name: str, directory: Path) -> TaskCohort:
    """Simulate and prepare the task `name` below `directory`, unless an earlier call did."""
    cohort, dataset = directory / name / "cohort", directory / name / "dataset"
    finish_interrupted_output(cohort)
    finish_interrupted_output(dataset)
    if not (cohort / "manifest.csv").exists():
        simulate_cohort(cohort, TASK_TOOTH_COUNT, change=name)
    if not (dataset / "dataset.json").exists():
        prepare_dataset(cohort / "scans", cohort / "manifest.csv", dataset)
    return TaskCohort(Dataset(dataset), cohort / "truth")
