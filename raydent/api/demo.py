"""`raydent demo`."""

from dataclasses import dataclass
from pathlib import Path

from raydent.api.arguments import PathArgument, to_local_path
from raydent.api.evaluate import evaluate_model
from raydent.api.prepare import prepare_dataset
from raydent.api.simulate import SimulatedCohort, simulate_teeth
from raydent.api.train import train_model
from raydent.api.translate import translate_scans
from raydent.data.dataset import Dataset
from raydent.data.simulate import SIMULATION_MARKER_FILE
from raydent.progress import print_message
from raydent.report.evaluation_output import EvaluationReport
from raydent.storage.output import finish_interrupted_output

_TRANSLATED_TEETH_PER_DOMAIN = 4
_SCORED_TEETH_PER_DOMAIN = 30
_CONFIG_PATH = Path(__file__).with_name("demo.yaml")


@dataclass(frozen=True)
class DemoResult:
    """What the demo wrote."""

    cohort: SimulatedCohort
    dataset: Path
    model: Path
    evaluation: EvaluationReport


def run_demo(out: PathArgument = "raydent-demo") -> DemoResult:
    """Simulate teeth, train on them, translate unseen ones and write a report, all in `out`."""
    directory = to_local_path(out)
    cohort = SimulatedCohort(directory / "simulated")
    dataset_path, model_path = directory / "dataset", directory / "model"
    finish_interrupted_output(cohort.directory)
    if not (cohort.scans / SIMULATION_MARKER_FILE).exists():
        simulate_teeth(cohort.directory)
    prepare_dataset(cohort.scans, cohort.manifest, dataset_path)
    train_model(dataset_path, model_path, preset="quick", config=_CONFIG_PATH, overwrite=True)
    print_message(f"The model is in {model_path}")
    dataset, notices = Dataset(dataset_path), []
    for source, target in (("young", "old"), ("old", "young")):
        rows = dataset.get_rows("test", source)[:_TRANSLATED_TEETH_PER_DOMAIN]
        scans = [cohort.scans / dataset.teeth[row].file for row in rows]
        output_directory = directory / f"{source}_to_{target}"
        result = translate_scans(
            model_path, scans, output_directory, to=target, source=source, overwrite=True
        )
        notices = result.notices
        print_message(
            f"Translated {len(result.changes)} of {len(scans)} teeth into {output_directory}"
        )
    for notice in notices:
        print_message(notice)
    evaluation = evaluate_model(
        model_path,
        dataset_path,
        directory / "report",
        truth=cohort.truth,
        teeth=_SCORED_TEETH_PER_DOMAIN,
    )
    return DemoResult(cohort, dataset_path, model_path, evaluation)
